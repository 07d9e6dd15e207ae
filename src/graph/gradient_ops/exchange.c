/* Operators that mark where a gradient leaves for the other ranks, and where their mean is needed.
 */
#include "graph/gradient_ops.h"

const op_def op_send_gradient = {
    .name = "SendGradient",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = op_copy_input,
};

const op_def op_receive_gradient = {
    .name = "ReceiveGradient",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = op_copy_input,
};
