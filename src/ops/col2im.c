/* Col2Im, PyTorch's fold, adds patches [N, C KH KW, windows] into images [N, C, H, W]. The other
 * two inputs are [H, W] and [KH, KW]. */
#include "ops/op.h"
#include "ops/window.h"

#include <string.h>

/* The window is that of the convolution which would read such patches from the output. */
static pare_status read_folding(const graph_node *node, shape *output, window *frame,
                                pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    shape image;
    shape patch;
    TRY(op_read_shape(&node->inputs[1]->tensor, &image, error));
    TRY(op_read_shape(&node->inputs[2]->tensor, &patch, error));
    TRY(shape_check(&patch, error));
    if (input->rank != 3 || image.rank != 2 || patch.rank != 2 || shape_count(&patch) == 0) {
        return error_set(error, PARE_UNSUPPORTED, "only two-dimensional patches are supported");
    }
    *output =
        SHAPE(input->dims[0], input->dims[1] / shape_count(&patch), image.dims[0], image.dims[1]);
    TRY(shape_check(output, error));
    TRY(window_read(node, output, &SHAPE(1, 1, patch.dims[0], patch.dims[1]), frame, error));
    return op_require_input(node, 0, PARE_FLOAT32,
                            SHAPE(input->dims[0], output->dims[1] * shape_count(&patch),
                                  (int64_t)frame->y.output * frame->x.output),
                            error);
}

static pare_status col2im_infer(const graph_node *node, pare_error *error) {
    shape output;
    window frame;
    TRY(read_folding(node, &output, &frame, error));
    return op_set_output(node, PARE_FLOAT32, output);
}

static bool col2im_forward(const graph_node *node) {
    const float *next = node->inputs[0]->tensor.data;
    shape dims;
    window frame;
    if (read_folding(node, &dims, &frame, NULL) != PARE_OK) {
        return false;
    }
    memset(op_output(node)->data, 0, tensor_bytes(op_output(node)));
    for (int64_t start = 0; start < shape_count(&dims); start += shape_product(&dims, 2, 4)) {
        float *plane = (float *)op_output(node)->data + start;
        for (int tap = 0; tap < frame.y.kernel * frame.x.kernel; tap++) {
            for (int y = 0; y < frame.y.output; y++) {
                for (int x = 0; x < frame.x.output; x++, next++) {
                    const int64_t pixel =
                        window_pixel(&frame, y, x, tap / frame.x.kernel, tap % frame.x.kernel);
                    if (pixel >= 0) {
                        plane[pixel] += *next;
                    }
                }
            }
        }
    }
    return true;
}

const op_def op_col2im = {
    .name = "Col2Im",
    .input_count = {.min = 3, .max = 3},
    .shape_inputs = ~1U,
    .infer = col2im_infer,
    .forward = col2im_forward,
};
