/* Direct convolution. With channels last, the taps of a kernel row are adjacent in memory, so a
 * filter is a few long segments and the product reads the image where it lies. Only padding, or a
 * change of type, makes a task first copy the rows that it needs. */
#include "runtime/layers/direct.h"

#include "runtime/layers/narrow.h"
#include "runtime/layers/pairing.h"

#include <math.h>
#include <string.h>

/* A task's input stays in the second-level cache while the weights stream past it. */
#define TASK_INPUT_BYTES 131072
#define TASK_PIXEL_LIMIT 1024
#define TASK_LEAST_PIXELS 96
#define LARGE_OUTPUT_BYTES 350000

/* Paired products pack about this much of the windows at a time, but no fewer than those. */
#define PACKED_BYTES 196608
#define PACKED_LEAST_PIXELS 64

/* A pixel of a slice is copied in pieces of this size, which overshoot it. */
#define PIXEL_COPY_BYTES 32

enum {
    PLAIN,
    ROUNDED_TO_BFLOAT16,
    PAIRED,
    NARROW
};

static bool has_padding(const window_axis *axis) {
    return axis->pad_begin > 0 || window_extent(axis) > axis->input;
}

static bool is_pointwise(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 &&
           axis->output == axis->input;
}

static direct_job describe_direct(const convolution *layer, int variant) {
    const window *frame = &layer->frame;
    const kernel_set *kernels = layer->work->kernels;
    direct_job job = {.layer = *layer, .kind = convolution_product(layer)};
    job.kind = variant == ROUNDED_TO_BFLOAT16 ? PRODUCT_BFLOAT16 : job.kind;
    const product_kernels *row = &kernels->products[job.kind];
    if (variant == NARROW) {
        job.kind = PRODUCT_BYTES;
        job.multiply = kernels->multiply_narrow;
    } else if (variant == PAIRED) {
        job.paired = &kernels->paired[job.kind];
        job.multiply = job.paired->multiply;
    } else {
        job.multiply = row->multiply;
        job.convert = row->convert;
    }
    job.element_bytes =
        job.convert != NULL ? direct_weight_element_bytes(&job) : convolution_input_bytes(layer);

    /* In a slice, the taps of a kernel row are not adjacent. */
    const bool is_slice =
        layer->input_pixel_bytes != layer->channels * convolution_input_bytes(layer);
    job.copies_input = job.convert != NULL || has_padding(&frame->y) || has_padding(&frame->x) ||
                       (is_slice && frame->x.kernel > 1);
    job.pixel_bytes =
        job.copies_input ? layer->channels * job.element_bytes : layer->input_pixel_bytes;
    job.row_bytes =
        job.pixel_bytes * (job.copies_input ? window_extent(&frame->x) : frame->x.input);

    job.segment_taps = layer->groups == 1 && frame->x.dilation == 1 ? frame->x.kernel : 1;
    job.packing.segment_count = (size_t)frame->y.kernel * frame->x.kernel / job.segment_taps;
    job.packing.segment_bytes =
        job.segment_taps * (layer->channels / layer->groups) * direct_weight_element_bytes(&job);
    job.packing.widens = job.kind == PRODUCT_INT16;
    job.segment_words = (job.packing.segment_bytes + WORD_BYTES - 1) / WORD_BYTES;
    job.panels = variant == PAIRED ? pairing_panels(layer->work, layer->filters,
                                                    job.packing.segment_count * job.segment_words)
                                   : panel_set_of(row, layer->filters / layer->groups,
                                                  job.packing.segment_count, job.segment_words);
    return job;
}

static bool suits_pairs(const convolution *layer) {
    const product_kind kind = convolution_product(layer);
    return layer->groups == 1 && pairing_kernels(layer->work, kind) != NULL &&
           (kind != PRODUCT_BYTES || narrow_can_pair(layer, &(byte_shifts){0}));
}

