/* Walking one tensor in the order of another: broadcasting, transposing and reducing. */
#ifndef PARE_OPS_STRIDES_H
#define PARE_OPS_STRIDES_H

#include "ops/tensor.h"

/* How many elements a step along each axis moves. */
typedef struct strides {
    int64_t steps[RANK_LIMIT];
} strides;

/* NumPy's rule. */
pare_status shape_broadcast(const shape *a, const shape *b, shape *out, pare_error *error);

/* The strides of a dense tensor whose axes are aligned with the last of `rank` axes. They are 0
 * where it has no axis or one of length 1, so that it repeats there. */
strides strides_broadcast(const shape *dims, int rank);

/* Where element number `index` of a dense tensor of shape `dims` lies under other strides. */
int64_t strides_offset(const strides *layout, const shape *dims, int64_t index);

/* Fills a dense tensor, taken to have the shape `walk`, from another's elements under other
 * strides, starting at element `first`. */
void strides_gather(const tensor *to, const shape *walk, const tensor *from, int64_t first,
                    const strides *layout);

/* The length of the last axis, and the step along it; a scalar is one row of one element. */
static inline int64_t shape_row_length(const shape *dims) {
    return dims->rank == 0 ? 1 : dims->dims[dims->rank - 1];
}

static inline int64_t strides_row_step(const strides *layout, const shape *dims) {
    return dims->rank == 0 ? 0 : layout->steps[dims->rank - 1];
}

#endif
