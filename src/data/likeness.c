/* The slopes rule out nearly all pairs in an instruction or two; the cells decide. */
#include "data/likeness.h"

#include <assert.h>
#include <math.h>
#include <xxhash.h>

#define CELL_COUNT (SKETCH_SIDE * SKETCH_SIDE)
#define LEAST_SIDE 64
#define LEAST_DEVIATION 2

/* The cells' standard deviation. */
#define CELL_UNIT 32

#define DIFFERENT_SLOPE_LIMIT 10

/* Of the cells' variance, for a correlation of 0.98. */
#define DIFFERENCE_LIMIT 0.04

#define KEY_BITS 16
#define HASH_TABLE (SKETCH_TABLE_COUNT - 1)

image_sketch image_sketch_of(const image *picture) {
    image_sketch sketch = {
        .hash = XXH64(picture->pixels, image_bytes(picture), (uint64_t)picture->width)};
    if (MIN(picture->width, picture->height) < LEAST_SIDE) {
        return sketch;
    }
    double cells[CELL_COUNT];
    double sum = 0;
    double squares = 0;
    for (size_t cell = 0; cell < ARRAY_COUNT(cells); cell++) {
        const size_t row_bytes = image_as_view(picture).row_bytes;
        const size_t top = cell / SKETCH_SIDE * (size_t)picture->height / SKETCH_SIDE;
        const size_t bottom = (cell / SKETCH_SIDE + 1) * (size_t)picture->height / SKETCH_SIDE;
        const size_t left =
            cell % SKETCH_SIDE * (size_t)picture->width / SKETCH_SIDE * (size_t)picture->channels;
        const size_t right = (cell % SKETCH_SIDE + 1) * (size_t)picture->width / SKETCH_SIDE *
                             (size_t)picture->channels;
        uint64_t total = 0;
        for (size_t y = top; y < bottom; y++) {
            for (size_t x = left; x < right; x++) {
                total += picture->pixels[y * row_bytes + x];
            }
        }
        cells[cell] = (double)total / (double)((bottom - top) * (right - left));
        sum += cells[cell];
        squares += cells[cell] * cells[cell];
    }
    const double mean = sum / CELL_COUNT;
    const double deviation = sqrt(fmax(squares / CELL_COUNT - mean * mean, 0));
    sketch.is_detailed = deviation >= LEAST_DEVIATION;
    for (size_t cell = 0; cell < ARRAY_COUNT(cells) && sketch.is_detailed; cell++) {
        sketch.cells[cell] =
            (int8_t)lrint(CLAMP((cells[cell] - mean) / deviation * CELL_UNIT, -127, 127));
    }
    for (size_t i = 0; i < 64; i++) {
        const size_t cell = i / 8 * 2 * SKETCH_SIDE + i % 8;
        sketch.slopes |= (uint64_t)(cells[cell] > cells[cell + SKETCH_SIDE + 8]) << i;
    }
    return sketch;
}

static bool are_alike(const image_sketch *a, const image_sketch *b) {
    if (__builtin_popcountll(a->slopes ^ b->slopes) > DIFFERENT_SLOPE_LIMIT) {
        return false;
    }
    int32_t squares = 0;
    for (size_t i = 0; i < ARRAY_COUNT(a->cells); i++) {
        squares += (a->cells[i] - b->cells[i]) * (a->cells[i] - b->cells[i]);
    }
    return squares <= DIFFERENCE_LIMIT * CELL_COUNT * CELL_UNIT * CELL_UNIT;
}

static uint16_t table_key(const image_sketch *sketch, int table) {
    return (uint16_t)(table == HASH_TABLE ? sketch->hash : sketch->slopes >> (KEY_BITS * table));
}

pare_status sketch_index_init(sketch_index *index, const image_sketch *sketches, size_t count,
                              arena *memory, pare_error *error) {
    *index = (sketch_index){.sketches = sketches, .count = count};
    for (int table = 0; table < SKETCH_TABLE_COUNT; table++) {
        uint32_t *firsts = arena_allocate(memory, (size_t)1 << KEY_BITS, sizeof *firsts);
        uint32_t *nexts = arena_allocate(memory, count, sizeof *nexts);
        if (memory->failed) {
            return error_out_of_memory(error);
        }
        /* Backwards, so that each chain is in order. */
        for (size_t i = count; i-- > 0;) {
            if (table == HASH_TABLE || sketches[i].is_detailed) {
                nexts[i] = firsts[table_key(&sketches[i], table)];
                firsts[table_key(&sketches[i], table)] = (uint32_t)i + 1;
            }
        }
        index->firsts[table] = firsts;
        index->nexts[table] = nexts;
    }
    return PARE_OK;
}

/* The first match in one chain, if that comes before `best`. */
static size_t search_chain(const sketch_index *index, int table, unsigned key,
                           const image_sketch *sketch, size_t best) {
    for (uint32_t link = index->firsts[table][key]; link != 0 && link - 1 < best;
         link = index->nexts[table][link - 1]) {
        const image_sketch *other = &index->sketches[link - 1];
        if (table == HASH_TABLE ? other->hash == sketch->hash : are_alike(sketch, other)) {
            return link - 1;
        }
    }
    return best;
}

/* If the slopes differ in at most 11 places, one of their four quarters differs in at most two. So
 * it is enough to look up each quarter with no, one or two bits changed. */
size_t sketch_index_find(const sketch_index *index, const image_sketch *sketch) {
    static_assert(DIFFERENT_SLOPE_LIMIT <= 11, "a quarter could differ in three places");
    size_t best =
        search_chain(index, HASH_TABLE, table_key(sketch, HASH_TABLE), sketch, index->count);
    if (best < index->count || !sketch->is_detailed) {
        return best;
    }
    for (int table = 0; table < HASH_TABLE; table++) {
        const unsigned key = table_key(sketch, table);
        best = search_chain(index, table, key, sketch, best);
        for (int first = 0; first < KEY_BITS; first++) {
            for (int second = first; second < KEY_BITS; second++) {
                best = search_chain(index, table, key ^ (1U << first | 1U << second), sketch, best);
            }
        }
    }
    return best;
}