static double direct_estimate(const convolution *layer, int variant) {
    const size_t least_run = variant == NARROW && layer->work->kernels->multiply_narrow != NULL
                                 ? narrow_least_run(layer)
                                 : 0;
    if (convolution_is_depthwise(layer) ||
        (variant == ROUNDED_TO_BFLOAT16 && !convolution_suits_bfloat16(layer)) ||
        (variant == PAIRED && !suits_pairs(layer)) || (variant == NARROW && least_run == 0)) {
        return INFINITY;
    }
    const direct_job job = describe_direct(layer, variant);
    if (variant == NARROW && window_extent(&layer->frame.y) * job.row_bytes > UINT32_MAX) {
        return INFINITY;
    }
    const double pixels = (double)layer->images * layer->frame.y.output * layer->frame.x.output;
    const double weight_bytes = (double)(layer->groups * job.panels.bytes);
    if (variant == PAIRED) {
        return pairing_cycles(layer->work, job.kind, (double)round_up((int64_t)pixels, QUAD_ROWS),
                              (double)job.panels.word_count, job.panels.vector_count, weight_bytes);
    }

    /* Ending a run of narrow products costs about a word. Most are six times the shortest possible.
     */
    const double words_per_word = variant == NARROW ? 1 + 0.2 / (double)least_run : 1;
    return product_cycles(words_per_word * pixels * weight_bytes /
                              (double)(job.panels.lanes * WORD_BYTES),
                          weight_bytes);
}

static void fill_padding(const direct_job *job, char *target, size_t count) {
    if (job->kind != PRODUCT_INT16 || job->convert == NULL) {
        memset(target, job->layer.zero_point, count * job->element_bytes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        ((int16_t *)target)[i] = job->layer.zero_point;
    }
}

/* May write up to PIXEL_COPY_BYTES past the last pixel. */
static void copy_pixels(const direct_job *job, const char *source, size_t count, char *target) {
    const convolution *layer = &job->layer;
    const size_t step = layer->input_pixel_bytes;
    const size_t bytes = job->pixel_bytes;
    if (step == layer->channels * convolution_input_bytes(layer)) {
        if (job->convert != NULL) {
            job->convert(source, count * layer->channels, target);
        } else {
            memcpy(target, source, count * bytes);
        }
        return;
    }
    for (; count > 0; count--, source += step, target += bytes) {
        if (job->convert != NULL) {
            job->convert(source, layer->channels, target);
            continue;
        }
        for (size_t done = 0; done < bytes; done += PIXEL_COPY_BYTES) {
            memcpy(target + done, source + done, PIXEL_COPY_BYTES);
        }
    }
}

/* Copies the padded rows that output rows first_y .. last_y read. */
static void copy_rows(const direct_job *job, const image_rows *image, int first_y, int last_y,
                      char *target) {
    const convolution *layer = &job->layer;
    const window_axis *y = &layer->frame.y;
    const window_axis *x = &layer->frame.x;
    size_t width = (size_t)window_extent(x) * layer->channels;
    size_t before = MIN((size_t)x->pad_begin * layer->channels, width);
    size_t inside = MIN((size_t)x->input * layer->channels, width - before);
    int step = y->kernel == 1 ? y->stride : 1;

    for (int row = window_tap(y, first_y, 0); row <= window_tap(y, last_y, y->kernel - 1);
         row += step, target += step * job->row_bytes) {
        if (row < 0 || row >= y->input) {
            fill_padding(job, target, width);
            continue;
        }
        char *middle = target + before * job->element_bytes;
        copy_pixels(job, image_row(image, row), inside / layer->channels, middle);
        if (inside < width) {
            fill_padding(job, target, before);
            fill_padding(job, middle + inside * job->element_bytes, width - before - inside);
        }
    }
}

/* Sets where the product finds the windows of these pixels. Unless the rows are copied, they must
 * be adjacent. */
static void gather_input(const direct_job *job, const image_rows *image, span pixels, char *scratch,
                         product *out) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t width = (size_t)frame->x.output;
    int first_y = (int)(pixels.first / width);
    out->row_count = pixels.end - pixels.first;
    out->input = scratch + job->copy_at;
    if (job->pixel_offsets != NULL) {
        const char *source =
            image_row(image, first_y) + pixels.first % width * layer->input_pixel_bytes;
        if (job->copies_input) {
            copy_pixels(job, source, out->row_count, scratch + job->copy_at);
        } else {
            out->input = source;
        }
        out->row_offsets = job->pixel_offsets;
        return;
    }

    size_t *offsets = (size_t *)(scratch + job->offsets_at);
    size_t pixel_step = frame->x.stride * job->pixel_bytes;
    size_t row_offset = 0;
    for (size_t i = 0, x = pixels.first % width; i < out->row_count; i++) {
        offsets[i] = row_offset + x * pixel_step;
        if (++x == width) {
            x = 0;
            row_offset += frame->y.stride * job->row_bytes;
        }
    }
    out->row_offsets = offsets;
    if (job->copies_input) {
        copy_rows(job, image, first_y, (int)((pixels.end - 1) / width), scratch + job->copy_at);
    } else {
        out->input = image_row(image, first_y * frame->y.stride);
    }
}

