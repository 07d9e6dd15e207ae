/* Operators that give the next value of a parameter or of a statistic, and those that mark where a
 * gradient leaves for the other ranks and where their mean is needed. */
#include "graph/gradient_ops.h"
#include "graph/update_math.h"

static bool moving_average_forward(const graph_node *node) {
    const float keep = node_float(node, "keep", 1);
    const float take = node_float(node, "take", 0);
    const int64_t count = shape_count(&op_output(node)->shape);
    float *average = op_output(node)->data;
    for (int64_t i = 0; i < count; i++) {
        average[i] = keep * op_floats(node, 0)[i] + take * op_floats(node, 1)[i];
    }
    return true;
}

const op_def op_moving_average = {
    .name = "MovingAverage",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = moving_average_forward,
    .is_update = true,
};

static pare_status update_infer(const graph_node *node, pare_error *error) {
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->tensor.type = PARE_FLOAT32;
        node->outputs[i]->tensor.shape = node->inputs[0]->tensor.shape;
    }
    return op_require_floats(node, error);
}

static bool update_forward(const graph_node *node) {
    const size_t count = node->output_count;
    for (size_t i = 0; i < count; i++) {
        memcpy(node->outputs[i]->tensor.data, op_floats(node, i), tensor_bytes(op_output(node)));
    }
    const update_rates rates = update_rates_for(node->inputs[count + 1]->tensor.data,
                                                node_int(node, "is_regularized", 0) != 0,
                                                node_float(node, "rate_factor", 1));
    const float *gradient = op_floats(node, count);
    float *weights = op_output(node)->data;
    float *momentum = node->outputs[1]->tensor.data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        const bool is_pruned = node->input_count > count + 2 && op_floats(node, count + 2)[i] != 0;
        if (node->op == &op_sgd_update) {
            update_sgd(&rates, is_pruned ? 0 : gradient[i], &weights[i], &momentum[i]);
        } else {
            float *squares = node->outputs[2]->tensor.data;
            update_adamw(&rates, is_pruned ? 0 : gradient[i], &weights[i], &momentum[i],
                         &squares[i]);
        }
        weights[i] = is_pruned ? 0 : weights[i];
    }
    return true;
}

const op_def op_sgd_update = {
    .name = "SgdUpdate",
    .input_count = {.min = 4, .max = 5},
    .output_limit = 2,
    .infer = update_infer,
    .forward = update_forward,
    .is_update = true,
};

const op_def op_adamw_update = {
    .name = "AdamWUpdate",
    .input_count = {.min = 5, .max = 6},
    .output_limit = 3,
    .infer = update_infer,
    .forward = update_forward,
    .is_update = true,
};

const op_def op_send_gradient = LIKE_FIRST_INPUT("SendGradient", 1, op_copy_input);
const op_def op_receive_gradient = LIKE_FIRST_INPUT("ReceiveGradient", 1, op_copy_input);
