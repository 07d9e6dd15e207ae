/* Goes through several tensors in step, as few and as large blocks of rows and columns as their
 * strides allow. */
#ifndef PARE_RUNTIME_LAYERS_WALK_H
#define PARE_RUNTIME_LAYERS_WALK_H

#include "ops/strides.h"

#define WALK_TENSOR_LIMIT 9

/* Has two axes at least; the last two are the rows and columns of its blocks. */
typedef struct walk {
    shape dims;
    strides steps[WALK_TENSOR_LIMIT];
    size_t tensor_count;
} walk;

/* In the order in which the first tensor lies in memory. */
walk walk_of(const shape *dims, const strides *steps, size_t tensor_count);

/* Makes another axis that of the rows. */
void walk_choose_rows(walk *path, int axis);

static inline int64_t walk_row_step(const walk *path, size_t index) {
    return path->steps[index].steps[path->dims.rank - 2];
}

static inline int64_t walk_column_step(const walk *path, size_t index) {
    return path->steps[index].steps[path->dims.rank - 1];
}

typedef struct walk_block {
    int64_t offsets[WALK_TENSOR_LIMIT]; /* In elements. */
    size_t rows;
    size_t columns;
} walk_block;

typedef void walk_visitor(const void *state, const walk_block *block);

/* Visits the blocks of one of part_count near-equal parts. */
void walk_part(const walk *path, size_t part, size_t part_count, walk_visitor *visit,
               const void *state);

#endif
