/* 3 x 3 depthwise convolution of bytes, where the kernels have a shorter way for it. */
#include "runtime/layers/convolution.h"

#include <math.h>
#include <string.h>

#define BAND_ROWS 16

typedef struct square_job {
    convolution layer;
    depthwise_square form;
    char *padding_row;
} square_job;

static double square_estimate(const convolution *layer, int variant) {
    (void)variant;
    const window *frame = &layer->frame;
    bool fits = layer->work->kernels->depthwise_square != NULL && convolution_is_depthwise(layer) &&
                convolution_product(layer) == PRODUCT_BYTES && frame->y.kernel == 3 &&
                frame->x.kernel == 3 && frame->x.dilation == 1 && frame->x.stride <= 2 &&
                layer->filters == layer->channels && layer->zero_points == NULL &&
                layer->rule.writes_bytes && layer->rule.is_bounded && !layer->has_residual;
    return fits ? 0 : INFINITY;
}

static void square_rows(const void *state, const strip *rows, int worker) {
    (void)worker;
    const square_job *job = state;
    const window_axis *y = &job->layer.frame.y;
    const char *inputs[3 * BAND_ROWS];
    depthwise_square next = job->form;
    next.inputs = inputs;
    for (int first = rows->first; first < rows->end; first += BAND_ROWS) {
        next.height = (size_t)MIN(rows->end - first, BAND_ROWS);
        for (int i = 0; i < 3 * (int)next.height; i++) {
            int row = window_tap(y, first + i / 3, i % 3);
            inputs[i] =
                row >= 0 && row < y->input ? image_row(&rows->input, row) : job->padding_row;
        }
        char *output =
            rows->output + (first - rows->first) * next.width * job->layer.output_pixel_bytes;
        next.to = convolution_destination(&job->layer, 0, output, 0, job->layer.filters);
        job->layer.work->kernels->depthwise_square(&next);
        convolution_activate(&job->layer, &next.to, next.height * next.width);
    }
}

static void square_prepare(plan *work, const convolution *layer, int variant,
                           operation_info *info) {
    (void)variant;
    const window_axis *x = &layer->frame.x;
    row_rule rows = convolution_rows(layer);
    rows.run = square_rows;
    rows.weight_bytes = 9 * layer->channels;
    int8_t *weights = arena_allocate(&work->memory, rows.weight_bytes + KERNEL_SLACK_BYTES, 1);
    square_job job = {
        .layer = *layer,
        .form = {.input_pixel_bytes = layer->input_pixel_bytes,
                 .width = rows.width,
                 .stride = x->stride,
                 .first_pixel = -x->pad_begin,
                 .pixel_limit = x->input,
                 .padding = layer->zero_point,
                 .weights = weights},
        .padding_row = arena_allocate(&work->memory, rows.input_row_bytes + KERNEL_SLACK_BYTES, 1)};
    if (weights == NULL || job.padding_row == NULL) {
        return;
    }
    memset(job.padding_row, layer->zero_point, rows.input_row_bytes);
    for (size_t i = 0; i < rows.weight_bytes; i++) {
        weights[i % 9 * layer->channels + i / 9] = ((const int8_t *)layer->weights)[i];
    }
    info->product = PRODUCT_BYTES;
    plan_add_rows(work, *info, rows, &job, sizeof job);
}

const convolution_method depthwise_square_method = {.name = "depthwise3x3",
                                                    .estimate = square_estimate,
                                                    .prepare = square_prepare,
                                                    .reads = LAYOUT_CHANNELS_LAST,
                                                    .writes = LAYOUT_CHANNELS_LAST,
                                                    .takes_slices = true};
