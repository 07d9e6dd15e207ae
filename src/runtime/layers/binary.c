/* Binary convolutions in both forms. The rows that a block of outputs reads are staged with their
 * padding; a panel of filters then goes over some of its pixels at a time, and when all panels
 * have, the tallies become codes or floats. */
#include "ops/levels.h"
#include "runtime/layers/convolution.h"

#include <math.h>
#include <string.h>

/* Whole tiles on every instruction set. */
#define TALLIED_PIXELS 48

/* Rows that two blocks read are staged twice, so a block has about this many pixels. */
#define STAGED_BLOCK_PIXELS 768

/* Offsets into the staged input are 32 bits. */
#define STAGED_PIXEL_LIMIT (1 << 19)

typedef struct binary_job {
    convolution layer;
    binary_form_kernels kernels;
    size_t vector_filters;
    size_t tally_stride;
    size_t input_pixel_bytes;
    size_t output_pixel_bytes;

    int block_rows;
    size_t staged_pixel_bytes;
    size_t staged_row_bytes;
    size_t tallies_at; /* In the scratch, after the staged rows. */
    uint32_t *pixel_offsets;
    uint32_t *step_offsets;
    size_t step_count;

    char *weights;   /* [panel][step][filter] */
    int16_t *bounds; /* NULL for an output of floats. */
    tally_scaling scaling;
} binary_job;

bool binary_takes_shape(const graph_node *conv) {
    const shape *dims = &conv->inputs[1]->tensor.shape;
    const window frame = window_of(conv);
    return node_int(conv, "group", 1) == 1 && shape_product(dims, 1, 4) <= BINARY_DEPTH_LIMIT &&
           (int64_t)window_extent(&frame.x) * ((frame.y.kernel - 1) * frame.y.dilation + 1) <=
               STAGED_PIXEL_LIMIT &&
           frame.y.stride <= frame.y.kernel + 1;
}

static int staged_row_count(const binary_job *job, int output_rows) {
    window_axis axis = job->layer.frame.y;
    axis.output = output_rows;
    return window_extent(&axis);
}

static void stage_rows(const binary_job *job, const strip *rows, char *staged) {
    const window *frame = &job->layer.frame;
    const int width = window_extent(&frame->x);
    const int first = MIN(frame->x.pad_begin, width);
    const int count = MIN(frame->x.input, width - first);
    const size_t pixel_bytes = job->staged_pixel_bytes;
    for (int i = 0; i < staged_row_count(job, rows->end - rows->first); i++) {
        const int y = window_tap(&frame->y, rows->first, 0) + i;
        char *row = staged + (size_t)i * job->staged_row_bytes;
        if (y < 0 || y >= frame->y.input) {
            memset(row, 0, job->staged_row_bytes);
            continue;
        }
        memset(row, 0, first * pixel_bytes);
        job->kernels.stage((uint8_t *)image_row(&rows->input, y), (size_t)count,
                           job->input_pixel_bytes, row + first * pixel_bytes);
        memset(row + (first + count) * pixel_bytes, 0, (width - first - count) * pixel_bytes);
    }
}

/* `pixel` is the first one's number in the whole batch. */
static void finish_tallies(const binary_job *job, const int16_t *tallies, size_t count,
                           size_t pixel, char *output) {
    const convolution *layer = &job->layer;
    const kernel_set *kernels = layer->work->kernels;
    const block_size size = {count, layer->filters, job->tally_stride};
    if (job->bounds != NULL) {
        kernels->threshold_tallies(tallies, size, job->bounds, (uint8_t *)output);
        return;
    }
    const destination to = convolution_destination(layer, pixel, output, 0, layer->filters);
    kernels->scale_tallies(tallies, size, &job->scaling, (const float *)to.residual,
                           (float *)output);
    convolution_activate(layer, &to, count);
}

