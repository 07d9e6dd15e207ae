/* Depthwise convolution. Floats are read where they lie. Bytes are first spread, one vector of
 * channels at a time, so that a word holds adjacent pixels and one product takes several taps.
 * With a dilation d, every d-th output of a row belongs to an undilated convolution of its own. */
#include "runtime/layers/convolution.h"

#include <math.h>

/* A row of more taps than the widest kernel takes is cut into segments of CUT_TAPS, which start at
 * whole words of any kind. */
#define TAP_LIMIT 7
#define CUT_TAPS 4

/* One vector of channels of a band's input stays in the first-level cache. */
#define BAND_BYTES 16384
#define BAND_LEAST_ROWS 4

typedef struct depthwise_job {
    convolution layer;
    product_kind kind;
    const product_kernels *kernels;
    depthwise_product form;
    size_t row_segments;
    size_t vector_weight_bytes;
    int band_rows;

    size_t origins_at; /* In the scratch, after the segments' inputs. */
    size_t rows_at;
    size_t spread_at;
} depthwise_job;

bool convolution_is_depthwise(const convolution *layer) {
    const window_axis *x = &layer->frame.x;
    return layer->groups > 1 && layer->groups == layer->channels &&
           layer->groups == layer->filters &&
           (x->stride == 1 || (x->stride == 2 && x->dilation == 1));
}

static double depthwise_estimate(const convolution *layer, int variant) {
    (void)variant;
    return convolution_is_depthwise(layer) ? 1 : INFINITY;
}

static size_t spread_word_count(const depthwise_job *job, size_t width) {
    int64_t last_start = (round_up((int64_t)width, DEPTHWISE_RUN) - 1) * job->form.stride +
                         (int64_t)(job->row_segments - 1) * CUT_TAPS;
    return (size_t)divide_up(last_start + job->form.taps, product_depth(job->kind));
}

static int band_extent(const depthwise_job *job, size_t height) {
    window_axis band = job->layer.frame.y;
    band.output = (int)height;
    return window_extent(&band);
}

/* Points the product's segments at the rows of a band, or at where they will be spread. */
static void list_segments(const depthwise_job *job, const spread_block *band, char *scratch,
                          depthwise_product *next) {
    const window_axis *y = &job->layer.frame.y;
    const char **inputs = (const char **)scratch;
    int *origins = (int *)(scratch + job->origins_at);
    size_t row_bytes = band->word_count * job->layer.work->kernels->lanes * WORD_BYTES;
    next->inputs = inputs;
    next->origins = origins;
    for (size_t row = 0; row < next->height; row++) {
        for (size_t index = row * y->stride, segment = 0; segment < next->segment_count;
             index += y->dilation) {
            for (size_t cut = 0; cut < job->row_segments; cut++, segment++) {
                int origin = (int)cut * CUT_TAPS;
                bool is_spread = job->layer.is_integer;
                *inputs++ =
                    is_spread ? (char *)band->output + index * row_bytes : band->rows[index];
                origins[segment] =
                    is_spread ? origin / product_depth(job->kind) : origin + band->first_pixel;
            }
        }
    }
}

/* The outputs first_x, first_x + dilation and so on, of some rows. `to` is at the first of those.
 */
static void convolve_band(const depthwise_job *job, const image_rows *image, span rows, int first_x,
                          destination to, char *scratch) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    int dilation = frame->x.dilation;
    int start = first_x - frame->x.pad_begin;
    int base = (start % dilation + dilation) % dilation;
    size_t pixel_bytes = layer->channels * convolution_input_bytes(layer);
    depthwise_product next = job->form;
    next.height = rows.end - rows.first;
    next.width = (size_t)divide_up(frame->x.output - first_x, dilation);
    next.word_bytes = pixel_bytes * dilation;
    next.word_limit = (int)divide_up(MAX(frame->x.input - base, 0), dilation);
    next.to = to;
    next.to.pixel_bytes *= dilation;

    const char **sources = (const char **)(scratch + job->rows_at);
    spread_block band = {.rows = sources,
                         .row_count = (size_t)band_extent(job, next.height),
                         .pixel_bytes = next.word_bytes,
                         .first_pixel = (start - base) / dilation,
                         .pixel_limit = next.word_limit,
                         .padding = layer->zero_point,
                         .word_count = spread_word_count(job, next.width),
                         .output = scratch + job->spread_at};
    for (size_t i = 0; i < band.row_count; i++) {
        int y = window_tap(&frame->y, (int)rows.first, 0) + (int)i;
        bool is_inside = y >= 0 && y < frame->y.input && next.word_limit > 0;
        sources[i] = is_inside ? image_row(image, y) + base * pixel_bytes : NULL;
    }
    list_segments(job, &band, scratch, &next);
    if (!layer->is_integer) {
        job->kernels->depthwise(&next);
        return;
    }
    size_t lanes = (size_t)layer->work->kernels->lanes;
    for (; band.channel < layer->channels; band.channel += lanes) {
        size_t offset = band.channel * convolution_output_bytes(layer);
        next.to.first_channel = band.channel;
        next.to.channel_count = MIN(layer->channels - band.channel, lanes);
        next.to.output = to.output + offset;
        next.to.residual = to.residual == NULL ? NULL : to.residual + offset;
        job->kernels->spread(&band);
        job->kernels->depthwise(&next);
        next.weights = (const char *)next.weights + job->vector_weight_bytes;
    }
}