/* Multiplies the windows of `next` by some panels. The first is that of pixel number first_pixel of
 * the batch, which goes to `output`. */
static void multiply_panels(const direct_job *job, product next, span indices, size_t first_pixel,
                            char *output) {
    const convolution *layer = &job->layer;
    const char *input = next.input;
    const char *weights_end = job->weights + layer->groups * job->panels.bytes;
    destination all = {0};
    for (size_t index = indices.first; index < indices.end; index++) {
        size_t group = index / job->panels.count;
        panel columns = panel_of(&job->panels, index % job->panels.count);
        size_t panel_bytes = columns.columns * job->panels.column_bytes;
        next.input = input + group * (layer->channels / layer->groups) * job->element_bytes;
        next.weights = direct_panel_weights(job, group, &columns);
        next.vector_count = columns.vector_count;
        next.has_paired_tail = columns.has_paired_tail;
        if (job->pieces != NULL) {
            next.pieces = job->pieces[index].items;
            next.piece_count = job->pieces[index].count;
        }
        next.to = convolution_destination(layer, first_pixel, output,
                                          group * job->panels.filters + columns.first_filter,
                                          columns.filter_count);
        next.upcoming = (const char *)next.weights + panel_bytes;
        next.upcoming_bytes = MIN(panel_bytes, (size_t)(weights_end - next.upcoming));
        job->multiply(&next);
        all.output = index == indices.first ? next.to.output : all.output;
        all.channel_count += columns.filter_count;
    }
    convolution_activate(layer, &all, next.row_count);
}

/* Piece `index` of `count` near-equal pieces of some pixels. Paired products get whole quads. */
static span pixel_span(const direct_job *job, size_t pixel_count, size_t count, size_t index) {
    return span_in_units(pixel_count, job->paired != NULL ? QUAD_ROWS : 1, count, index);
}

/* Some panels of at most task_pixels pixels of one image. The first of those goes to `output`. */
static void convolve(const direct_job *job, size_t image_index, const image_rows *image,
                     span pixels, span indices, char *output, int worker) {
    const convolution *layer = &job->layer;
    char *scratch = plan_scratch(layer->work, worker);
    const size_t first_pixel =
        image_index * layer->frame.y.output * layer->frame.x.output + pixels.first;
    product next = {.segment_offsets = job->segment_offsets,
                    .segment_count = job->packing.segment_count,
                    .word_count = job->segment_words,
                    .fetches_destination =
                        job->is_large && (layer->residual != NULL || layer->output->bytes > 0)};
    gather_input(job, image, pixels, scratch, &next);
    if (job->paired == NULL) {
        multiply_panels(job, next, indices, first_pixel, output);
        return;
    }

    row_packing packing = job->packing;
    packing.input = next.input;
    packing.segment_offsets = job->segment_offsets;
    packing.output = scratch + job->packed_at;
    const size_t block_count = (next.row_count + job->packed_pixels - 1) / job->packed_pixels;
    for (size_t block = 0; block < block_count; block++) {
        const span rows = pixel_span(job, next.row_count, block_count, block);
        packing.row_offsets = next.row_offsets + rows.first;
        packing.row_count = rows.end - rows.first;
        job->paired->pack_rows(&packing);
        const product quads = {.input = packing.output,
                               .row_count = packing.row_count,
                               .word_count = next.segment_count * next.word_count,
                               .fetches_destination = next.fetches_destination};
        multiply_panels(job, quads, indices, first_pixel + rows.first,
                        output + rows.first * layer->output_pixel_bytes);
    }
}

