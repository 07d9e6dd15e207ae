/* Resize, to the nearest element, linearly or cubically. The inputs are x, roi, scales and sizes.
 */
#include "ops/resize.h"

#include "ops/op.h"

#include <math.h>
#include <string.h>

enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    HALF_PIXEL_FOR_NEAREST,
    CROP_AND_RESIZE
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

static const char *const coordinate_modes[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
static const char *const rounding_modes[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                             "ceil", NULL};
static const char *const aspect_policies[] = {"stretch", "not_larger", "not_smaller", NULL};
static const char *const methods[] = {"nearest", "linear", "cubic", NULL};

/* Sets the scales and the output's sizes from a list of either, and the crop. */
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
    const tensor *crop = op_input(node, 1);
    if (mapping->crops &&
        (crop == NULL || crop->data == NULL || (size_t)shape_count(&crop->shape) != 2 * count)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "a start and an end for each axis must be known before the model runs");
    }
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        TRY(op_resolve_axis(given_count == 0 ? (int64_t)i : axes[i], mapping->input.rank,
                            &listed[i], error));
        const double target = tensor_get(list, (int64_t)i);
        const double length = has_sizes ? (double)mapping->input.dims[listed[i]] : 1;
        const double scale = target == length ? 1 : target / length; /* Both may be 0. */
        common = policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
        mapping->scales[listed[i]] = scale;
        if (mapping->crops) {
            mapping->starts[listed[i]] = (float)tensor_get(crop, (int64_t)i);
            mapping->ends[listed[i]] = (float)tensor_get(crop, (int64_t)(count + i));
        }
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
        mapping->ends[axis] = 1;
    }
    int method;
    TRY(op_read_choice(node, "mode", methods, &method, error));
    TRY(op_read_choice(node, "coordinate_transformation_mode", coordinate_modes,
                       &mapping->coordinates, error));
    TRY(op_read_choice(node, "nearest_mode", rounding_modes, &mapping->rounding, error));
    mapping->method = (resize_method)method;
    mapping->sharpness = node_float(node, "cubic_coeff_a", CUBIC_USUAL_SHARPNESS);
    mapping->antialiases = node_int(node, "antialias", 0) != 0;
    mapping->excludes_outside = node_int(node, "exclude_outside", 0) != 0;
    mapping->crops = mapping->coordinates == CROP_AND_RESIZE;
    const tensor *sizes = op_input(node, 3);
    bool has_sizes = sizes != NULL && shape_count(&sizes->shape) > 0;
    TRY(read_targets(node, has_sizes ? sizes : op_input(node, 2), has_sizes, mapping, error));

    /* Where a scale is too near 1 to add a pixel, both ONNX Runtime and PyTorch copy the input. */
    mapping->is_copy = !mapping->crops && shape_equal(&mapping->input, &mapping->output);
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
    case HALF_PIXEL_FOR_NEAREST:
        return scaled;
    case CROP_AND_RESIZE: {
        const float start = mapping->starts[axis];
        const float end = mapping->ends[axis];
        return to > 1 ? start * (from - 1) + position * (end - start) * (from - 1) / (to - 1)
                      : 0.5F * (start + end) * (from - 1);
    }
    default:
        return scaled - 0.5F;
    }
}

bool resize_keeps_axis(const resize_mapping *mapping, int axis) {
    return mapping->is_copy ||
           (mapping->scales[axis] == 1 && mapping->starts[axis] == 0 && mapping->ends[axis] == 1);
}

static double kernel_stretch(const resize_mapping *mapping, int axis) {
    return mapping->antialiases && mapping->method != RESIZE_METHOD_NEAREST
               ? 1 / CLAMP(mapping->scales[axis], 0.25 / (double)mapping->input.dims[axis], 1)
               : 1;
}

/* From this distance on, the kernel is 0. */
static double kernel_reach(const resize_mapping *mapping, double stretch) {
    return mapping->method == RESIZE_METHOD_CUBIC ? 2 * stretch : stretch;
}

