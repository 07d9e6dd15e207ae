/* TensorFlow's operators on images. ONNX's take NCHW, so each stands between two transpositions,
 * which pass_remove_transposes cancels. */
#include "formats/tensorflow/conversion.h"

#include <string.h>

static bool is_channels_first(const conversion *job) {
    return setting_is(job, "data_format", "NCHW");
}

static int height_axis(const conversion *job) {
    return is_channels_first(job) ? 2 : 1;
}

static pare_status enter_image(conversion *job, size_t input, graph_value **out,
                               pare_error *error) {
    *out = job->inputs[input];
    if ((*out)->tensor.shape.rank != 4) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' must have four axes, not the shape %s",
                         (*out)->name, shape_text(&(*out)->tensor.shape).text);
    }
    *out = is_channels_first(job) ? *out : emit_transpose(job, *out, SHAPE(0, 3, 1, 2));
    return PARE_OK;
}

static pare_status leave_image(conversion *job, pare_error *error) {
    if (!is_channels_first(job)) {
        emit_transpose(job, job->outputs[0], SHAPE(0, 2, 3, 1));
    }
    return graph_check(job->network, error);
}

/* Height first; pads in ONNX's order. */
typedef struct image_window {
    int64_t kernel[2];
    int64_t strides[2];
    int64_t dilations[2];
    int64_t pads[4];
    bool pads_follow_size;
} image_window;

static pare_status read_pair(const conversion *job, const char *name, int64_t pair[2],
                             pare_error *error) {
    int64_t all[4] = {1, 1, 1, 1};
    TRY(setting_list(job, name, 4, all, error));
    if (all[0] != 1 || all[is_channels_first(job) ? 1 : 3] != 1) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' must be 1 for the batch and the channels",
                         name);
    }
    memcpy(pair, all + height_axis(job), 2 * sizeof *pair);
    return PARE_OK;
}

static pare_status read_window(const conversion *job, const shape *filter, image_window *out,
                               pare_error *error) {
    *out = (image_window){0};
    TRY(read_pair(job, "ksize", out->kernel, error));
    TRY(read_pair(job, "strides", out->strides, error));
    TRY(read_pair(job, "dilations", out->dilations, error));
    int64_t listed[8] = {0};
    if (setting_is(job, "padding", "EXPLICIT")) {
        TRY(setting_list(job, "explicit_paddings", 8, listed, error));
    }
    const bool is_same = setting_is(job, "padding", "SAME");
    out->pads_follow_size = is_same && (out->strides[0] != 1 || out->strides[1] != 1);
    for (size_t i = 0; i < 2; i++) {
        out->kernel[i] = filter == NULL ? out->kernel[i] : filter->dims[i];
        const int64_t total = (out->kernel[i] - 1) * out->dilations[i];
        const int64_t *own = listed + 2 * ((size_t)height_axis(job) + i);
        out->pads[i] = is_same ? total / 2 : own[0];
        out->pads[2 + i] = is_same ? total - total / 2 : own[1];
    }
    return PARE_OK;
}

static void set_window(conversion *job, const image_window *frame) {
    graph_node *node = emitted(job);
    node_set_ints(job->network, node, "kernel_shape", frame->kernel, 2);
    node_set_ints(job->network, node, "strides", frame->strides, 2);
    if (frame->dilations[0] != 1 || frame->dilations[1] != 1) {
        node_set_ints(job->network, node, "dilations", frame->dilations, 2);
    }
    if (frame->pads_follow_size) {
        node_set_text(job->network, node, "auto_pad", "SAME_UPPER");
    } else {
        node_set_ints(job->network, node, "pads", frame->pads, 4);
    }
}

