/* Direct convolution. With channels last, the taps of a kernel row are adjacent in memory, so a
 * filter is a few long segments and the product reads the image where it lies. Only padding, or
 * widening to int16, makes a task first copy the rows that it needs. */
#include "runtime/layers/convolution.h"

#include <string.h>

/* A task's input stays in the second-level cache while the weights stream past it. */
#define TASK_INPUT_BYTES 131072
#define TASK_PIXEL_LIMIT 1024

/* Pixels whose sums are finished together, from the first-level cache. */
#define GROUP_PIXELS 48

typedef struct direct_job {
    convolution layer;
    product_kind kind;
    size_t element_bytes; /* Of what the product reads. */
    bool copies_input;
    size_t row_bytes; /* Of the image, or of its padded copy. */

    size_t segment_count;
    size_t segment_taps;
    size_t word_count;
    size_t *segment_offsets;

    panel_set panels; /* Of one group. */
    size_t column_bytes;
    char *weights;

    task_grid grid;
    size_t offsets_at; /* In the scratch. */
    size_t pixels_at;
    size_t sums_at;
    size_t copy_at;
} direct_job;

static bool has_padding(const window_axis *axis) {
    return axis->pad_begin > 0 || window_extent(axis) > axis->input;
}

static direct_job describe(const convolution *layer) {
    const window *frame = &layer->frame;
    const kernel_set *kernels = layer->work->kernels;
    direct_job job = {.layer = *layer, .kind = PRODUCT_FLOAT, .element_bytes = sizeof(float)};
    if (layer->is_integer) {
        job.kind = kernels->multiply[PRODUCT_BYTES] != NULL ? PRODUCT_BYTES : PRODUCT_INT16;
        job.element_bytes = job.kind == PRODUCT_BYTES ? 1 : sizeof(int16_t);
    }
    job.copies_input =
        job.kind == PRODUCT_INT16 || has_padding(&frame->y) || has_padding(&frame->x);
    job.row_bytes = layer->channels * job.element_bytes *
                    (job.copies_input ? window_extent(&frame->x) : frame->x.input);
    job.segment_taps = layer->groups == 1 && frame->x.dilation == 1 ? frame->x.kernel : 1;
    job.segment_count = (size_t)frame->y.kernel * frame->x.kernel / job.segment_taps;
    size_t segment_bytes = job.segment_taps * (layer->channels / layer->groups) * job.element_bytes;
    job.word_count = (size_t)divide_up((int64_t)segment_bytes, WORD_BYTES);
    job.panels = panel_set_of(kernels, layer->filters / layer->groups);
    job.column_bytes = job.segment_count * job.word_count * WORD_BYTES;
    return job;
}

static size_t group_weight_bytes(const direct_job *job) {
    return job->panels.vector_count * job->panels.lanes * job->column_bytes;
}

static char *panel_weights(const direct_job *job, size_t group, const panel *columns) {
    return job->weights + group * group_weight_bytes(job) +
           columns->first_filter * job->column_bytes;
}

static double direct_estimate(const convolution *layer, int size) {
    (void)size;
    direct_job job = describe(layer);
    double pixels = (double)layer->images * layer->frame.y.output * layer->frame.x.output;
    double weight_bytes = (double)(layer->groups * group_weight_bytes(&job));
    return product_cycles(pixels * weight_bytes / (double)(job.panels.lanes * WORD_BYTES),
                          weight_bytes);
}

