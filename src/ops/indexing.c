/* Gathering and scattering: a tensor of indices says where in the data to read or write. */
#include "ops/indices.h"
#include "ops/op.h"
#include "ops/strides.h"

#include <string.h>

/* What becomes of the indexed elements. The first five are the values of `reduction`. */
typedef enum transfer_kind {
    TRANSFER_STORE,
    TRANSFER_ADD,
    TRANSFER_MULTIPLY,
    TRANSFER_MAXIMUM,
    TRANSFER_MINIMUM,
    TRANSFER_LOAD,
} transfer_kind;

typedef struct transfer {
    transfer_kind kind;
    const tensor *indexed; /* What a gather reads, or a scatter writes. */
    const tensor *listed;  /* In the order of the indices: a gather's output, or the updates. */
} transfer;

static bool scatters(const graph_node *node) {
    return node->input_count == 3;
}

static pare_status read_reduction(const graph_node *node, int *kind, pare_error *error) {
    return op_read_choice(node, "reduction", NAMES("none", "add", "mul", "max", "min"), kind,
                          error);
}

/* A scatter's output starts as a copy of the data. */
static transfer transfer_begin(const graph_node *node) {
    if (!scatters(node)) {
        return (transfer){TRANSFER_LOAD, &node->inputs[0]->tensor, op_output(node)};
    }
    int kind;
    read_reduction(node, &kind, NULL);
    op_copy_input(node);
    return (transfer){(transfer_kind)kind, op_output(node), &node->inputs[2]->tensor};
}

static void transfer_reduce(const transfer *job, int64_t indexed, int64_t listed) {
    const double old = tensor_get(job->indexed, indexed);
    const double update = tensor_get(job->listed, listed);
    tensor_set(job->indexed, indexed,
               job->kind == TRANSFER_ADD        ? old + update
               : job->kind == TRANSFER_MULTIPLY ? old * update
               : job->kind == TRANSFER_MAXIMUM  ? MAX(old, update)
                                                : MIN(old, update));
}

/* Moves `count` adjacent elements of `bytes` each. */
static inline void transfer_run(const transfer *job, int64_t indexed, int64_t listed, int64_t count,
                                size_t bytes) {
    char *there = (char *)job->indexed->data + indexed * bytes;
    char *here = (char *)job->listed->data + listed * bytes;
    if (job->kind != TRANSFER_LOAD && job->kind != TRANSFER_STORE) {
        for (int64_t i = 0; i < count; i++) {
            transfer_reduce(job, indexed + i, listed + i);
        }
        return;
    }
    char *target = job->kind == TRANSFER_LOAD ? here : there;
    const char *source = job->kind == TRANSFER_LOAD ? there : here;
    if (count * bytes == sizeof(float)) {
        memcpy(target, source, sizeof(float)); /* A known size needs no call. */
    } else {
        memcpy(target, source, count * bytes);
    }
}

/* `listed` is the shape of all that the indices select. */
static pare_status transfer_infer(const graph_node *node, shape listed, pare_error *error) {
    const tensor *data = &node->inputs[0]->tensor;
    TRY(indices_check_type(&node->inputs[1]->tensor, error));
    if (!scatters(node)) {
        return op_set_output(node, data->type, listed);
    }
    const tensor *updates = &node->inputs[2]->tensor;
    int kind;
    TRY(read_reduction(node, &kind, error));
    if (updates->type != data->type || !shape_equal(&updates->shape, &listed)) {
        return error_set(error, PARE_BAD_FILE, "its updates must be %s of shape %s",
                         type_name(data->type), shape_text(&listed).text);
    }
    return op_set_output(node, data->type, data->shape);
}

static pare_status indices_misfit(const graph_node *node, pare_error *error) {
    return error_set(error, PARE_BAD_FILE, "indices of shape %s do not fit data of shape %s",
                     shape_text(&node->inputs[1]->tensor.shape).text,
                     shape_text(&node->inputs[0]->tensor.shape).text);
}

/* Each index replaces one coordinate of its own place: with axis 1, data[i][indices[i][j]]. */
static pare_status by_element_infer(const graph_node *node, pare_error *error) {
    const shape *data = &node->inputs[0]->tensor.shape;
    const shape *indices = &node->inputs[1]->tensor.shape;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), data->rank, &axis, error));
    bool fits = indices->rank == data->rank;
    for (int i = 0; fits && i < data->rank; i++) {
        fits = i == axis || indices->dims[i] <= data->dims[i];
    }
    return fits ? transfer_infer(node, *indices, error) : indices_misfit(node, error);
}

static bool by_element_forward(const graph_node *node) {
    const transfer job = transfer_begin(node);
    const tensor *indices = &node->inputs[1]->tensor;
    const shape *data = &job.indexed->shape;
    const int axis = op_axis(node, 0, data->rank);
    strides layout = strides_broadcast(data, data->rank);
    const int64_t axis_step = layout.steps[axis];
    layout.steps[axis] = 0;
    const int64_t step = strides_row_step(&layout, data);
    const int64_t length = shape_row_length(&indices->shape);
    const int64_t count = shape_count(&indices->shape);
    const size_t bytes = type_bytes(job.indexed->type);
    for (int64_t row = 0; row < count; row += length) {
        const int64_t start = strides_offset(&layout, &indices->shape, row);
        for (int64_t i = 0; i < length; i++) {
            const int64_t index = indices_resolve(indices, row + i, data->dims[axis]);
            if (index < 0) {
                return false;
            }
            transfer_run(&job, start + i * step + index * axis_step, row + i, 1, bytes);
        }
    }
    return true;
}

