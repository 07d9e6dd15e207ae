/* YOLOv2's loss, and its gradient. */
#include "graph/gradient_ops.h"
#include "graph/yolo_math.h"

static bool yolo_loss_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    const bool is_gradient = node->op == &op_yolo_loss_gradient;
    const float weight = node_float(node, "weight", 1) / (float)dims[0];
    const yolo_batch images = {.x = op_floats(node, 0),
                               .truths = op_floats(node, 1),
                               .anchors = op_floats(node, 2),
                               .prior_weight = op_floats(node, 3),
                               .dloss = is_gradient ? op_floats(node, 4) : NULL,
                               .dx = is_gradient ? op_output(node)->data : NULL,
                               .row_count = dims[1],
                               .box_count = dims[2],
                               .truth_limit = node->inputs[1]->tensor.shape.dims[1],
                               .weight = weight};
    op_clear_output(node);
    double sum = 0;
    for (int64_t i = 0; i < dims[0] * dims[2]; i++) {
        sum += yolo_box_loss(&images, i);
    }
    if (!is_gradient) {
        tensor_set(op_output(node), 0, weight * sum);
    }
    return true;
}

static pare_status yolo_loss_infer(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, (shape){0});
}

const op_def op_yolo_loss = {
    .name = "YoloLoss",
    .input_count = {.min = 4, .max = 4},
    .infer = yolo_loss_infer,
    .forward = yolo_loss_forward,
};

const op_def op_yolo_loss_gradient = {
    .name = "YoloLossGradient",
    .input_count = {.min = 5, .max = 5},
    .infer = op_infer_like_input,
    .forward = yolo_loss_forward,
};