static void fill_padding(const direct_job *job, char *target, size_t count) {
    if (job->kind != PRODUCT_INT16) {
        memset(target, job->layer.zero_point, count * job->element_bytes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        ((int16_t *)target)[i] = job->layer.zero_point;
    }
}

/* Copies the padded rows that output rows first_y .. last_y read. */
static void copy_rows(const direct_job *job, const char *image, int first_y, int last_y,
                      char *target) {
    const convolution *layer = &job->layer;
    const window_axis *y = &layer->frame.y;
    const window_axis *x = &layer->frame.x;
    size_t width = (size_t)window_extent(x) * layer->channels;
    size_t before = MIN((size_t)x->pad_begin * layer->channels, width);
    size_t inside = MIN((size_t)x->input * layer->channels, width - before);
    size_t source_row_bytes = x->input * layer->channels * (layer->is_integer ? 1 : sizeof(float));
    int step = y->kernel == 1 ? y->stride : 1;

    for (int row = window_tap(y, first_y, 0); row <= window_tap(y, last_y, y->kernel - 1);
         row += step, target += step * job->row_bytes) {
        if (row < 0 || row >= y->input) {
            fill_padding(job, target, width);
            continue;
        }
        const char *source = image + row * source_row_bytes;
        char *middle = target + before * job->element_bytes;
        if (job->kind == PRODUCT_INT16) {
            layer->work->kernels->widen((const uint8_t *)source, inside, (int16_t *)middle);
        } else {
            memcpy(middle, source, inside * job->element_bytes);
        }
        if (inside < width) {
            fill_padding(job, target, before);
            fill_padding(job, middle + inside * job->element_bytes, width - before - inside);
        }
    }
}

/* Returns where the product's offsets count from, and lists them and the output pixels. */
static const char *gather_input(const direct_job *job, size_t image_index, span range,
                                char *scratch) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t width = (size_t)frame->x.output;
    size_t first_y = range.first / width;
    size_t *offsets = (size_t *)(scratch + job->offsets_at);
    uint32_t *pixels = (uint32_t *)(scratch + job->pixels_at);
    size_t pixel_step = frame->x.stride * layer->channels * job->element_bytes;
    size_t row_offset = 0;
    for (size_t i = 0, x = range.first % width; i < range.end - range.first; i++) {
        offsets[i] = row_offset + x * pixel_step;
        pixels[i] = (uint32_t)(image_index * frame->y.output * width + range.first + i);
        if (++x == width) {
            x = 0;
            row_offset += frame->y.stride * job->row_bytes;
        }
    }

    size_t image_bytes =
        layer->channels * frame->y.input * frame->x.input * (layer->is_integer ? 1 : sizeof(float));
    const char *image = (char *)layer->input->data + image_index * image_bytes;
    if (!job->copies_input) {
        return image + first_y * frame->y.stride * job->row_bytes;
    }
    copy_rows(job, image, (int)first_y, (int)((range.end - 1) / width), scratch + job->copy_at);
    return scratch + job->copy_at;
}

static void direct_task(void *state, size_t task, int worker) {
    const direct_job *job = state;
    const convolution *layer = &job->layer;
    size_t block = task / job->grid.panel_blocks;
    span range = span_of((size_t)layer->frame.y.output * layer->frame.x.output,
                         job->grid.row_blocks, block % job->grid.row_blocks);
    span indices = span_of(layer->groups * job->panels.count, job->grid.panel_blocks,
                           task % job->grid.panel_blocks);
    char *scratch = plan_scratch(layer->work, worker);
    const char *input = gather_input(job, block / job->grid.row_blocks, range, scratch);
    size_t count = range.end - range.first;
    size_t part_count = (size_t)divide_up((int64_t)count, GROUP_PIXELS);
    const char *weights_end = job->weights + layer->groups * group_weight_bytes(job);

    for (size_t index = indices.first; index < indices.end; index++) {
        size_t group = index / job->panels.count;
        panel columns = panel_of(&job->panels, index % job->panels.count);
        const char *weights = panel_weights(job, group, &columns);
        size_t panel_bytes = columns.columns * job->column_bytes;
        product next = {.input =
                            input + group * (layer->channels / layer->groups) * job->element_bytes,
                        .segment_offsets = job->segment_offsets,
                        .segment_count = job->segment_count,
                        .word_count = job->word_count,
                        .weights = weights,
                        .vector_count = columns.vector_count,
                        .sums = scratch + job->sums_at,
                        .upcoming = weights + panel_bytes};
        next.upcoming_bytes = MIN(panel_bytes, (size_t)(weights_end - next.upcoming)) / part_count;

        for (size_t part = 0; part < part_count; part++, next.upcoming += next.upcoming_bytes) {
            span rows = span_of(count, part_count, part);
            next.row_offsets = (size_t *)(scratch + job->offsets_at) + rows.first;
            next.row_count = rows.end - rows.first;
            layer->work->kernels->multiply[job->kind](&next);
            convolution_finish(layer, &columns, group * job->panels.filters + columns.first_filter,
                               next.sums, (uint32_t *)(scratch + job->pixels_at) + rows.first,
                               next.row_count);
        }
    }
}