/* What was padded on to fill the last block is cropped off again. */
static pare_status read_dilation(const conversion *job, image_window *frame, pare_error *error) {
    int64_t paddings[4];
    int64_t crops[4];
    TRY(conversion_read(job, DILATED_RATES, 2, frame->dilations, error));
    TRY(conversion_read(job, DILATED_PADDINGS, 4, paddings, error));
    TRY(conversion_read(job, DILATED_CROPS, 4, crops, error));
    if (!setting_is(job, "padding", "VALID") || frame->strides[0] != 1 || frame->strides[1] != 1) {
        return error_set(error, PARE_UNSUPPORTED,
                         "after SpaceToBatchND it may neither pad nor stride");
    }
    for (int i = 0; i < 4; i++) {
        frame->pads[i / 2 + i % 2 * 2] = paddings[i] - crops[i];
    }
    return PARE_OK;
}

/* Filters are [height, width, inputs, outputs]; depthwise ones have outputs for each input. */
static pare_status convert_convolution(conversion *job, pare_error *error) {
    graph_value *filter = job->inputs[1];
    const shape dims = filter->tensor.shape;
    graph_value *image;
    image_window frame;
    TRY(enter_image(job, 0, &image, error));
    TRY(read_window(job, &dims, &frame, error));
    if (job->input_count == DILATED_INPUT_COUNT) {
        TRY(read_dilation(job, &frame, error));
    }
    int64_t groups = job->inputs[0]->tensor.shape.dims[is_channels_first(job) ? 1 : 3];
    if (strcmp(job->node->op, "Conv2D") == 0) {
        groups /= MAX(dims.dims[2], 1);
    } else {
        filter =
            graph_apply(job->network, &op_reshape, filter->name,
                        INPUTS(filter, emit_list(job, SHAPE(dims.dims[0], dims.dims[1], 1, -1))));
    }
    emit(job, &op_conv, INPUTS(image, emit_transpose(job, filter, SHAPE(3, 2, 0, 1))));
    node_set_int(job->network, emitted(job), "group", groups);
    set_window(job, &frame);
    return leave_image(job, error);
}

/* Its inputs are the output's shape, the filters and the image. */
static pare_status convert_transposed_convolution(conversion *job, pare_error *error) {
    graph_value *image;
    image_window frame;
    int64_t sizes[4];
    int64_t extras[2];
    TRY(enter_image(job, 2, &image, error));
    TRY(read_window(job, &job->inputs[1]->tensor.shape, &frame, error));
    TRY(conversion_read(job, 0, 4, sizes, error));
    for (int i = 0; i < 2; i++) {
        const int axis = height_axis(job) + i;
        const int64_t surplus = (job->inputs[2]->tensor.shape.dims[axis] - 1) * frame.strides[i] +
                                (frame.kernel[i] - 1) * frame.dilations[i] + 1 - sizes[axis];
        frame.pads[i] = frame.pads_follow_size ? MAX(surplus, 0) / 2 : frame.pads[i];
        frame.pads[2 + i] = MAX(surplus - frame.pads[i], 0);
        extras[i] = MAX(frame.pads[i] - surplus, 0);
    }
    frame.pads_follow_size = false;
    emit(job, &op_conv_transpose,
         INPUTS(image, emit_transpose(job, job->inputs[1], SHAPE(3, 2, 0, 1))));
    node_set_ints(job->network, emitted(job), "output_padding", extras, 2);
    set_window(job, &frame);
    return leave_image(job, error);
}

static pare_status convert_pooling(conversion *job, pare_error *error) {
    graph_value *image;
    image_window frame;
    TRY(enter_image(job, 0, &image, error));
    TRY(read_window(job, NULL, &frame, error));
    emit(job, job->op, INPUTS(image));
    set_window(job, &frame);
    return leave_image(job, error);
}

static pare_status convert_bias(conversion *job, pare_error *error) {
    graph_value *bias = job->inputs[1];
    shape dims = SHAPE(-1, 1, 1, 1, 1, 1, 1);
    dims.rank = job->inputs[0]->tensor.shape.rank - 1;
    if (is_channels_first(job) && dims.rank > 1) {
        bias = emit(job, &op_reshape, INPUTS(bias, emit_list(job, dims)));
    }
    emit(job, &op_add, INPUTS(job->inputs[0], bias));
    return graph_check(job->network, error);
}