static void binary_block(const binary_job *job, const strip *rows, char *scratch) {
    const window *frame = &job->layer.frame;
    const size_t pixel_count = (size_t)(rows->end - rows->first) * frame->x.output;
    const size_t first_pixel = (rows->image * frame->y.output + rows->first) * frame->x.output;
    const size_t panel_filters = BINARY_PANEL_VECTORS * job->vector_filters;
    const size_t panel_bytes =
        job->step_count * BINARY_PANEL_VECTORS * job->layer.work->kernels->lanes * WORD_BYTES;
    int16_t *tallies = (int16_t *)(scratch + job->tallies_at);
    stage_rows(job, rows, scratch);
    for (size_t pixel = 0; pixel < pixel_count; pixel += TALLIED_PIXELS) {
        binary_product part = {.input = scratch,
                               .pixel_offsets = job->pixel_offsets + pixel,
                               .pixel_count = MIN(pixel_count - pixel, TALLIED_PIXELS),
                               .step_offsets = job->step_offsets,
                               .step_count = job->step_count,
                               .weights = job->weights,
                               .tally_stride = job->tally_stride};
        for (size_t filter = 0; filter < job->layer.filters; filter += panel_filters) {
            part.vector_count = job->layer.filters - filter > job->vector_filters ? 2 : 1;
            part.tallies = tallies + filter;
            job->kernels.multiply(&part);
            part.weights += panel_bytes;
        }
        finish_tallies(job, tallies, part.pixel_count, first_pixel + pixel,
                       rows->output + pixel * job->output_pixel_bytes);
    }
}

static void binary_rows(const void *state, const strip *rows, int worker) {
    const binary_job *job = state;
    for (strip block = *rows; block.first < rows->end; block.first = block.end) {
        block.end = MIN(block.first + job->block_rows, rows->end);
        block.output = rows->output + (size_t)(block.first - rows->first) *
                                          job->layer.frame.x.output * job->output_pixel_bytes;
        binary_block(job, &block, plan_scratch(job->layer.work, worker));
    }
}

static size_t steps_in_pixel(const convolution *layer, binary_form form) {
    return (size_t)divide_up((int64_t)layer->channels, (int64_t)binary_step_channels(form));
}

static size_t vector_filters_of(const convolution *layer, binary_form form) {
    return (size_t)layer->work->kernels->lanes * WORD_BYTES / binary_weight_bytes(form);
}

static double binary_estimate(const convolution *layer, int variant) {
    const binary_form form = (binary_form)variant;
    const binary_form_kernels *kernels = &layer->work->kernels->binary_forms[form];
    if (kernels->multiply == NULL || (kernels->needs & ~layer->work->features) != 0) {
        return INFINITY;
    }
    const window *frame = &layer->frame;
    const int64_t vectors =
        divide_up((int64_t)layer->filters, (int64_t)vector_filters_of(layer, form));

    /* Instructions for a step: with one vector, loading the table counts too. */
    const double work = form == BINARY_POPCOUNT ? 6 : vectors == 1 ? 3 : 2.3;
    return work / 3 * (double)(vectors * steps_in_pixel(layer, form)) * frame->y.kernel *
           frame->x.kernel * (double)layer->images * frame->y.output * frame->x.output;
}

