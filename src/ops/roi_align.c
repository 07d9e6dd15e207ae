/* RoiAlign cuts boxes [R, 4] out of the images of x [N, C, H, W] that a list [R] names, and pools
 * each into bins: [R, C, output_height, output_width]. A box is x1, y1, x2, y2. */
#include "ops/indices.h"
#include "ops/op.h"

#include <math.h>

/* Along one axis of a bin. Without it, a hostile box or setting could take any time. */
#define BIN_SAMPLE_LIMIT 1024

/* A box along one axis. */
typedef struct box_axis {
    float start;
    float bin_length;
    int bin_count;
    int sample_count; /* In each bin. */
    int64_t size;     /* Of the image. */
} box_axis;

/* A sample between two pixels of one axis. Outside the image, both weights are 0. */
typedef struct box_sample {
    int64_t pixels[2];
    float weights[2];
} box_sample;

static pare_status roi_align_infer(const graph_node *node, pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    const int64_t box_count = shape_count(&node->inputs[2]->tensor.shape);
    int choice;
    TRY(op_read_choice(node, "mode", NAMES("avg", "max"), &choice, error));
    TRY(op_read_choice(node, "coordinate_transformation_mode",
                       NAMES("half_pixel", "output_half_pixel"), &choice, error));
    if (input->rank != 4 || shape_product(input, 2, 4) == 0) {
        return error_set(error, PARE_BAD_FILE, "an input of shape %s has no image to pool",
                         shape_text(input).text);
    }
    if (node_int(node, "sampling_ratio", 0) > BIN_SAMPLE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the limit of sampling_ratio is %d",
                         BIN_SAMPLE_LIMIT);
    }
    TRY(op_require_input(node, 0, PARE_FLOAT32, *input, error));
    TRY(op_require_input(node, 1, PARE_FLOAT32, SHAPE(box_count, 4), error));
    TRY(indices_check_type(&node->inputs[2]->tensor, error));
    return op_set_output(node, PARE_FLOAT32,
                         SHAPE(box_count, input->dims[1], node_int(node, "output_height", 1),
                               node_int(node, "output_width", 1)));
}

/* `edges` points at x1 for axis 3, and at y1 for axis 2. False for a box past the limit. */
static bool box_axis_read(const graph_node *node, const float *edges, int axis, box_axis *out) {
    const bool is_centered = node_text(node, "coordinate_transformation_mode", "half")[0] == 'h';
    const float scale = node_float(node, "spatial_scale", 1);
    const float shift = is_centered ? 0.5F : 0;
    const float start = edges[0] * scale - shift;
    const float length = edges[2] * scale - shift - start;
    const int64_t bin_count = op_output(node)->shape.dims[axis];
    const float bin_length = (is_centered ? length : fmaxf(length, 1)) / (float)bin_count;
    const int64_t asked = node_int(node, "sampling_ratio", 0);
    const float sample_count = asked > 0 ? (float)asked : fmaxf(ceilf(bin_length), 0);
    *out = (box_axis){start, bin_length, (int)bin_count, (int)fminf(sample_count, BIN_SAMPLE_LIMIT),
                      node->inputs[0]->tensor.shape.dims[axis]};
    return sample_count <= BIN_SAMPLE_LIMIT;
}

static box_sample box_sample_at(const box_axis *axis, int bin, int index) {
    const float place = axis->start + (float)bin * axis->bin_length +
                        ((float)index + 0.5F) * axis->bin_length / (float)axis->sample_count;
    if (!(place >= -1 && place <= (float)axis->size)) {
        return (box_sample){{0}, {0}};
    }
    const int64_t last = axis->size - 1;
    const int64_t below = CLAMP((int64_t)place, 0, last);
    const float fraction = place > 0 && below < last ? place - (float)below : 0;
    return (box_sample){{below, MIN(below + 1, last)}, {1 - fraction, fraction}};
}

/* One bin of one box, in every channel. */
typedef struct box_bin {
    const float *image;
    int64_t width;
    int64_t plane_size;
    int64_t channel_count;
    float *results;
    int64_t result_step;
    bool takes_max;
} box_bin;

/* ONNX's maximum is over the four weighted pixels, not over their sum. */
static void bin_add_sample(const box_bin *bin, box_sample y, box_sample x, float share) {
    int64_t offsets[4];
    float weights[4];
    for (int i = 0; i < 4; i++) {
        offsets[i] = y.pixels[i / 2] * bin->width + x.pixels[i % 2];
        weights[i] = y.weights[i / 2] * x.weights[i % 2] * share;
    }
    for (int64_t channel = 0; channel < bin->channel_count; channel++) {
        const float *plane = bin->image + channel * bin->plane_size;
        float result = bin->results[channel * bin->result_step];
        for (int i = 0; i < 4; i++) {
            const float term = plane[offsets[i]] * weights[i];
            result = bin->takes_max ? MAX(result, term) : result + term;
        }
        bin->results[channel * bin->result_step] = result;
    }
}

static void pool_box(box_bin bin, const box_axis *y, const box_axis *x) {
    const int count = y->sample_count * x->sample_count;
    const float share = bin.takes_max ? 1 : 1 / (float)MAX(count, 1);
    for (int64_t i = 0; i < bin.channel_count * bin.result_step; i++) {
        bin.results[i] = bin.takes_max && count > 0 ? -INFINITY : 0;
    }
    for (int i = 0; i < y->bin_count * x->bin_count; i++, bin.results++) {
        for (int k = 0; k < count; k++) {
            bin_add_sample(&bin, box_sample_at(y, i / x->bin_count, k / x->sample_count),
                           box_sample_at(x, i % x->bin_count, k % x->sample_count), share);
        }
    }
}

static bool roi_align_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    const int64_t box_size = shape_product(&output->shape, 1, 4);
    for (int64_t i = 0; i < output->shape.dims[0] && box_size > 0; i++) {
        const float *box = (float *)node->inputs[1]->tensor.data + 4 * i;
        const int64_t image = indices_resolve(&node->inputs[2]->tensor, i, input->shape.dims[0]);
        box_axis y;
        box_axis x;
        if (image < 0 || !box_axis_read(node, box + 1, 2, &y) || !box_axis_read(node, box, 3, &x)) {
            return false;
        }
        const box_bin first = {.image = (float *)input->data +
                                        image * shape_product(&input->shape, 1, 4),
                               .width = x.size,
                               .plane_size = y.size * x.size,
                               .channel_count = input->shape.dims[1],
                               .results = (float *)output->data + i * box_size,
                               .result_step = shape_product(&output->shape, 2, 4),
                               .takes_max = node_text(node, "mode", "avg")[0] == 'm'};
        pool_box(first, &y, &x);
    }
    return true;
}

const op_def op_roi_align = {
    .name = "RoiAlign",
    .input_count = {.min = 3, .max = 3},
    .infer = roi_align_infer,
    .forward = roi_align_forward,
    .needs_float32 = true,
};
