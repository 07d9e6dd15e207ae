/* Looks things up by name, and suggests the nearest name when one is mistyped. */
#ifndef PARE_BASE_NAME_MAP_H
#define PARE_BASE_NAME_MAP_H

#include "base/arena.h"

/* A hash table that starts as {0} and lives in one arena. Names are borrowed. */
typedef struct name_map {
    struct name_entry *entries;
    size_t capacity;
    size_t count;
} name_map;

/* NULL when the name is absent. */
void *name_map_get(const name_map *map, const char *name);

/* Adds or replaces. False when out of memory. */
bool name_map_put(name_map *map, arena *memory, const char *name, void *item);

/* Start as {.typed = text}, offer every right name, then read `nearest`. */
typedef struct name_guess {
    const char *typed;
    const char *nearest; /* NULL until a name is offered. */
    size_t distance;     /* In edits, ignoring letter case. */
} name_guess;

void name_guess_offer(name_guess *guess, const char *name);

#endif
