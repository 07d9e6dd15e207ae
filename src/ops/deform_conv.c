/* DeformConv is a Conv whose taps are moved, and perhaps weighted, at each output pixel. With K
 * taps and G offset groups, its inputs are x, the weights, offsets [N, G K 2, OH, OW] with y before
 * x, the bias, and a mask [N, G K, OH, OW]. */
#include "ops/matrix.h"
#include "ops/op.h"
#include "ops/window.h"

#include <math.h>

/* How many of a pixel's samples are taken before the filters are applied to them. */
#define SAMPLE_BATCH 1024

enum {
    DEFORM_OFFSETS = 2,
    DEFORM_BIAS,
    DEFORM_MASK,
};

static pare_status deform_infer(const graph_node *node, pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    const int64_t offset_groups = node_int(node, "offset_group", 1);
    window frame;
    TRY(op_require_floats(node, error));
    TRY(window_read(node, input, weights, &frame, error));
    TRY(conv_check_groups(node, error));
    if (offset_groups < 1 || input->dims[1] % offset_groups != 0) {
        return error_set(error, PARE_BAD_FILE, "offset_group must divide its channels");
    }
    shape dims = SHAPE(input->dims[0], offset_groups * frame.y.kernel * frame.x.kernel,
                       frame.y.output, frame.x.output);
    TRY(op_require_input(node, DEFORM_MASK, PARE_FLOAT32, dims, error));
    dims.dims[1] *= 2;
    TRY(op_require_input(node, DEFORM_OFFSETS, PARE_FLOAT32, dims, error));
    dims.dims[1] = weights->dims[0];
    TRY(op_require_input(node, DEFORM_BIAS, PARE_FLOAT32, SHAPE(dims.dims[1]), error));
    return op_set_output(node, PARE_FLOAT32, dims);
}

/* Bilinear, with zeros around the image. */
static float sample_plane(const window *frame, const float *plane, float y, float x) {
    if (!(y > -1 && y < (float)frame->y.input && x > -1 && x < (float)frame->x.input)) {
        return 0;
    }
    const int top = y < 0 ? -1 : (int)y;
    const int left = x < 0 ? -1 : (int)x;
    float sum = 0;
    for (int row = MAX(top, 0); row < MIN(top + 2, frame->y.input); row++) {
        for (int column = MAX(left, 0); column < MIN(left + 2, frame->x.input); column++) {
            sum += plane[(int64_t)row * frame->x.input + column] * (1 - fabsf(y - (float)row)) *
                   (1 - fabsf(x - (float)column));
        }
    }
    return sum;
}

/* One output pixel of one image. */
typedef struct deformed_pixel {
    window frame;
    int y;
    int x;
    const float *image;
    const float *offsets; /* These two point at the pixel in their first plane. */
    const float *mask;
    int64_t group_channels; /* Of an offset group. */
} deformed_pixel;

/* Samples first .. first + count - 1, which are numbered by channel and then by tap. */
static void take_samples(const deformed_pixel *pixel, int64_t first, int count, float *samples) {
    const window *frame = &pixel->frame;
    const int64_t step = (int64_t)frame->y.output * frame->x.output;
    const int taps = frame->y.kernel * frame->x.kernel;
    for (int i = 0; i < count;) {
        const int64_t channel = (first + i) / taps;
        const float *plane = pixel->image + channel * frame->y.input * frame->x.input;
        const int64_t group_start = channel / pixel->group_channels * taps;
        for (int tap = (int)((first + i) % taps); tap < taps && i < count; tap++, i++) {
            const int64_t place = (group_start + tap) * step;
            const float y = (float)window_tap(&frame->y, pixel->y, tap / frame->x.kernel);
            const float x = (float)window_tap(&frame->x, pixel->x, tap % frame->x.kernel);
            samples[i] = sample_plane(frame, plane, y + pixel->offsets[2 * place],
                                      x + pixel->offsets[2 * place + step]) *
                         (pixel->mask == NULL ? 1 : pixel->mask[place]);
        }
    }
}

/* `results` points at the pixel in the first filter's plane. */
static void deform_pixel(const graph_node *node, const deformed_pixel *pixel, float *results) {
    const tensor *weights = &node->inputs[1]->tensor;
    const tensor *bias = op_input(node, DEFORM_BIAS);
    const int64_t step = shape_product(&op_output(node)->shape, 2, 4);
    const int64_t depth = shape_product(&weights->shape, 1, 4);
    const int64_t filter_count = weights->shape.dims[0];
    const int64_t group_filters = filter_count / conv_groups(node);
    for (int64_t m = 0; m < filter_count; m++) {
        results[m * step] = bias == NULL ? 0 : ((float *)bias->data)[m];
    }
    for (int64_t group = 0; group * group_filters < filter_count; group++) {
        for (int64_t done = 0; done < depth; done += SAMPLE_BATCH) {
            const int count = (int)MIN(depth - done, SAMPLE_BATCH);
            float samples[SAMPLE_BATCH];
            take_samples(pixel, group * depth + done, count, samples);
            for (int64_t m = group * group_filters; m < (group + 1) * group_filters; m++) {
                results[m * step] +=
                    floats_dot((float *)weights->data + m * depth + done, samples, count);
            }
        }
    }
}

/* Where a pixel lies in the first plane of one image. NULL for an input that is left out. */
static float *pixel_of_image(const tensor *images, int64_t image, int64_t pixel) {
    return images == NULL
               ? NULL
               : (float *)images->data + image * shape_product(&images->shape, 1, 4) + pixel;
}

static bool deform_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    deformed_pixel pixel = {.frame = window_of(node),
                            .group_channels =
                                input->shape.dims[1] / node_int(node, "offset_group", 1)};
    for (int64_t n = 0; n < input->shape.dims[0]; n++) {
        pixel.image = pixel_of_image(input, n, 0);
        for (int i = 0; i < pixel.frame.y.output * pixel.frame.x.output; i++) {
            pixel.y = i / pixel.frame.x.output;
            pixel.x = i % pixel.frame.x.output;
            pixel.offsets = pixel_of_image(&node->inputs[DEFORM_OFFSETS]->tensor, n, i);
            pixel.mask = pixel_of_image(op_input(node, DEFORM_MASK), n, i);
            deform_pixel(node, &pixel, pixel_of_image(op_output(node), n, i));
        }
    }
    return true;
}

const op_def op_deform_conv = {
    .name = "DeformConv",
    .input_count = {.min = 3, .max = 5},
    .infer = deform_infer,
    .forward = deform_forward,
    .count_macs = conv_macs,
};