/* Puts a filter in the order of its segments: channels last, each segment padded to whole words. */
static void arrange_filter(const direct_job *job, size_t filter, char *column) {
    const convolution *layer = &job->layer;
    size_t channels = layer->channels / layer->groups;
    size_t taps = job->segment_count * job->segment_taps;
    for (size_t tap = 0; tap < taps; tap++) {
        char *target = column + tap / job->segment_taps * job->word_count * WORD_BYTES +
                       tap % job->segment_taps * channels * job->element_bytes;
        size_t first = filter * channels * taps + tap;
        const float *floats = layer->weights;
        const int8_t *bytes = layer->weights;
        for (size_t c = 0; c < channels; c++) {
            if (job->kind == PRODUCT_FLOAT) {
                ((float *)target)[c] = floats[first + c * taps];
            } else if (job->kind == PRODUCT_INT16) {
                ((int16_t *)target)[c] = (int16_t)bytes[first + c * taps];
            } else {
                ((int8_t *)target)[c] = bytes[first + c * taps];
            }
        }
    }
}

static void pack_weights(plan *work, direct_job *job) {
    const convolution *layer = &job->layer;
    arena scratch = {0};
    size_t widest = job->panels.lanes * work->kernels->panel_vectors;
    char *filters = arena_allocate(&scratch, widest, job->column_bytes);
    job->weights = arena_allocate(&work->memory,
                                  layer->groups * group_weight_bytes(job) + KERNEL_SLACK_BYTES, 1);
    work->memory.failed |= scratch.failed;
    size_t words = job->column_bytes / WORD_BYTES;
    for (size_t index = 0; !work->memory.failed && index < layer->groups * job->panels.count;
         index++) {
        size_t group = index / job->panels.count;
        panel columns = panel_of(&job->panels, index % job->panels.count);
        for (size_t i = 0; i < columns.filter_count; i++) {
            arrange_filter(job, group * job->panels.filters + columns.first_filter + i,
                           filters + i * job->column_bytes);
        }
        work->kernels->floats.transpose(filters, words, columns.filter_count, words,
                                        panel_weights(job, group, &columns), columns.columns);
    }
    arena_release(&scratch);
}

static void lay_out_tasks(plan *work, direct_job *job) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t pixels = (size_t)frame->y.output * frame->x.output;
    size_t input_bytes = (size_t)window_extent(&frame->y) * job->row_bytes;
    size_t blocks = (size_t)MAX(divide_up((int64_t)input_bytes, TASK_INPUT_BYTES),
                                divide_up((int64_t)pixels, TASK_PIXEL_LIMIT));
    blocks = MIN(blocks, (size_t)divide_up((int64_t)pixels, 2 * GROUP_PIXELS));
    job->grid = task_grid_of(work, layer->images, pixels, blocks, layer->groups * job->panels.count,
                             layer->groups * group_weight_bytes(job) > input_bytes);

    size_t task_pixels = (size_t)divide_up((int64_t)pixels, (int64_t)job->grid.row_blocks);
    window_axis band = frame->y;
    band.output = (int)MIN(divide_up((int64_t)task_pixels, frame->x.output) + 1, frame->y.output);
    size_t total = 0;
    job->offsets_at = scratch_piece(&total, task_pixels * sizeof(size_t));
    job->pixels_at = scratch_piece(&total, task_pixels * sizeof(uint32_t));
    job->sums_at = scratch_piece(&total, GROUP_PIXELS * job->panels.lanes *
                                             work->kernels->panel_vectors * WORD_BYTES);
    job->copy_at =
        scratch_piece(&total, job->copies_input ? window_extent(&band) * job->row_bytes : 0);
    plan_reserve_scratch(work, total);
}

static void direct_prepare(plan *work, const convolution *layer, int size, operation *out) {
    (void)size;
    const window *frame = &layer->frame;
    direct_job job = describe(layer);
    job.segment_offsets = arena_allocate(&work->memory, job.segment_count, sizeof(size_t));
    for (size_t i = 0; job.segment_offsets != NULL && i < job.segment_count; i++) {
        size_t tap = i * job.segment_taps;
        job.segment_offsets[i] =
            tap / frame->x.kernel * frame->y.dilation * job.row_bytes +
            tap % frame->x.kernel * frame->x.dilation * layer->channels * job.element_bytes;
    }
    pack_weights(work, &job);
    lay_out_tasks(work, &job);
    out->task = direct_task;
    out->task_count = layer->images * job.grid.row_blocks * job.grid.panel_blocks;
    out->state = arena_copy(&work->memory, &job, 1, sizeof job);
}

const convolution_method direct_method = {"direct", direct_estimate, direct_prepare, 0};