int64_t resize_span_limit(const resize_mapping *mapping, int axis) {
    const double reach = kernel_reach(mapping, kernel_stretch(mapping, axis));
    return MIN((int64_t)ceil(2 * reach), mapping->input.dims[axis]);
}

/* The kernel's sum over the places first .. last, which may lie outside the input. */
static double kernel_sum(const resize_mapping *mapping, const resize_span *taps, int64_t first,
                         int64_t last) {
    double sum = 0;
    for (int64_t place = first; place <= last; place++) {
        const double distance = fabs((double)place - taps->center) / taps->stretch;
        sum += mapping->method == RESIZE_METHOD_CUBIC ? cubic_weight(distance, mapping->sharpness)
                                                      : fmax(1 - distance, 0);
    }
    return sum;
}

/* The first and last places that the kernel covers. */
static void kernel_bounds(const resize_mapping *mapping, const resize_span *taps,
                          int64_t bounds[2]) {
    const double reach = kernel_reach(mapping, taps->stretch);
    bounds[0] = (int64_t)floor(taps->center - reach) + 1;
    bounds[1] = (int64_t)ceil(taps->center + reach) - 1;
}

static int64_t nearest_index(const resize_mapping *mapping, float place, int64_t last) {
    place = fminf(fmaxf(place, 0), (float)last);
    const int64_t below = MIN((int64_t)place, last);
    const float fraction = place - (float)below;
    const bool takes_above[] = {[PREFER_FLOOR] = fraction > 0.5F,
                                [PREFER_CEIL] = fraction >= 0.5F,
                                [FLOOR] = false,
                                [CEIL] = fraction > 0};
    return MIN(below + takes_above[mapping->rounding], last);
}

resize_span resize_span_of(const resize_mapping *mapping, int axis, int64_t position) {
    const int64_t last = mapping->input.dims[axis] - 1;
    if (resize_keeps_axis(mapping, axis)) {
        return (resize_span){.first = position, .count = 1};
    }
    const float place = source_coordinate(mapping, axis, (float)position);
    if (mapping->crops && !(place >= 0 && place <= (float)last)) {
        return (resize_span){0};
    }
    if (mapping->method == RESIZE_METHOD_NEAREST) {
        return (resize_span){.first = nearest_index(mapping, place, last), .count = 1};
    }
    resize_span taps = {.center = place, .stretch = kernel_stretch(mapping, axis)};
    int64_t bounds[2];
    kernel_bounds(mapping, &taps, bounds);
    taps.first = CLAMP(bounds[0], 0, last);
    taps.count = CLAMP(bounds[1], 0, last) - taps.first + 1;
    taps.count = MIN(taps.count, resize_span_limit(mapping, axis));
    taps.total = mapping->excludes_outside
                     ? kernel_sum(mapping, &taps, taps.first, taps.first + taps.count - 1)
                     : kernel_sum(mapping, &taps, bounds[0], bounds[1]);
    return taps;
}

double resize_weight(const resize_mapping *mapping, int axis, const resize_span *taps, int64_t i) {
    if (taps->count == 1) {
        return 1;
    }
    const int64_t place = taps->first + i;
    const bool takes_before = !mapping->excludes_outside && place == 0;
    const bool takes_after = !mapping->excludes_outside && place == mapping->input.dims[axis] - 1;
    int64_t bounds[2];
    kernel_bounds(mapping, taps, bounds);
    return kernel_sum(mapping, taps, takes_before ? bounds[0] : place,
                      takes_after ? bounds[1] : place) /
           taps->total;
}

static pare_status resize_infer(const graph_node *node, pare_error *error) {
    resize_mapping mapping;
    TRY(read_mapping(node, &mapping, error));
    return op_set_output(node, node->inputs[0]->tensor.type, mapping.output);
}

/* The axes before and after the resized ones make many pictures, as an image's channels do. A batch
 * of them is resized together, so that they share the work of finding each weight. */
#define PICTURE_BATCH 64

