/* Tells whether two images are the same, or nearly, from a few bytes of each. */
#ifndef PARE_DATA_LIKENESS_H
#define PARE_DATA_LIKENESS_H

#include "data/image.h"

#define SKETCH_SIDE 16

typedef struct image_sketch {
    uint64_t hash;                           /* Of the pixels. */
    uint64_t slopes;                         /* Which way the brightness goes, at 64 places. */
    int8_t cells[SKETCH_SIDE * SKETCH_SIDE]; /* Grey, with the mean and the contrast taken out. */
    bool is_detailed; /* Tiny or blank images of different things are often much alike. */
} image_sketch;

image_sketch image_sketch_of(const image *picture);

/* True for a copy that was scaled, compressed again or made brighter, and for the next frame of a
 * still scene. A crop or a mirror image is not found. */
bool sketches_are_alike(const image_sketch *a, const image_sketch *b);

#endif
