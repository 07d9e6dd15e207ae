/* Reads the attributes that convolution and pooling share. */
#include "ops/window.h"

#include "ops/op.h"

#include <string.h>

/* Keeps the products of kernel sizes, strides and dilations inside an int. */
#define SETTING_LIMIT 16384
#define SIDE_LIMIT (1 << 28)

static pare_status read_list(const graph_node *node, const char *name, size_t count, int least,
                             int64_t *values, pare_error *error) {
    const int64_t *given;
    size_t given_count = node_ints(node, name, &given);
    if (given_count != 0 && given_count != count) {
        return error_set(error, PARE_BAD_FILE, "'%s' has %zu numbers, not %zu", name, given_count,
                         count);
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = given_count == 0 ? values[i] : given[i];
        if (values[i] < least || values[i] > SETTING_LIMIT) {
            return error_set(error, PARE_BAD_FILE, "'%s' must be from %d to %d", name, least,
                             SETTING_LIMIT);
        }
    }
    return PARE_OK;
}

static pare_status complete_axis(window_axis *axis, const char *auto_pad, bool rounds_up,
                                 pare_error *error) {
    int span = (axis->kernel - 1) * axis->dilation + 1;
    bool is_upper = strcmp(auto_pad, "SAME_UPPER") == 0;
    if (is_upper || strcmp(auto_pad, "SAME_LOWER") == 0) {
        axis->output = (int)divide_up(axis->input, axis->stride);
        int total = MAX(window_extent(axis) - axis->input, 0);
        axis->pad_begin = is_upper ? total / 2 : total - total / 2;
        axis->pad_end = total - axis->pad_begin;
        return PARE_OK;
    }
    if (strcmp(auto_pad, "VALID") == 0) {
        axis->pad_begin = axis->pad_end = 0;
    } else if (strcmp(auto_pad, "NOTSET") != 0) {
        return error_set(error, PARE_BAD_FILE, "'%s' is no value of auto_pad", auto_pad);
    }

    int room = axis->pad_begin + axis->input + axis->pad_end - span;
    room += rounds_up ? axis->stride - 1 : 0;
    if (room < 0) {
        return error_set(error, PARE_BAD_FILE, "a window of %d does not fit an input of %d", span,
                         axis->input);
    }
    axis->output = room / axis->stride + 1;
    /* Rounding up never adds a window that starts past the input. */
    if (rounds_up && window_tap(axis, axis->output - 1, 0) >= axis->input) {
        axis->output--;
    }
    return PARE_OK;
}

static pare_status complete_transposed_axis(window_axis *axis, const char *auto_pad, int64_t extra,
                                            int64_t asked, pare_error *error) {
    axis->output = axis->input;
    int64_t full = (int64_t)(axis->output - 1) * axis->stride +
                   (axis->kernel - 1) * axis->dilation + 1 + extra;
    if (asked == 0 && strncmp(auto_pad, "SAME", 4) == 0) {
        asked = (int64_t)axis->output * axis->stride;
    }
    int64_t size = asked != 0 ? asked : full - axis->pad_begin - axis->pad_end;
    if (size < 1 || MAX(size, full) > SIDE_LIMIT) {
        return error_set(error, PARE_BAD_FILE, "its output would be empty or too large");
    }
    if (asked != 0) {
        int total = (int)MAX(full - asked, 0);
        axis->pad_begin = strcmp(auto_pad, "SAME_UPPER") == 0 ? total / 2 : total - total / 2;
        axis->pad_end = total - axis->pad_begin;
    }
    axis->input = (int)size;
    return PARE_OK;
}

pare_status window_read(const graph_node *node, const shape *input, const shape *weights,
                        window *out, pare_error *error) {
    if (input->rank != 4 || (weights != NULL && weights->rank != 4)) {
        return error_set(error, PARE_UNSUPPORTED, "only two-dimensional windows are supported");
    }
    /* The batch may be empty, as when a detector has found no boxes to look at. */
    if (shape_product(input, 1, 4) == 0 || input->dims[2] > SIDE_LIMIT ||
        input->dims[3] > SIDE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "an input of shape %s is not supported",
                         shape_text(input).text);
    }
    int64_t kernel[2] = {weights == NULL ? 0 : weights->dims[2],
                         weights == NULL ? 0 : weights->dims[3]};
    int64_t steps[2] = {1, 1};
    int64_t dilations[2] = {1, 1};
    int64_t pads[4] = {0};
    int64_t extras[2] = {0};
    int64_t asked[2] = {0};
    TRY(read_list(node, "kernel_shape", 2, 1, kernel, error));
    TRY(read_list(node, "strides", 2, 1, steps, error));
    TRY(read_list(node, "dilations", 2, 1, dilations, error));
    TRY(read_list(node, "pads", 4, 0, pads, error));
    TRY(read_list(node, "output_padding", 2, 0, extras, error));
    TRY(read_list(node, "output_shape", 2, 0, asked, error));
    if (weights != NULL && (kernel[0] != weights->dims[2] || kernel[1] != weights->dims[3])) {
        return error_set(error, PARE_BAD_FILE, "kernel_shape does not match the weights");
    }

    window_axis *axes[2] = {&out->y, &out->x};
    for (int i = 0; i < 2; i++) {
        *axes[i] = (window_axis){.input = (int)input->dims[2 + i],
                                 .kernel = (int)kernel[i],
                                 .stride = (int)steps[i],
                                 .dilation = (int)dilations[i],
                                 .pad_begin = (int)pads[i],
                                 .pad_end = (int)pads[2 + i]};
        const char *auto_pad = node_text(node, "auto_pad", "NOTSET");
        TRY(node->op == &op_conv_transpose
                ? complete_transposed_axis(axes[i], auto_pad, extras[i], asked[i], error)
                : complete_axis(axes[i], auto_pad, node_int(node, "ceil_mode", 0) != 0, error));
    }
    return PARE_OK;
}

window window_of(const graph_node *node) {
    window result = {0};
    const tensor *weights = op_input(node, 1);
    window_read(node, &node->inputs[0]->tensor.shape, weights == NULL ? NULL : &weights->shape,
                &result, NULL);
    return result;
}