static pare_status convert_batch_normalization(conversion *job, pare_error *error) {
    if (setting_integer(job, "is_training", 1) != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is in training mode; freeze the graph for inference");
    }
    TRY(enter_image(job, 0, &job->inputs[0], error));
    emit(job, &op_batch_normalization, job->inputs, 5);
    node_set_float(job->network, emitted(job), "epsilon", setting_number(job, "epsilon", 1e-4F));
    return leave_image(job, error);
}

/* ONNX's alpha is for the mean of the squares, TensorFlow's for their sum. */
static pare_status convert_response_normalization(conversion *job, pare_error *error) {
    const int64_t size = 2 * (int64_t)(int32_t)setting_integer(job, "depth_radius", 5) + 1;
    TRY(enter_image(job, 0, &job->inputs[0], error));
    emit(job, &op_lrn, job->inputs, 1);
    node_set_int(job->network, emitted(job), "size", size);
    node_set_float(job->network, emitted(job), "alpha",
                   setting_number(job, "alpha", 1) * (float)size);
    node_set_float(job->network, emitted(job), "beta", setting_number(job, "beta", 0.5F));
    node_set_float(job->network, emitted(job), "bias", setting_number(job, "bias", 1));
    return leave_image(job, error);
}

static pare_status convert_resize(conversion *job, pare_error *error) {
    graph *network = job->network;
    const bool is_linear = strcmp(job->node->op, "ResizeBilinear") == 0;
    const bool aligns = setting_integer(job, "align_corners", 0) != 0;
    const bool centers = setting_integer(job, "half_pixel_centers", 0) != 0;
    graph_value *image;
    TRY(enter_image(job, 0, &image, error));
    if (is_linear && job->inputs[0]->tensor.type != PARE_FLOAT32) {
        image = emit(job, &op_cast, INPUTS(image));
        node_set_int(network, emitted(job), "to", PARE_FLOAT32);
    }
    graph_value *kept = emit(job, &op_shape, INPUTS(image));
    node_set_int(network, emitted(job), "end", 2);
    graph_value *sizes = emit(job, &op_concat, INPUTS(kept, job->inputs[1]));
    node_set_int(network, emitted(job), "axis", 0);
    emit(job, &op_resize, INPUTS(image, NULL, NULL, sizes));
    node_set_text(network, emitted(job), "mode", is_linear ? "linear" : "nearest");
    node_set_text(network, emitted(job), "nearest_mode",
                  aligns || centers ? "round_prefer_ceil" : "floor");
    node_set_text(network, emitted(job), "coordinate_transformation_mode",
                  aligns    ? "align_corners"
                  : centers ? "half_pixel"
                            : "asymmetric");
    return leave_image(job, error);
}

static pare_status convert_blocks(conversion *job, pare_error *error) {
    TRY(enter_image(job, 0, &job->inputs[0], error));
    emit(job, job->op, job->inputs, 1);
    node_set_int(job->network, emitted(job), "blocksize", setting_integer(job, "block_size", 0));
    return leave_image(job, error);
}

const conversion_rule layer_conversions[] = {
    {"AvgPool", 1, convert_pooling, &op_average_pool},
    {"BiasAdd", 2, convert_bias, NULL},
    {"Conv2D", 2, convert_convolution, NULL},
    {"Conv2DBackpropInput", 3, convert_transposed_convolution, NULL},
    {"DepthToSpace", 1, convert_blocks, &op_depth_to_space},
    {"DepthwiseConv2dNative", 2, convert_convolution, NULL},
    {"FusedBatchNorm", 5, convert_batch_normalization, NULL},
    {"FusedBatchNormV2", 5, convert_batch_normalization, NULL},
    {"FusedBatchNormV3", 5, convert_batch_normalization, NULL},
    {"LRN", 1, convert_response_normalization, NULL},
    {"MaxPool", 1, convert_pooling, &op_max_pool},
    {"ResizeBilinear", 2, convert_resize, NULL},
    {"ResizeNearestNeighbor", 2, convert_resize, NULL},
    {"SpaceToDepth", 1, convert_blocks, &op_space_to_depth},
    {0},
};
