/* Winograd's minimal filtering (Lavin and Gray, 2015): Y = A' [(G g G') * (B' d B)] A. F(m, r)
 * makes m outputs of a filter with r taps from m + r - 1 products. Those are taken at the first few
 * of the points 0, 1, -1, 2 and -2, and last at infinity.
 *
 * G is scaled to whole numbers, so that integer layers stay exact, and Y comes out `gain` times too
 * large. With six points, a factor 4 of G's last row is moved into A. Then transformed int8 weights
 * stay within 16 * 16 * 128, and transformed bytes within 68 * 255, so both fit int16.
 * The int32 sums may wrap around: the gain's odd part is undone by its inverse modulo 2^32, so only
 * its power of two costs range. B' and A' are spelled out in generic/winograd.h. */
#ifndef PARE_KERNELS_WINOGRAD_H
#define PARE_KERNELS_WINOGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WINOGRAD_SIDE_LIMIT 6
#define WINOGRAD_TAP_LIMIT 4

/* F(outputs, taps). */
typedef enum winograd_kind {
    WINOGRAD_2_2,
    WINOGRAD_2_3,
    WINOGRAD_4_2,
    WINOGRAD_4_3,
    WINOGRAD_3_4,
    WINOGRAD_KIND_COUNT,
} winograd_kind;

typedef struct winograd_form {
    int side; /* Of a tile of input, and of its points. */
    int size; /* Of a tile of output. */
    int taps;
    int16_t filter_transform[WINOGRAD_SIDE_LIMIT][WINOGRAD_TAP_LIMIT]; /* G */
    int input_gain; /* No point of inputs from 0 to 1 is larger. */
    int gain;
    int gain_shift; /* gain = odd << gain_shift */
    uint32_t odd_inverse;
} winograd_form;

#define INVERSE_OF_NINE 0x38E38E39

static inline const winograd_form *winograd_form_of(winograd_kind kind) {
    static const winograd_form forms[] = {
        {3, 2, 2, {{1, 0}, {1, 1}, {0, 1}}, 2, 1, 0, 1},
        {4, 2, 3, {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}, 4, 4, 2, 1},
        {5, 4, 2, {{3, 0}, {-3, -3}, {-1, 1}, {1, 2}, {0, 6}}, 18, 36, 2, INVERSE_OF_NINE},
        {6,
         4,
         3,
         {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}},
         68,
         576,
         6,
         INVERSE_OF_NINE},
        {6,
         3,
         4,
         {{6, 0, 0, 0},
          {-4, -4, -4, -4},
          {-4, 4, -4, 4},
          {1, 2, 4, 8},
          {1, -2, 4, -8},
          {0, 0, 0, 6}},
         68,
         576,
         6,
         INVERSE_OF_NINE},
    };
    return &forms[kind];
}

/* A transform along one axis, of many vectors. A tile's transform is two of these, one for each
 * axis. The output of A' may take the place of its input. Distances count bytes. */
typedef struct winograd_pass {
    winograd_kind kind;

    /* For integers: the first pass of B' reads bytes, and the second of A' takes out the gain. */
    bool is_second;

    const char *inputs[WINOGRAD_SIDE_LIMIT]; /* One for each element along the axis. */
    char *output;
    size_t output_step; /* From one element to the next. */

    /* Each element is `count` pieces of some whole vectors. */
    size_t vector_count;
    size_t count;
    size_t input_stride;
    size_t output_stride;
} winograd_pass;

#endif