typedef struct picture_batch {
    const resize_mapping *mapping;
    const tensor *input;
    int first_axis; /* The resized ones are first_axis .. end_axis - 1. */
    int end_axis;
    int64_t pixel_step;
    int count;
    int64_t input_starts[PICTURE_BATCH];
    int64_t output_starts[PICTURE_BATCH];

    /* For the output pixel at hand. */
    resize_span spans[RANK_LIMIT];
    double sums[PICTURE_BATCH];
} picture_batch;

/* Adds the input pixels under the spans from `axis` on. `pixel` and `weight` are the earlier axes'.
 */
static void add_pixels(picture_batch *batch, int axis, int64_t pixel, double weight) {
    if (axis < batch->end_axis) {
        const resize_span *taps = &batch->spans[axis];
        for (int64_t i = 0; i < taps->count; i++) {
            add_pixels(batch, axis + 1, pixel * batch->mapping->input.dims[axis] + taps->first + i,
                       weight * resize_weight(batch->mapping, axis, taps, i));
        }
        return;
    }
    const tensor *input = batch->input;
    for (int i = 0; i < batch->count; i++) {
        const int64_t index = batch->input_starts[i] + pixel * batch->pixel_step;
        batch->sums[i] += weight * (input->type == PARE_FLOAT32 ? ((float *)input->data)[index]
                                                                : tensor_get(input, index));
    }
}

static void resize_pictures(picture_batch *batch, const tensor *output, float outside) {
    const resize_mapping *mapping = batch->mapping;
    const int64_t *dims = mapping->output.dims;
    const int64_t pixel_count = shape_product(&mapping->output, batch->first_axis, batch->end_axis);

    /* As in ONNX Runtime, plain linear resizing truncates integers, and the others round them. */
    const bool is_whole = !type_is_float(output->type) && mapping->method != RESIZE_METHOD_NEAREST;
    const bool rounds = mapping->antialiases || mapping->method == RESIZE_METHOD_CUBIC;
    for (int64_t pixel = 0; pixel < pixel_count; pixel++) {
        bool is_inside = true;
        for (int64_t axis = batch->end_axis - 1, rest = pixel; axis >= batch->first_axis;
             rest /= dims[axis--]) {
            batch->spans[axis] = resize_span_of(mapping, (int)axis, rest % dims[axis]);
            is_inside &= batch->spans[axis].count > 0;
        }
        memset(batch->sums, 0, sizeof batch->sums);
        add_pixels(batch, batch->first_axis, 0, 1);
        for (int i = 0; i < batch->count; i++) {
            double value = is_inside ? batch->sums[i] : outside;
            if (is_whole) {
                value = rounds ? rint(value) : (float)value;
            }
            tensor_set(output, batch->output_starts[i] + pixel * batch->pixel_step, value);
        }
    }
}

static bool resize_forward(const graph_node *node) {
    const resize_mapping mapping = resize_mapping_of(node);
    const int rank = mapping.input.rank;
    picture_batch batch = {&mapping, &node->inputs[0]->tensor, .end_axis = rank};
    while (batch.end_axis > 0 && resize_keeps_axis(&mapping, batch.end_axis - 1)) {
        batch.end_axis--;
    }
    while (batch.first_axis < batch.end_axis && resize_keeps_axis(&mapping, batch.first_axis)) {
        batch.first_axis++;
    }
    const int64_t step = shape_product(&mapping.input, batch.end_axis, rank);
    const int64_t input_size = shape_product(&mapping.input, batch.first_axis, rank);
    const int64_t output_size = shape_product(&mapping.output, batch.first_axis, rank);
    const int64_t count = shape_product(&mapping.input, 0, batch.first_axis) * step;
    batch.pixel_step = step;
    for (int64_t i = 0; i < count; i++) {
        batch.input_starts[batch.count] = i / step * input_size + i % step;
        batch.output_starts[batch.count++] = i / step * output_size + i % step;
        if (batch.count == PICTURE_BATCH || i + 1 == count) {
            resize_pictures(&batch, op_output(node), node_float(node, "extrapolation_value", 0));
            batch.count = 0;
        }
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
