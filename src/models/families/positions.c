/* Bicubic resampling of floats. PyTorch has two kinds, which differ even when they enlarge:
 *
 *                    Keys's a    the kernel                  taps outside the table
 *     plain          -0.75       always four taps            repeat the edge
 *     antialiased    -0.5        widened when it shrinks     are dropped, and the rest rescaled
 */
#include "models/families/positions.h"

#include <math.h>

/* The taps of one output along one axis: sources first .. end - 1, which may lie outside. */
typedef struct cubic_taps {
    int first;
    int end;
    double centre;
    double spread;
    double sharpness; /* Keys's a. */
    double total;
} cubic_taps;

static double tap_weight(const cubic_taps *taps, int source) {
    const double x = fabs(source - taps->centre) / taps->spread;
    const double a = taps->sharpness;
    if (x < 1) {
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    }
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static cubic_taps taps_of(int index, int source_size, int target_size, bool is_antialiased) {
    const double step = (double)source_size / target_size;
    cubic_taps taps = {.centre = (index + 0.5) * step - 0.5,
                       .spread = is_antialiased ? fmax(step, 1) : 1,
                       .sharpness = is_antialiased ? -0.5 : -0.75};
    taps.first = (int)ceil(taps.centre - 2 * taps.spread);
    taps.end = (int)floor(taps.centre + 2 * taps.spread) + 1;
    if (is_antialiased) {
        taps.first = MAX(taps.first, 0);
        taps.end = MIN(taps.end, source_size);
    }
    for (int i = taps.first; i < taps.end; i++) {
        taps.total += tap_weight(&taps, i);
    }
    return taps;
}

static void blend(const position_table *source, const cubic_taps *down, const cubic_taps *across,
                  float *out) {
    for (int y = down->first; y < down->end; y++) {
        for (int x = across->first; x < across->end; x++) {
            const float share = (float)(tap_weight(down, y) * tap_weight(across, x) /
                                        (down->total * across->total));
            const int64_t row = CLAMP(y, 0, source->grid.rows - 1);
            const int64_t column = CLAMP(x, 0, source->grid.columns - 1);
            const float *in = source->data + (row * source->grid.columns + column) * source->width;
            for (int i = 0; i < source->width; i++) {
                out[i] += share * in[i];
            }
        }
    }
}

void positions_resample(const position_table *source, const position_table *target,
                        bool is_antialiased) {
    float *out = target->data;
    for (int row = 0; row < target->grid.rows; row++) {
        const cubic_taps down = taps_of(row, source->grid.rows, target->grid.rows, is_antialiased);
        for (int column = 0; column < target->grid.columns; column++, out += target->width) {
            const cubic_taps across =
                taps_of(column, source->grid.columns, target->grid.columns, is_antialiased);
            blend(source, &down, &across, out);
        }
    }
}
