/* Cases for the losses of detection and segmentation, for rounding, and for calibration. */
#include "device/check/cases.h"
#include "graph/binarize.h"
#include "graph/gradient_ops.h"
#include "graph/yolo_math.h"

static graph_value *box_rows(case_builder *builder, graph_value *x, int row_count) {
    return APPLY(op_reshape, CONV(x, .filters = 2 * row_count, .kernel = 1, .has_bias = true),
                 LIST(0, row_count, -1));
}

/* Mostly background; and the first image has no objects. */
static graph_value *box_labels(case_builder *builder, int64_t box_count) {
    graph_value *labels =
        case_random_constant(builder, "labels", SHAPE(CASE_BATCH_SIZE, box_count), 0, 0);
    for (int64_t i = box_count; labels != NULL && i < CASE_BATCH_SIZE * box_count; i++) {
        const double draw = (double)random_below(&builder->random, i < 2 * box_count ? 5 : 30);
        tensor_set(&labels->tensor, i, draw <= CASE_CLASS_COUNT ? draw - 1 : 0);
    }
    return labels;
}

static graph_value *single_shot(case_builder *builder, graph_value *x) {
    graph_value *offsets = box_rows(builder, x, 4);
    graph_value *logits = box_rows(builder, x, CASE_CLASS_COUNT);
    const shape dims = case_shape_of(builder, offsets);
    graph_value *mined = APPLY(op_hard_negatives, logits, box_labels(builder, dims.dims[2]));
    graph_value *goals = case_random_constant(builder, "goals", dims, -1, 1);
    graph_value *weights =
        case_random_constant(builder, "weights", SHAPE(dims.dims[0], dims.dims[2]), 0, 0.001);
    return APPLY(
        op_add,
        APPLY(op_dense_cross_entropy, logits, case_with_float(builder, mined, "smoothing", 0.1F)),
        case_with_float(builder, APPLY(op_smooth_l1, offsets, goals, weights), "weight", 0.7F));
}

static graph_value *yolo(case_builder *builder, graph_value *x) {
    x = box_rows(builder, x, 5 + CASE_CLASS_COUNT);
    const int64_t box_count = case_shape_of(builder, x).dims[2];
    graph_value *truths =
        case_random_constant(builder, "truths", SHAPE(CASE_BATCH_SIZE, 2, YOLO_TRUTH_FLOATS), 1, 3);
    for (int64_t i = 0; truths != NULL && i < 2 * CASE_BATCH_SIZE; i++) {
        tensor_set(&truths->tensor, i * YOLO_TRUTH_FLOATS, (double)(i % box_count - 1));
        tensor_set(&truths->tensor, i * YOLO_TRUTH_FLOATS + 1, (double)(i % CASE_CLASS_COUNT));
    }
    graph_value *anchors = case_random_constant(builder, "anchors", SHAPE(box_count, 4), 1, 3);
    graph_value *prior_weight = case_random_constant(builder, "prior_weight", SHAPE(1), 0.1, 0.2);
    return case_with_float(builder, APPLY(op_yolo_loss, x, truths, anchors, prior_weight), "weight",
                           0.1F);
}

static graph_value *taught_pixels(case_builder *builder, graph_value *x) {
    x = case_resized(builder, CONV(x, .filters = 5, .kernel = 3), "linear");
    graph_value *targets =
        case_random_constant(builder, "targets", case_shape_of(builder, x), 0, 0.001);
    graph_value *loss =
        case_with_int(builder, APPLY(op_dense_cross_entropy, x, targets), "is_relative", 1);
    return case_with_float(builder, loss, "temperature", 2);
}

static graph_value *rounded_layer(case_builder *builder, graph_value *x, shape dims,
                                  const op_def *op, int axis) {
    graph_value *filters = case_apply(
        builder, op, INPUTS(case_weights(builder, "filters", dims, shape_product(&dims, 1, 4))));
    return APPLY(op_conv, x, axis < 0 ? filters : case_with_int(builder, filters, "axis", axis));
}

/* Values are rounded after exact arithmetic alone, where every device rounds them alike. */
static graph_value *rounded(case_builder *builder, graph_value *x) {
    graph_value *range = graph_add_constant(builder->network, "range", PARE_FLOAT32, SHAPE(2),
                                            (const float[]){-1.5F, 2});
    x = APPLY(op_add, x, case_random_constant(builder, "shift", SHAPE(8, 1, 1), 0, 0));
    graph_value *levels =
        case_with_float(builder, case_with_int(builder, APPLY(op_levels, x), "steps", 3), "top", 2);
    x = APPLY(op_add, APPLY(op_fake_quantize, x, range), levels);
    x = rounded_layer(builder, x, SHAPE(8, 8, 3, 3), &op_fake_quantize_filters, 0);
    x = rounded_layer(builder, x, SHAPE(40, 8, 1, 1), &op_binarize, 1);
    x = rounded_layer(builder, x, SHAPE(6, 40, 3, 3), &op_binarize, -1);
    return case_pooled_head(builder, x);
}

static graph_value *two_layers(case_builder *builder, graph_value *x) {
    return case_pooled_head(builder, CONV(x, .name = "masked", .filters = 8, .kernel = 3));
}

static void add_measures(case_builder *builder, graph_value *x) {
    for (int axis = -1; axis < 4; axis++) {
        graph_value *figures = case_with_int(builder, APPLY(op_statistics, x), "images",
                                             axis == 0 ? 1 : CASE_BATCH_SIZE);
        graph_add_output(builder->network, case_with_int(builder, figures, "axis", axis));
        graph_add_output(builder->network,
                         case_with_int(builder, APPLY(op_softmax, x), "axis", axis));
    }
    for (int i = 0; i < 2; i++) {
        graph_value *range = case_random_constant(builder, "range", SHAPE(2), 0, i);
        graph_value *counts =
            case_with_int(builder, APPLY(op_histogram, x), "images", i == 0 ? 1 : CASE_BATCH_SIZE);
        graph_add_output(builder->network, case_with_float(builder, counts, "factor", 700));
        graph_add_output(builder->network, case_with_int(builder, APPLY(op_observe_range, range, x),
                                                         "is_symmetric", i));
    }
}

const train_case special_cases[] = {
    {"SSD's loss", single_shot, .channels = 3, .height = 12, .width = 13},
    {"YOLOv2's loss", yolo, .channels = 3, .height = 3, .width = 4},
    {"a loss over pixels, with a teacher", taught_pixels, .channels = 3, .height = 3, .width = 4},
    {"fake quantization, levels and binary filters", rounded, .channels = 8, .height = 6,
     .width = 5},
    {"masks and clipped gradients", two_layers, .channels = 3, .height = 3, .width = 3,
     .is_restrained = true},
    {"Softmax, ranges and histograms", two_layers, .channels = 8, .height = 9, .width = 7,
     .add_outputs = add_measures},
};

const size_t special_case_count = ARRAY_COUNT(special_cases);
