/* Winograd's minimal filtering (Lavin and Gray, 2015): Y = A' [(G g G') * (B' d B)] A, at the
 * points 0, 1, -1 and infinity for F(2, 3), and also 2 and -2 for F(4, 3).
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

typedef struct winograd_form {
    int16_t filter_transform[WINOGRAD_SIDE_LIMIT][3]; /* G */
    int gain;
    int gain_shift; /* gain = odd << gain_shift */
    uint32_t odd_inverse;
} winograd_form;

static inline const winograd_form *winograd_form_of(int size) {
    static const winograd_form two = {{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}, 4, 2, 1};
    static const winograd_form four = {
        {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}},
        576,
        6,
        0x38E38E39};
    return size == 2 ? &two : &four;
}

#endif
