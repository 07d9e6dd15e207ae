/* Orders and merges axes, and cuts walks into parts. */
#include "runtime/layers/walk.h"

#include "base/span.h"

/* Parts of a row start at whole vectors of any type. */
#define COLUMN_GRAIN 64

static void append_axis(walk *path, int64_t size, const strides *steps, int axis) {
    int last = path->dims.rank - 1;
    bool continues = last >= 0;
    for (size_t i = 0; i < path->tensor_count && continues; i++) {
        continues = path->steps[i].steps[last] == steps[i].steps[axis] * size;
    }
    if (!continues) {
        path->dims.dims[path->dims.rank++] = 1;
        last++;
    }
    path->dims.dims[last] *= size;
    for (size_t i = 0; i < path->tensor_count; i++) {
        path->steps[i].steps[last] = steps[i].steps[axis];
    }
}

static void swap_axes(walk *path, int a, int b) {
    walk before = *path;
    path->dims.dims[a] = before.dims.dims[b];
    path->dims.dims[b] = before.dims.dims[a];
    for (size_t i = 0; i < path->tensor_count; i++) {
        path->steps[i].steps[a] = before.steps[i].steps[b];
        path->steps[i].steps[b] = before.steps[i].steps[a];
    }
}

walk walk_of(const shape *dims, const strides *steps, size_t tensor_count) {
    walk path = {.tensor_count = tensor_count};
    for (unsigned taken = 0;;) {
        int widest = -1;
        for (int axis = 0; axis < dims->rank; axis++) {
            if (dims->dims[axis] != 1 && (taken >> axis & 1) == 0 &&
                (widest < 0 || steps[0].steps[axis] > steps[0].steps[widest])) {
                widest = axis;
            }
        }
        if (widest < 0) {
            break;
        }
        taken |= 1U << widest;
        append_axis(&path, dims->dims[widest], steps, widest);
    }
    while (path.dims.rank < 2) {
        path.dims.dims[path.dims.rank++] = 1;
        swap_axes(&path, 0, path.dims.rank - 1);
    }
    return path;
}

void walk_choose_rows(walk *path, int axis) {
    swap_axes(path, axis, path->dims.rank - 2);
}

void walk_part(const walk *path, size_t part, size_t part_count, walk_visitor *visit,
               const void *state) {
    int rank = path->dims.rank;
    size_t block_rows = (size_t)path->dims.dims[rank - 2];
    size_t width = (size_t)path->dims.dims[rank - 1];
    span rows = {0, (size_t)shape_product(&path->dims, 0, rank - 1)};
    span columns = {0, width};
    if (rows.end >= 4 * part_count || rows.end % part_count == 0) {
        rows = span_of(rows.end, part_count, part);
    } else {
        span grains = span_of((width + COLUMN_GRAIN - 1) / COLUMN_GRAIN, part_count, part);
        columns =
            (span){MIN(grains.first * COLUMN_GRAIN, width), MIN(grains.end * COLUMN_GRAIN, width)};
    }

    shape row_dims = path->dims;
    row_dims.rank--;
    walk_block block = {.columns = columns.end - columns.first};
    for (size_t row = rows.first; row < rows.end && block.columns > 0; row += block.rows) {
        block.rows = MIN(rows.end - row, block_rows - row % block_rows);
        for (size_t i = 0; i < path->tensor_count; i++) {
            block.offsets[i] = strides_offset(&path->steps[i], &row_dims, (int64_t)row) +
                               (int64_t)columns.first * walk_column_step(path, i);
        }
        visit(state, &block);
    }
}
