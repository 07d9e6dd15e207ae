/* Winograd's minimal filtering (Lavin and Gray, 2015): Y = A' [(G g G') * (B' d B)] A, at the
 * points 0, 1, -1 and infinity for F(2, 3), and also 2 and -2 for F(4, 3) and F(3, 4). With a
 * stride of 2, the outer taps are F(2, 2) on the even pixels, and the middle one multiplies the odd
 * ones.
 *
 * G is scaled to whole numbers, so that integer layers stay exact, and Y comes out `gain` times too
 * large. For F(4, 3), a factor 4 of G's last row is moved into A, which keeps transformed int8
 * weights within 12 * 12 * 128; transformed bytes stay within 10 * 10 * 255. Both fit int16.
 * The int32 sums may wrap around: the gain's odd part is undone by its inverse modulo 2^32, so only
 * its power of two costs range. B' and A' are spelled out in generic/winograd_passes.h. */
#ifndef PARE_KERNELS_WINOGRAD_MATRICES_H
#define PARE_KERNELS_WINOGRAD_MATRICES_H

#include <stdint.h>

#define WINOGRAD_SIDE_LIMIT 6
#define WINOGRAD_TAP_LIMIT 4

typedef enum winograd_kind {
    WINOGRAD_2,       /* F(2, 3): 16 multiplications in place of 36. */
    WINOGRAD_4,       /* F(4, 3): 36 for 144. */
    WINOGRAD_STRIDED, /* 25 for 36. */
    WINOGRAD_WIDE,    /* F(3, 4): 36 for 144. Its integer weights would not fit int16. */
    WINOGRAD_KIND_COUNT,
} winograd_kind;

typedef struct winograd_form {
    int side; /* Of a tile of input, and of its points. */
    int size; /* Of a tile of output. */
    int taps;
    int16_t filter_transform[WINOGRAD_SIDE_LIMIT][WINOGRAD_TAP_LIMIT]; /* G */
    int gain;
    int gain_shift; /* gain = odd << gain_shift */
    uint32_t odd_inverse;
} winograd_form;

static inline const winograd_form *winograd_form_of(winograd_kind kind) {
    static const winograd_form forms[] = {
        {4, 2, 3, {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}, 4, 2, 1},
        {6,
         4,
         3,
         {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}},
         576,
         6,
         0x38E38E39},
        {5, 2, 3, {{1, 0, 0}, {0, 1, 0}, {1, 0, 1}, {0, 1, 0}, {0, 0, 1}}, 1, 0, 1},
        {6,
         3,
         4,
         {{6, 0, 0, 0},
          {-4, -4, -4, -4},
          {-4, 4, -4, 4},
          {1, 2, 4, 8},
          {1, -2, 4, -8},
          {0, 0, 0, 24}},
         576,
         6,
         0x38E38E39},
    };
    return &forms[kind];
}

#endif
