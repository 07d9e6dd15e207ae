/* Resize, to the nearest element or linearly. The inputs are x, roi, scales and sizes. */
#include "ops/resize.h"

#include "ops/op.h"

#include <math.h>

enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC
};
enum {
    PREFER_FLOOR,
    PREFER_CEIL,
    FLOOR,
    CEIL
};
enum {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};

static const char *const coordinate_modes[] = {"half_pixel",         "half_pixel_symmetric",
                                               "pytorch_half_pixel", "align_corners",
                                               "asymmetric",         NULL};
static const char *const rounding_modes[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                             "ceil", NULL};
static const char *const aspect_policies[] = {"stretch", "not_larger", "not_smaller", NULL};
static const char *const methods[] = {"nearest", "linear", NULL};

/* Sets the scales and the output's sizes from a list of either. */
static pare_status read_targets(const graph_node *node, const tensor *list, bool has_sizes,
                                resize_mapping *mapping, pare_error *error) {
    const int64_t *axes;
    size_t given_count = node_ints(node, "axes", &axes);
    size_t count = given_count == 0 ? (size_t)mapping->input.rank : given_count;
    if (list == NULL || list->data == NULL || (size_t)shape_count(&list->shape) != count ||
        count > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "a scale or size for each axis must be known before the model runs");
    }
    int policy;
    int listed[RANK_LIMIT];
    TRY(op_read_choice(node, "keep_aspect_ratio_policy", aspect_policies, &policy, error));
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        TRY(op_resolve_axis(given_count == 0 ? (int64_t)i : axes[i], mapping->input.rank,
                            &listed[i], error));
        double scale =
            tensor_get(list, (int64_t)i) / (has_sizes ? (double)mapping->input.dims[listed[i]] : 1);
        common = policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
        mapping->scales[listed[i]] = scale;
    }
    for (size_t i = 0; i < count; i++) {
        double *scale = &mapping->scales[listed[i]];
        *scale = has_sizes && policy != STRETCH ? common : *scale;
        double size = (double)mapping->input.dims[listed[i]] * *scale;
        if (!(*scale > 0 && size <= ELEMENT_COUNT_LIMIT)) {
            return error_set(error, PARE_BAD_FILE, "its scales or sizes are out of range");
        }
        /* A float scale such as 0.7 is a little off, so the product is rounded to float too. */
        mapping->output.dims[listed[i]] = has_sizes ? llround(size) : (int64_t)(float)size;
    }
    return PARE_OK;
}

static pare_status read_mapping(const graph_node *node, resize_mapping *mapping,
                                pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    *mapping = (resize_mapping){.input = input->shape, .output = input->shape};
    for (int axis = 0; axis < RANK_LIMIT; axis++) {
        mapping->scales[axis] = 1;
    }
    int method;
    TRY(op_read_choice(node, "mode", methods, &method, error));
    TRY(op_read_choice(node, "coordinate_transformation_mode", coordinate_modes,
                       &mapping->coordinates, error));
    TRY(op_read_choice(node, "nearest_mode", rounding_modes, &mapping->rounding, error));
    mapping->is_linear = method == 1;
    if (node_int(node, "antialias", 0) != 0 || shape_count(&input->shape) == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "antialiasing and empty inputs are not supported");
    }
    const tensor *sizes = op_input(node, 3);
    bool has_sizes = sizes != NULL && shape_count(&sizes->shape) > 0;
    TRY(read_targets(node, has_sizes ? sizes : op_input(node, 2), has_sizes, mapping, error));

    /* Where a scale is too near 1 to add a pixel, both ONNX Runtime and PyTorch copy the input. */
    mapping->is_copy = shape_equal(&mapping->input, &mapping->output);
    return PARE_OK;
}

resize_mapping resize_mapping_of(const graph_node *node) {
    resize_mapping mapping;
    read_mapping(node, &mapping, NULL);
    return mapping;
}

/* Each step is rounded to float, as in ONNX Runtime. Which pixel is nearest hinges on that where a
 * coordinate is meant to be whole, or a half. */
static float source_coordinate(const resize_mapping *mapping, int axis, float position) {
    const double scale = mapping->scales[axis];
    const float from = (float)mapping->input.dims[axis];
    const float to = (float)mapping->output.dims[axis];
    const float scaled = (float)((position + 0.5) / scale);
    switch (mapping->coordinates) {
    case HALF_PIXEL_SYMMETRIC:
        return (float)(from / 2 * (1 - to / (float)(from * scale)) + (position + 0.5) / scale -
                       0.5);
    case PYTORCH_HALF_PIXEL:
        return to > 1 ? scaled - 0.5F : 0;
    case ALIGN_CORNERS:
        /* ONNX's reference code takes from * scale for `to`, and so misses the last corner where
         * that is not whole. PyTorch and ONNX Runtime both reach it. */
        return to > 1 ? position * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC:
        return (float)(position / scale);
    default:
        return scaled - 0.5F;
    }
}

resize_taps resize_taps_of(const resize_mapping *mapping, int axis, int64_t position) {
    int64_t last = mapping->input.dims[axis] - 1;
    if (mapping->scales[axis] == 1 || mapping->is_copy) {
        return (resize_taps){position, position, 0};
    }
    float place = fminf(fmaxf(source_coordinate(mapping, axis, (float)position), 0), (float)last);
    int64_t below = MIN((int64_t)place, last);
    int64_t above = MIN(below + 1, last);
    float fraction = place - (float)below;
    if (mapping->is_linear) {
        return (resize_taps){below, above, fraction};
    }
    bool takes_above[] = {[PREFER_FLOOR] = fraction > 0.5F,
                          [PREFER_CEIL] = fraction >= 0.5F,
                          [FLOOR] = false,
                          [CEIL] = fraction > 0};
    int64_t nearest = takes_above[mapping->rounding] ? above : below;
    return (resize_taps){nearest, nearest, 0};
}

static pare_status resize_infer(const graph_node *node, pare_error *error) {
    resize_mapping mapping;
    TRY(read_mapping(node, &mapping, error));
    return op_set_output(node, node->inputs[0]->tensor.type, mapping.output);
}

static double interpolate(const tensor *input, const resize_taps *taps, int axis, int64_t offset) {
    if (axis >= MIN(input->shape.rank, RANK_LIMIT)) {
        return tensor_get(input, offset);
    }
    offset *= input->shape.dims[axis];
    double first = interpolate(input, taps, axis + 1, offset + taps[axis].first);
    if (taps[axis].weight == 0) {
        return first;
    }
    return first + (interpolate(input, taps, axis + 1, offset + taps[axis].second) - first) *
                       taps[axis].weight;
}

static bool resize_forward(const graph_node *node) {
    resize_mapping mapping = resize_mapping_of(node);
    const shape *dims = &mapping.output;
    for (int64_t i = 0; i < shape_count(dims); i++) {
        resize_taps taps[RANK_LIMIT] = {{0}};
        for (int64_t axis = dims->rank - 1, rest = i; axis >= 0; rest /= dims->dims[axis--]) {
            taps[axis] = resize_taps_of(&mapping, (int)axis, rest % dims->dims[axis]);
        }
        tensor_set(op_output(node), i, interpolate(&node->inputs[0]->tensor, taps, 0, 0));
    }
    return true;
}

const op_def op_resize = {
    .name = "Resize",
    .input_count = {.min = 1, .max = 4},
    .shape_inputs = ~1U,
    .infer = resize_infer,
    .forward = resize_forward,
};