static void lay_out_staging(plan *work, binary_form form, binary_job *job) {
    const window *frame = &job->layer.frame;
    const size_t pixel_steps = steps_in_pixel(&job->layer, form);
    job->staged_pixel_bytes = pixel_steps * binary_staged_bytes(form);
    job->staged_row_bytes = window_extent(&frame->x) * job->staged_pixel_bytes;
    job->block_rows = CLAMP(STAGED_BLOCK_PIXELS / window_extent(&frame->x), 1, frame->y.output);
    job->step_count = pixel_steps * frame->y.kernel * frame->x.kernel;
    scratch_piece(&job->tallies_at, staged_row_count(job, job->block_rows) * job->staged_row_bytes);
    plan_reserve_scratch(work,
                         job->tallies_at + TALLIED_PIXELS * job->tally_stride * sizeof(int16_t));

    const size_t pixel_count = (size_t)job->block_rows * frame->x.output;
    job->pixel_offsets = arena_allocate(&work->memory, pixel_count, sizeof(uint32_t));
    job->step_offsets = arena_allocate(&work->memory, job->step_count, sizeof(uint32_t));
    for (size_t i = 0; i < pixel_count && !work->memory.failed; i++) {
        job->pixel_offsets[i] =
            (uint32_t)(i / frame->x.output * frame->y.stride * job->staged_row_bytes +
                       i % frame->x.output * frame->x.stride * job->staged_pixel_bytes);
    }
    for (size_t i = 0; i < job->step_count && !work->memory.failed; i++) {
        const size_t tap = i / pixel_steps;
        job->step_offsets[i] =
            (uint32_t)(tap / frame->x.kernel * frame->y.dilation * job->staged_row_bytes +
                       tap % frame->x.kernel * frame->x.dilation * job->staged_pixel_bytes +
                       i % pixel_steps * binary_staged_bytes(form));
    }
}

/* With the signed sum s of its codes, a filter gives s * factor + bias. */
typedef struct binary_filter {
    double factor;
    double bias;
} binary_filter;

static binary_filter binary_filter_of(const convolution *layer, size_t filter) {
    const graph_node *conv = layer->match->inner.core;
    const tensor *magnitudes = op_input(conv->inputs[1]->producer, 1);
    return (binary_filter){
        tensor_get(magnitudes, (int64_t)filter) * layer->match->inputs[LINEAR_INPUT].scale,
        op_input(conv, 2) == NULL ? 0 : tensor_get(op_input(conv, 2), (int64_t)filter)};
}

/* A filter with a negative factor has its weights negated, so that its output rises with its tally.
 * Returns by how much that exceeds the signed sum. */
static int32_t pack_signs(const binary_job *job, binary_form form, size_t filter, char *target,
                          size_t step_bytes) {
    const convolution *layer = &job->layer;
    const size_t taps = (size_t)layer->frame.y.kernel * layer->frame.x.kernel;
    const int8_t *weights = (const int8_t *)layer->weights + filter * layer->channels * taps;
    const bool is_negated = binary_filter_of(layer, filter).factor < 0;
    const size_t tap_bytes = steps_in_pixel(layer, form) * step_bytes;
    int32_t excess = 0;
    for (size_t channel = 0; channel < layer->channels; channel++) {
        const size_t bit = binary_weight_bit(form, channel % binary_step_channels(form));
        char *first = target + channel / binary_step_channels(form) * step_bytes + bit / 8;
        for (size_t tap = 0; tap < taps; tap++) {
            const int is_negative = (*weights++ < 0) != is_negated;
            *(uint8_t *)(first + tap * tap_bytes) |= is_negative << bit % 8;
            excess += CODE_LIMIT * is_negative;
        }
    }
    return excess;
}

static void pack_binary_weights(const binary_job *job, binary_form form, int32_t *excesses) {
    const size_t count = job->vector_filters;
    const size_t total = (size_t)round_up((int64_t)job->layer.filters, (int64_t)count);
    const size_t panel_filters = BINARY_PANEL_VECTORS * count;
    for (size_t place = 0; place < total; place++) {
        const size_t start = place / panel_filters * panel_filters;
        const size_t filter = place / count * count + binary_filter_at(form, place % count, count);
        const size_t bytes = binary_weight_bytes(form);
        if (filter < job->layer.filters) {
            excesses[filter] = pack_signs(
                job, form, filter, job->weights + (start * job->step_count + place - start) * bytes,
                MIN(total - start, panel_filters) * bytes);
        }
    }
}

