/* An open-addressing hash table, and edit distance. */
#include "base/name_map.h"

#include <ctype.h>
#include <string.h>

#define GUESS_LENGTH_LIMIT 96

struct name_entry {
    const char *name;
    void *item;
};

static struct name_entry *find_slot(const name_map *map, const char *name) {
    uint64_t hash = 0xCBF29CE484222325U; /* FNV-1a */
    for (const char *c = name; *c != '\0'; c++) {
        hash = (hash ^ (unsigned char)*c) * 0x100000001B3U;
    }
    size_t slot = (hash ^ (hash >> 32)) & (map->capacity - 1);
    while (map->entries[slot].name != NULL && strcmp(map->entries[slot].name, name) != 0) {
        slot = (slot + 1) & (map->capacity - 1);
    }
    return &map->entries[slot];
}

void *name_map_get(const name_map *map, const char *name) {
    return map->capacity == 0 ? NULL : find_slot(map, name)->item;
}

bool name_map_put(name_map *map, arena *memory, const char *name, void *item) {
    if (2 * map->count >= map->capacity) {
        name_map larger = {.capacity = MAX(2 * map->capacity, 64), .count = map->count};
        larger.entries = arena_allocate(memory, larger.capacity, sizeof *larger.entries);
        if (larger.entries == NULL) {
            return false;
        }
        for (size_t i = 0; i < map->capacity; i++) {
            if (map->entries[i].name != NULL) {
                *find_slot(&larger, map->entries[i].name) = map->entries[i];
            }
        }
        *map = larger;
    }
    struct name_entry *entry = find_slot(map, name);
    map->count += entry->name == NULL;
    *entry = (struct name_entry){name, item};
    return true;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, changes and swaps of neighbours, over the start of each name. */
static size_t edit_distance(const char *a, const char *b) {
    size_t a_length = strnlen(a, GUESS_LENGTH_LIMIT);
    size_t b_length = strnlen(b, GUESS_LENGTH_LIMIT);
    uint8_t cost[GUESS_LENGTH_LIMIT + 1][GUESS_LENGTH_LIMIT + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            int changed = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
            best = MIN(best, changed);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1])) {
                best = MIN(best, cost[i - 2][j - 2] + 1);
            }
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

void name_guess_offer(name_guess *guess, const char *name) {
    size_t distance = edit_distance(guess->typed, name);
    if (guess->nearest == NULL || distance < guess->distance) {
        guess->nearest = name;
        guess->distance = distance;
    }
}
