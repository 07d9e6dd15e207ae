/* Tells whether two images are the same, or nearly, from a few bytes of each. */
#ifndef PARE_DATA_LIKENESS_H
#define PARE_DATA_LIKENESS_H

#include "base/arena.h"
#include "data/image.h"

#define SKETCH_SIDE 16

typedef struct image_sketch {
    uint64_t hash;                           /* Of the pixels. */
    uint64_t slopes;                         /* Which way the brightness goes, at 64 places. */
    int8_t cells[SKETCH_SIDE * SKETCH_SIDE]; /* Grey, with the mean and the contrast taken out. */
    bool is_detailed; /* Tiny or blank images of different things are often much alike. */
} image_sketch;

image_sketch image_sketch_of(const image *picture);

/* The four quarters of the slopes, and the hash. */
#define SKETCH_TABLE_COUNT 5

/* Finds a sketch's like among many without comparing it with them all. Lives in an arena. */
typedef struct sketch_index {
    const image_sketch *sketches;
    size_t count;

    /* Chains of the sketches that share 16 bits, as indices plus one; 0 ends a chain. */
    uint32_t *firsts[SKETCH_TABLE_COUNT];
    uint32_t *nexts[SKETCH_TABLE_COUNT];
} sketch_index;

pare_status sketch_index_init(sketch_index *index, const image_sketch *sketches, size_t count,
                              arena *memory, pare_error *error);

/* The first identical image; or else the first copy that was scaled, compressed again or made
 * brighter, or next frame of a still scene; or else the count. A crop or a mirror image is not
 * found. */
size_t sketch_index_find(const sketch_index *index, const image_sketch *sketch);

#endif
