/* Rounding to a few levels. */
#include "ops/levels.h"

#include <math.h>

level_scale level_scale_of(const graph_node *node) {
    return level_scale_make(node_float(node, "top", 0), (int)node_int(node, "steps", 0));
}

static pare_status levels_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    const int64_t steps = node_int(node, "steps", 0);
    if (steps < 1 || steps > UINT8_MAX || !(level_scale_of(node).top > 0) ||
        !isnormal(level_scale_of(node).factor)) {
        return error_set(error, PARE_BAD_FILE, "it needs 1 to 255 steps up to a positive number");
    }
    return op_set_output(node, node_int(node, "gives_codes", 0) ? PARE_UINT8 : PARE_FLOAT32,
                         op_input(node, 0)->shape);
}

static bool levels_forward(const graph_node *node) {
    const level_scale scale = level_scale_of(node);
    const tensor *output = op_output(node);
    const float spacing = output->type == PARE_UINT8 ? 1 : scale.spacing;
    for (int64_t i = 0, count = shape_count(&output->shape); i < count; i++) {
        const int code = level_code(scale, ((const float *)op_input(node, 0)->data)[i]);
        tensor_set(output, i, (float)code * spacing);
    }
    return true;
}

const op_def op_levels = {
    .name = "Levels",
    .input_count = {.min = 1, .max = 1},
    .infer = levels_infer,
    .forward = levels_forward,
    .activation = ACTIVATION_LEVELS,
    .is_internal = true,
};
