/* Resamples the position embeddings of a vision transformer to another grid of patches. */
#ifndef PARE_MODELS_FAMILIES_POSITIONS_H
#define PARE_MODELS_FAMILIES_POSITIONS_H

#include "base/common.h"

typedef struct patch_grid {
    int rows;
    int columns;
} patch_grid;

typedef struct position_table {
    patch_grid grid;
    int width;
    float *data; /* [rows, columns, width] */
} position_table;

/* As PyTorch's bicubic interpolate() with corners not aligned. The target starts as zeros. */
void positions_resample(const position_table *source, const position_table *target,
                        bool is_antialiased);

#endif