static void depthwise_rows(const void *state, const strip *rows, int worker) {
    const depthwise_job *job = state;
    const convolution *layer = &job->layer;
    const window_axis *x = &layer->frame.x;
    size_t count = (size_t)(rows->end - rows->first);
    size_t band_count = (size_t)divide_up((int64_t)count, job->band_rows);
    size_t pixel_bytes = layer->filters * convolution_output_bytes(layer);
    for (size_t index = 0; index < band_count; index++) {
        span band = span_of(count, band_count, index);
        char *output = rows->output + band.first * job->form.output_row_bytes;
        band = (span){rows->first + band.first, rows->first + band.end};
        size_t pixel = (rows->image * layer->frame.y.output + band.first) * x->output;
        for (int first_x = 0; first_x < MIN(x->dilation, x->output); first_x++) {
            convolve_band(job, &rows->input, band, first_x,
                          convolution_destination(layer, pixel + first_x,
                                                  output + first_x * pixel_bytes, 0,
                                                  layer->filters),
                          plan_scratch(layer->work, worker));
        }
        convolution_activate(layer,
                             &(destination){.output = output, .channel_count = layer->filters},
                             (band.end - band.first) * x->output);
    }
}

static void put_weight(const depthwise_job *job, size_t channel, size_t source, char *word,
                       int element) {
    const convolution *layer = &job->layer;
    if (job->kind == PRODUCT_FLOAT) {
        *(float *)word = ((const float *)layer->weights)[source];
    } else if (job->kind == PRODUCT_BYTES) {
        ((int8_t *)word)[element] = ((const int8_t *)layer->weights)[source];
    } else {
        int shift = layer->weight_shifts == NULL ? 0 : layer->weight_shifts[channel];
        ((int16_t *)word)[element] = (int16_t)(((const int8_t *)layer->weights)[source] + shift);
    }
}

static void pack_taps(plan *work, depthwise_job *job) {
    const window *frame = &job->layer.frame;
    size_t lanes = (size_t)work->kernels->lanes;
    int depth = product_depth(job->kind);
    size_t place_words = (size_t)depthwise_words(job->kind, job->form.taps);
    job->vector_weight_bytes = job->form.segment_count * depth * place_words * lanes * WORD_BYTES;
    char *weights = arena_allocate(&work->memory, (job->layer.channels + lanes - 1) / lanes,
                                   job->vector_weight_bytes);
    job->form.weights = weights;
    int segment_taps = job->row_segments == 1 ? frame->x.kernel : CUT_TAPS;
    size_t source = 0;
    for (size_t channel = 0; channel < job->layer.channels && weights != NULL; channel++) {
        char *lane =
            weights + channel / lanes * job->vector_weight_bytes + channel % lanes * WORD_BYTES;
        for (int i = 0; i < frame->y.kernel * frame->x.kernel; i++, source++) {
            int x = i % frame->x.kernel;
            size_t segment = i / frame->x.kernel * job->row_segments + x / segment_taps;
            for (int place = 0; place < depth; place++) {
                int position = place + x % segment_taps;
                size_t word = (segment * depth + place) * place_words + position / depth;
                put_weight(job, channel, source, lane + word * lanes * WORD_BYTES,
                           position % depth);
            }
        }
    }
}

static void reserve_scratch(plan *work, depthwise_job *job) {
    const window *frame = &job->layer.frame;
    size_t row_bytes =
        spread_word_count(job, (size_t)divide_up(frame->x.output, frame->x.dilation)) *
        work->kernels->lanes * WORD_BYTES;
    int fitting = (int)(BAND_BYTES / (row_bytes * frame->y.stride));
    job->band_rows = MIN(MAX(fitting, BAND_LEAST_ROWS * frame->y.dilation), frame->y.output);
    size_t extent = (size_t)band_extent(job, (size_t)job->band_rows);
    size_t total = 0;
    scratch_piece(&total, job->band_rows * job->form.segment_count * sizeof(char *));
    job->origins_at = scratch_piece(&total, job->form.segment_count * sizeof(int));
    job->rows_at = scratch_piece(&total, extent * sizeof(char *));
    job->spread_at = scratch_piece(&total, job->layer.is_integer ? extent * row_bytes : 0);
    plan_reserve_scratch(work, total);
}

static void depthwise_prepare(plan *work, const convolution *layer, int variant,
                              operation_info *info) {
    (void)variant;
    const window *frame = &layer->frame;
    bool is_cut = frame->x.kernel > TAP_LIMIT;
    row_rule rows = convolution_rows(layer);
    depthwise_job job = {.layer = *layer,
                         .kind = convolution_product(layer),
                         .form = {.taps = is_cut ? CUT_TAPS + 1 : MAX(frame->x.kernel | 1, 3),
                                  .stride = frame->x.stride,
                                  .output_row_bytes = rows.output_row_bytes},
                         .row_segments = is_cut ? (size_t)divide_up(frame->x.kernel, CUT_TAPS) : 1};
    job.kernels = &work->kernels->products[job.kind];
    job.form.segment_count = frame->y.kernel * job.row_segments;
    pack_taps(work, &job);
    reserve_scratch(work, &job);
    rows.run = depthwise_rows;
    rows.weight_bytes = layer->channels * job.vector_weight_bytes / work->kernels->lanes;
    info->product = job.kind;
    plan_add_rows(work, *info, rows, &job, sizeof job);
}

const convolution_method depthwise_method = {"depthwise",          depthwise_estimate,
                                             depthwise_prepare,    0,
                                             LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