const op_def op_gather_elements = {
    .name = "GatherElements",
    .input_count = {.min = 2, .max = 2},
    .infer = by_element_infer,
    .forward = by_element_forward,
};

const op_def op_scatter_elements = {
    .name = "ScatterElements",
    .input_count = {.min = 3, .max = 3},
    .infer = by_element_infer,
    .forward = by_element_forward,
};

/* Each row of the indices holds the first coordinates of a slice: data[row[0]][row[1]]. Those come
 * after the first `batch_dims` axes, which the data and the indices share. */
static pare_status by_slice_infer(const graph_node *node, pare_error *error) {
    const shape *data = &node->inputs[0]->tensor.shape;
    const shape *indices = &node->inputs[1]->tensor.shape;
    const int64_t batch_rank = node_int(node, "batch_dims", 0);
    const int64_t depth = shape_row_length(indices);
    bool fits = batch_rank >= 0 && batch_rank < indices->rank && batch_rank + depth <= data->rank;
    for (int i = 0; fits && i < batch_rank; i++) {
        fits = indices->dims[i] == data->dims[i];
    }
    if (!fits) {
        return indices_misfit(node, error);
    }
    shape listed = *indices;
    listed.rank--;
    for (int64_t axis = batch_rank + depth; axis < data->rank; axis++) {
        TRY(op_append_axis(&listed, data->dims[axis], error));
    }
    return transfer_infer(node, listed, error);
}

static bool by_slice_forward(const graph_node *node) {
    const transfer job = transfer_begin(node);
    const tensor *indices = &node->inputs[1]->tensor;
    const shape *data = &job.indexed->shape;
    const int batch_rank = (int)node_int(node, "batch_dims", 0);
    const int depth = (int)shape_row_length(&indices->shape);
    const int64_t row_count = shape_product(&indices->shape, 0, indices->shape.rank - 1);
    const int64_t batch_rows = shape_product(&indices->shape, batch_rank, indices->shape.rank - 1);
    const int64_t length = shape_product(data, batch_rank + depth, data->rank);
    const size_t bytes = type_bytes(job.indexed->type);
    for (int64_t row = 0; row < row_count; row++) {
        int64_t slice = row / batch_rows;
        for (int i = 0; i < depth; i++) {
            const int64_t size = data->dims[batch_rank + i];
            const int64_t index = indices_resolve(indices, row * depth + i, size);
            if (index < 0) {
                return false;
            }
            slice = slice * size + index;
        }
        transfer_run(&job, slice * length, row * length, length, bytes);
    }
    return true;
}

const op_def op_gather_nd = {
    .name = "GatherND",
    .input_count = {.min = 2, .max = 2},
    .infer = by_slice_infer,
    .forward = by_slice_forward,
};

const op_def op_scatter_nd = {
    .name = "ScatterND",
    .input_count = {.min = 3, .max = 3},
    .infer = by_slice_infer,
    .forward = by_slice_forward,
};

/* Each index picks a whole slice across one axis. */
static pare_status gather_infer(const graph_node *node, pare_error *error) {
    const shape *data = &node->inputs[0]->tensor.shape;
    const shape *indices = &node->inputs[1]->tensor.shape;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), data->rank, &axis, error));
    shape listed = *data;
    listed.rank = axis;
    for (int i = 0; i < indices->rank; i++) {
        TRY(op_append_axis(&listed, indices->dims[i], error));
    }
    for (int i = axis + 1; i < data->rank; i++) {
        TRY(op_append_axis(&listed, data->dims[i], error));
    }
    return transfer_infer(node, listed, error);
}

/* Inlined where the size of a slice is known, it copies that with no call. */
static inline bool gather_slices(const graph_node *node, int axis, size_t slice_bytes) {
    const tensor *data = &node->inputs[0]->tensor;
    const tensor indices = node->inputs[1]->tensor;
    const int64_t size = data->shape.dims[axis];
    const int64_t count = shape_count(&indices.shape);
    const char *source = data->data;
    char *target = op_output(node)->data;
    for (int64_t left = shape_product(&data->shape, 0, axis); left > 0; left--) {
        for (int64_t i = 0; i < count; i++, target += slice_bytes) {
            const int64_t index = indices_resolve(&indices, i, size);
            if (index < 0) {
                return false;
            }
            memcpy(target, source + index * slice_bytes, slice_bytes);
        }
        source += size * slice_bytes;
    }
    return true;
}

static bool gather_forward(const graph_node *node) {
    const tensor *data = &node->inputs[0]->tensor;
    const int axis = op_axis(node, 0, data->shape.rank);
    const size_t bytes =
        shape_product(&data->shape, axis + 1, data->shape.rank) * type_bytes(data->type);
    return bytes == sizeof(float) ? gather_slices(node, axis, sizeof(float))
           : bytes == 1           ? gather_slices(node, axis, 1)
                                  : gather_slices(node, axis, bytes);
}

const op_def op_gather = {
    .name = "Gather",
    .input_count = {.min = 2, .max = 2},
    .infer = gather_infer,
    .forward = gather_forward,
};