/* The largest tally that gives less than this code. With a factor of 0, all or none do. */
static int16_t tally_bound(binary_filter own, const level_scale *levels, int32_t excess, int code) {
    const double missing = (code - 0.5) / levels->factor - own.bias;
    const double least_sum = own.factor != 0 ? ceil(missing / fabs(own.factor))
                             : missing <= 0  ? -INFINITY
                                             : INFINITY;
    return (int16_t)fmax(fmin(least_sum + excess - 1, INT16_MAX), -1);
}

static void set_bounds(plan *work, const int32_t *excesses, binary_job *job) {
    const level_scale levels = level_scale_of(job->layer.match->last);
    job->bounds = arena_allocate(&work->memory, CODE_LIMIT * job->tally_stride, sizeof(int16_t));
    for (size_t i = 0; i < CODE_LIMIT * job->tally_stride && job->bounds != NULL; i++) {
        const size_t filter = i % job->tally_stride;
        const int code = (int)(i / job->tally_stride) + 1;
        job->bounds[i] = INT16_MAX;
        if (filter < job->layer.filters && code <= levels.steps) {
            job->bounds[i] =
                tally_bound(binary_filter_of(&job->layer, filter), &levels, excesses[filter], code);
        }
    }
}

static void set_scaling(plan *work, const int32_t *excesses, binary_job *job) {
    const convolution *layer = &job->layer;
    float *factors = arena_allocate(&work->memory, job->tally_stride, sizeof *factors);
    float *biases = arena_allocate(&work->memory, job->tally_stride, sizeof *biases);
    for (size_t i = 0; i < layer->filters && factors != NULL && biases != NULL; i++) {
        factors[i] = (float)fabs(binary_filter_of(layer, i).factor);
        biases[i] = (float)binary_filter_of(layer, i).bias;
    }
    job->scaling =
        (tally_scaling){excesses, factors, biases, layer->rule.output.low, layer->rule.output.high};
}

static void binary_prepare(plan *work, const convolution *layer, int variant,
                           operation_info *info) {
    const binary_form form = (binary_form)variant;
    const bool gives_codes = layer->match->last->op == &op_levels;
    binary_job job = {.layer = *layer,
                      .kernels = work->kernels->binary_forms[form],
                      .vector_filters = vector_filters_of(layer, form),
                      .tally_stride = (size_t)round_up((int64_t)layer->filters,
                                                       (int64_t)work->kernels->lanes * WORD_BYTES),
                      .input_pixel_bytes = packed_bytes(layer->channels),
                      .output_pixel_bytes = gives_codes ? packed_bytes(layer->filters)
                                                        : layer->filters * sizeof(float)};
    lay_out_staging(work, form, &job);
    row_rule rows = convolution_rows(layer);
    rows.run = binary_rows;
    rows.input_row_bytes = layer->frame.x.input * job.input_pixel_bytes;
    rows.output_row_bytes = layer->frame.x.output * job.output_pixel_bytes;
    rows.weight_bytes = job.step_count * job.tally_stride * binary_weight_bytes(form);

    int32_t *excesses = arena_allocate(&work->memory, job.tally_stride, sizeof *excesses);
    job.weights = arena_allocate(&work->memory, rows.weight_bytes, 1);
    if (work->memory.failed) {
        return;
    }
    pack_binary_weights(&job, form, excesses);
    (gives_codes ? set_bounds : set_scaling)(work, excesses, &job);
    plan_add_rows(work, *info, rows, &job, sizeof job);
}

const convolution_method lookup_method = {.name = "lookup",
                                          .estimate = binary_estimate,
                                          .prepare = binary_prepare,
                                          .variant = BINARY_LOOKUP,
                                          .reads = LAYOUT_PACKED,
                                          .writes = LAYOUT_CHANNELS_LAST};
const convolution_method popcount_method = {.name = "popcount",
                                            .estimate = binary_estimate,
                                            .prepare = binary_prepare,
                                            .variant = BINARY_POPCOUNT,
                                            .reads = LAYOUT_PACKED,
                                            .writes = LAYOUT_CHANNELS_LAST};
