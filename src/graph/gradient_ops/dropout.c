/* The random part of dropout. */
#include "base/random.h"
#include "graph/gradient_ops.h"
#include "graph/update_math.h"

static pare_status mask_infer(const graph_node *node, pare_error *error) {
    (void)error;
    const int64_t *sizes;
    shape dims = {.rank = (int)node_ints(node, "shape", &sizes)};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = sizes[axis];
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

static bool mask_forward(const graph_node *node) {
    const update_rates *rates = op_input(node, 0)->data;
    const float ratio = node_float(node, "ratio", 0);
    random_stream random =
        random_open((uint64_t)node_int(node, "seed", 0), node->name, (uint64_t)rates->step, 0);
    float *mask = op_output(node)->data;
    for (int64_t i = 0, count = shape_count(&op_output(node)->shape); i < count; i++) {
        mask[i] = random_uniform(&random, 0, 1) < ratio ? 0 : 1 / (1 - ratio);
    }
    return true;
}

const op_def op_dropout_mask = {
    .name = "DropoutMask",
    .input_count = {.min = 1, .max = 1},
    .infer = mask_infer,
    .forward = mask_forward,
};