static void direct_task(void *state, size_t task, int worker) {
    const direct_job *job = state;
    const convolution *layer = &job->layer;
    row_rule rule = convolution_rows(layer);
    size_t block = task / job->grid.panel_blocks;
    size_t image = block / job->grid.row_blocks;
    span pixels =
        pixel_span(job, job->image_pixels, job->grid.row_blocks, block % job->grid.row_blocks);
    span indices = span_of(layer->groups * job->panels.count, job->grid.panel_blocks,
                           task % job->grid.panel_blocks);
    image_rows input = {(char *)layer->input->data + image * rule.y.input * rule.input_row_bytes,
                        rule.input_row_bytes, INT32_MAX};
    size_t first = image * job->image_pixels + pixels.first;
    convolve(job, image, &input, pixels, indices,
             (char *)layer->output->data + first * layer->output_pixel_bytes, worker);
}

static void direct_rows(const void *state, const strip *rows, int worker) {
    const direct_job *job = state;
    const convolution *layer = &job->layer;
    size_t width = (size_t)layer->frame.x.output;
    size_t ring_pixels = (size_t)rows->input.ring_rows * width;
    char *output = rows->output;
    for (span pixels = {.end = rows->first * width}; pixels.end < rows->end * width;) {
        pixels.first = pixels.end;
        int64_t count = (int64_t)(rows->end * width - pixels.first);
        if (job->pixel_offsets != NULL) {
            count = MIN(count, (int64_t)(ring_pixels - pixels.first % ring_pixels));
        }
        pixels.end += (size_t)divide_up(count, divide_up(count, (int64_t)job->task_pixels));
        convolve(job, rows->image, &rows->input, pixels,
                 (span){0, layer->groups * job->panels.count}, output, worker);
        output += (pixels.end - pixels.first) * layer->output_pixel_bytes;
    }
}

