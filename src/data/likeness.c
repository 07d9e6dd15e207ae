/* The slopes rule out nearly all pairs in an instruction or two; the cells decide. */
#include "data/likeness.h"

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

bool sketches_are_alike(const image_sketch *a, const image_sketch *b) {
    if (a->hash == b->hash || !a->is_detailed || !b->is_detailed ||
        __builtin_popcountll(a->slopes ^ b->slopes) > DIFFERENT_SLOPE_LIMIT) {
        return a->hash == b->hash;
    }
    int32_t squares = 0;
    for (size_t i = 0; i < ARRAY_COUNT(a->cells); i++) {
        squares += (a->cells[i] - b->cells[i]) * (a->cells[i] - b->cells[i]);
    }
    return squares <= DIFFERENCE_LIMIT * CELL_COUNT * CELL_UNIT * CELL_UNIT;
}