/* Returns the number of tasks. */
static size_t lay_out_tasks(plan *work, direct_job *job) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    bool spans_images = is_pointwise(&frame->y) && is_pointwise(&frame->x);
    size_t images = spans_images ? 1 : layer->images;
    size_t pixels = job->image_pixels = layer->images / images * frame->y.output * frame->x.output;
    size_t input_bytes = layer->images / images * window_extent(&frame->y) *
                         window_extent(&frame->x) * layer->channels * job->element_bytes;
    size_t blocks = (size_t)MAX(divide_up((int64_t)input_bytes, TASK_INPUT_BYTES),
                                divide_up((int64_t)pixels, TASK_PIXEL_LIMIT));
    blocks = MIN(blocks, (size_t)divide_up((int64_t)pixels, TASK_LEAST_PIXELS));
    bool splits_weights =
        layer->groups * job->panels.bytes > input_bytes &&
        (layer->groups > 1 || panel_set_share_out(&job->panels, (size_t)work->thread_count));
    task_grid grid = task_grid_of(work, images, pixels, blocks, layer->groups * job->panels.count,
                                  splits_weights);
    job->grid = grid;
    job->task_pixels = (size_t)divide_up((int64_t)pixels, (int64_t)grid.row_blocks);
    job->task_pixels =
        (size_t)round_up((int64_t)job->task_pixels, job->paired != NULL ? QUAD_ROWS : 1);

    window_axis band = frame->y;
    band.output =
        (int)MIN(divide_up((int64_t)job->task_pixels, frame->x.output) + 1, frame->y.output);
    size_t copy_bytes = window_extent(&band) * job->row_bytes;
    if (spans_images) {
        copy_bytes = job->task_pixels * job->pixel_bytes;
        job->pixel_offsets = arena_allocate(&work->memory, job->task_pixels, sizeof(size_t));
        for (size_t i = 0; i < job->task_pixels && job->pixel_offsets != NULL; i++) {
            job->pixel_offsets[i] = i * job->pixel_bytes;
        }
    }
    size_t total = 0;
    job->offsets_at = scratch_piece(&total, job->task_pixels * sizeof(size_t));
    job->copy_at = scratch_piece(&total, job->copies_input ? copy_bytes : 0);
    if (job->paired != NULL) {
        const size_t bytes = quad_bytes(job->packing.segment_count * job->segment_words);
        job->packed_pixels =
            MIN(MAX(PACKED_BYTES / bytes * QUAD_ROWS, PACKED_LEAST_PIXELS), job->task_pixels);
        job->packed_at =
            scratch_piece(&total, job->packed_pixels / QUAD_ROWS * bytes + QUAD_SLACK_BYTES);
    }
    plan_reserve_scratch(work, total);
    return images * job->grid.row_blocks * job->grid.panel_blocks;
}

static void direct_prepare(plan *work, const convolution *layer, int variant,
                           operation_info *info) {
    const window *frame = &layer->frame;
    direct_job job = describe_direct(layer, variant);
    job.segment_offsets = arena_allocate(&work->memory, job.packing.segment_count, sizeof(size_t));
    for (size_t i = 0; job.segment_offsets != NULL && i < job.packing.segment_count; i++) {
        size_t first_tap = i * job.segment_taps;
        job.segment_offsets[i] = first_tap / frame->x.kernel * frame->y.dilation * job.row_bytes +
                                 first_tap % frame->x.kernel * frame->x.dilation * job.pixel_bytes;
    }
    job.is_large = layer->groups * job.panels.count > 1 && layer->output != NULL &&
                   layer->output->bytes > LARGE_OUTPUT_BYTES;
    size_t task_count = lay_out_tasks(work, &job);
    if (variant == NARROW) {
        job.pieces =
            arena_allocate(&work->memory, layer->groups * job.panels.count, sizeof *job.pieces);
    } else if (variant == PAIRED && job.kind == PRODUCT_BYTES) {
        narrow_can_pair(layer, &job.packing.shifts);
    }
    direct_pack_weights(work, &job);
    info->product = variant == NARROW ? PRODUCT_INT16 : job.kind;
    operation next = {.info = *info,
                      .task = direct_task,
                      .task_count = task_count,
                      .rows = convolution_rows(layer)};
    next.rows.run = direct_rows;
    next.rows.weight_bytes = layer->groups * job.panels.bytes;
    next.rows.needs_whole_input = !job.copies_input && job.pixel_offsets == NULL;
    plan_add(work, next, &job, sizeof job);
}

#define DIRECT_METHOD(method_name, kind)                                                           \
    {                                                                                              \
        .name = (method_name), .estimate = direct_estimate, .prepare = direct_prepare,             \
        .variant = (kind), .reads = LAYOUT_CHANNELS_LAST, .writes = LAYOUT_CHANNELS_LAST,          \
        .takes_slices = true                                                                       \
    }

const convolution_method direct_method = DIRECT_METHOD("direct", PLAIN);
const convolution_method bfloat16_method = DIRECT_METHOD("bfloat16", ROUNDED_TO_BFLOAT16);
const convolution_method paired_method = DIRECT_METHOD("paired", PAIRED);
const convolution_method narrow_method = DIRECT_METHOD("narrow", NARROW);
