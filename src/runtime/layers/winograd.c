/* Convolution by Winograd's method. A task transforms a block of tiles, multiplies each of their
 * points by that point's weights, and transforms each panel of results back while it is still in
 * the cache. In integers it gives exactly the sums of the direct method. */
#include "runtime/layers/winograd.h"

#include "runtime/layers/narrow.h"
#include "runtime/layers/pairing.h"

#include <math.h>
#include <string.h>

/* A block's transformed input should stay in the second-level cache; but the fewer its tiles, the
 * more often the weights are read. */
#define BLOCK_INPUT_BYTES 131072
#define BLOCK_TILE_LIMIT 48
#define BLOCK_TILE_FLOOR 24

/* What lies between the two passes of a transform should stay in the first-level cache. */
#define RUN_BYTES 16384

/* Transformed weights are up to eighteen times the bytes. With few tiles to use them, they would
 * double the memory and the start-up time of a ResNet-50 for 2% of its speed. Only a model whose
 * inputs were narrowed has asked for speed at any price. */
#define LARGE_WEIGHT_BYTES 2000000
#define LARGE_WEIGHT_LEAST_TILES 50

/* With fewer channels in a group, the transforms cost more than they save. */
#define GROUP_LEAST_CHANNELS 16

/* A method's variant is any of these flags. */
enum {
    SMALL_TILES = 0,
    LARGE_TILES = 1,
    STRIDED = 2,
    IN_PAIRS = 4,
    IN_BFLOAT16 = 8,
};

static int stride_of_variant(int variant) {
    return (variant & STRIDED) != 0 ? 2 : 1;
}

/* The form for the layer's taps after folding, or else one with other taps. */
static winograd_kind kind_of_variant(const convolution *layer, int variant) {
    const int64_t taps = divide_up(layer->frame.x.kernel, stride_of_variant(variant));
    if ((variant & LARGE_TILES) == 0) {
        return taps == 2 ? WINOGRAD_2_2 : WINOGRAD_2_3;
    }
    return taps == 2 ? WINOGRAD_4_2 : taps == 3 ? WINOGRAD_4_3 : WINOGRAD_3_4;
}

static product_kind product_of_variant(const convolution *layer, int variant) {
    return (variant & IN_BFLOAT16) != 0 ? PRODUCT_BFLOAT16
           : layer->is_integer          ? PRODUCT_INT16
                                        : PRODUCT_FLOAT;
}

static void describe_points(winograd_job *job) {
    const plan *work = job->layer.work;
    const int side = job->form->side;
    for (int point = 0; point < side * side; point++) {
        const size_t phases = (size_t)winograd_phase_count(job, point / side);
        const size_t words = winograd_phase_words(job, point % side);
        const panel_set panels = job->paired != NULL
                                     ? pairing_panels(work, job->layer.filters, phases * words)
                                     : panel_set_of(&work->kernels->products[job->product],
                                                    job->layer.filters, phases, words);
        *(panel_set *)winograd_point_panels(job, point / side, point % side) = panels;
        job->point_starts[point + 1] = job->point_starts[point] + panels.column_bytes;
    }
}

static winograd_job describe_winograd(const convolution *layer, int variant) {
    const kernel_set *kernels = layer->work->kernels;
    winograd_job job = {.layer = *layer,
                        .kind = kind_of_variant(layer, variant),
                        .stride = stride_of_variant(variant),
                        .product = product_of_variant(layer, variant),
                        .element_bytes = layer->is_integer ? sizeof(int16_t) : sizeof(float)};
    job.layer.channels /= layer->groups;
    job.layer.filters /= layer->groups;
    job.form = winograd_form_of(job.kind);
    job.point_count = (size_t)job.form->side * job.form->side;
    job.tile_columns = (size_t)divide_up(layer->frame.x.output, job.form->size);
    job.image_tiles = job.tile_columns * (size_t)divide_up(layer->frame.y.output, job.form->size);
    job.multiply = kernels->products[job.product].multiply;
    if ((variant & IN_PAIRS) != 0) {
        job.paired = &kernels->paired[job.product];
        job.multiply = job.paired->multiply;
    }
    job.phase_bytes =
        (size_t)round_up((int64_t)(job.stride * job.layer.channels * job.element_bytes),
                         (int64_t)kernels->lanes * WORD_BYTES);
    job.phase_offsets[1] = job.phase_bytes;
    describe_points(&job);
    return job;
}

static bool suits_layer(const convolution *layer, int variant) {
    const window *frame = &layer->frame;
    const winograd_form *form = winograd_form_of(kind_of_variant(layer, variant));
    const int stride = stride_of_variant(variant);
    if (((variant & IN_PAIRS) != 0 &&
         pairing_kernels(layer->work, product_of_variant(layer, variant)) == NULL) ||
        ((variant & IN_BFLOAT16) != 0 && !convolution_suits_bfloat16(layer))) {
        return false;
    }
    return frame->y.kernel == frame->x.kernel && divide_up(frame->x.kernel, stride) == form->taps &&
           frame->y.stride == stride && frame->x.stride == stride && frame->y.dilation == 1 &&
           frame->x.dilation == 1 &&
           (layer->groups == 1 || layer->channels / layer->groups >= GROUP_LEAST_CHANNELS) &&
           layer->weight_shifts == NULL && layer->largest_sum <= INT32_MAX >> form->gain_shift;
}

static double winograd_estimate(const convolution *layer, int variant) {
    if (layer->work->kernels->floats.winograd_input == NULL || !suits_layer(layer, variant)) {
        return INFINITY;
    }
    const winograd_job job = describe_winograd(layer, variant);
    const double weight_bytes = (double)winograd_weight_bytes(&job);
    if (convolution_product(layer) == PRODUCT_BYTES && !narrow_can_pair(layer, &(byte_shifts){0}) &&
        weight_bytes > LARGE_WEIGHT_BYTES &&
        layer->images * job.image_tiles < LARGE_WEIGHT_LEAST_TILES) {
        return INFINITY;
    }
    const panel_set *panels = &job.panels[0][0];
    const double tiles = (double)round_up((int64_t)(layer->images * job.image_tiles),
                                          job.paired != NULL ? QUAD_ROWS : 1);
    const double points = tiles * (double)job.point_count;
    const double words =
        (double)job.point_starts[job.point_count] / (double)(job.point_count * WORD_BYTES);
    const double input_vectors =
        (double)job.stride * (double)job.phase_bytes / (double)(panels->lanes * WORD_BYTES);

    /* Each vector of each point takes about this many cycles to transform, and to store as a sum.
     */
    const double transforming = points * (3.5 * input_vectors + 4 * (double)panels->vector_count);
    return (double)layer->groups *
           (transforming +
            (job.paired != NULL
                 ? pairing_cycles(layer->work, job.product, points, words, panels->vector_count,
                                  weight_bytes)
                 : product_cycles(points * words * (double)panels->vector_count, weight_bytes)));
}

/* Adjacent tiles of one row of tiles. */
typedef struct tile_run {
    size_t index; /* Of the first, in its block. */
    size_t count;
    size_t image;
    int y; /* Of its first output. */
    int x;
} tile_run;

/* Moves on to the block's next run, of at most `limit` tiles. A run starts as {0}. */
static bool next_run(const winograd_job *job, span block, size_t limit, tile_run *run) {
    run->index += run->count;
    const size_t tile = block.first + run->index;
    if (tile == block.end) {
        return false;
    }
    const size_t within = tile % job->image_tiles;
    const size_t column = within % job->tile_columns;
    run->count = MIN(MIN(block.end - tile, job->tile_columns - column), limit);
    run->image = tile / job->image_tiles;
    run->y = (int)(within / job->tile_columns) * job->form->size;
    run->x = (int)column * job->form->size;
    return true;
}

static const element_kernels *transforms_of(const convolution *layer) {
    return layer->is_integer ? &layer->work->kernels->bytes : &layer->work->kernels->floats;
}

static size_t vector_bytes_of(const winograd_job *job) {
    return job->panels[0][0].lanes * WORD_BYTES;
}

/* How many pixels of each row so many tiles read. */
static size_t pixels_of_tiles(const winograd_job *job, size_t count) {
    return (count * job->form->size + job->form->taps - 1) * job->stride;
}

/* B' down some columns of pixels, into the band. Rows that are NULL are padding. It may write a
 * vector past its last pixel. */
static void transform_columns(const winograd_job *job, const char *const *rows, span columns,
                              char *band) {
    const convolution *layer = &job->layer;
    const size_t count = columns.end - columns.first;
    if (count == 0) {
        return;
    }
    const size_t pixel_bytes = layer->channels * job->element_bytes;
    const bool is_dense =
        layer->input_pixel_bytes == layer->channels * convolution_input_bytes(layer);
    winograd_pass pass = {.kind = job->kind,
                          .output = band + columns.first * pixel_bytes,
                          .output_step = job->band_row_bytes,
                          .vector_count =
                              ((is_dense ? count : 1) * pixel_bytes - 1) / vector_bytes_of(job) + 1,
                          .count = is_dense ? 1 : count,
                          .input_stride = layer->input_pixel_bytes,
                          .output_stride = pixel_bytes};
    for (int i = 0; i < job->form->side; i++) {
        pass.inputs[i] = rows[i] != NULL ? rows[i] : job->padding;
    }
    transforms_of(layer)->winograd_input(&pass);
}

/* Fills the band, [row of points][pixel][channel], from one phase of the rows that a run reads. */
static void transform_down(const winograd_job *job, const tile_run *run, int phase, char *band) {
    static const char *const only_padding[WINOGRAD_SIDE_LIMIT] = {0};
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    const int64_t count = (int64_t)pixels_of_tiles(job, run->count);
    const int64_t left = window_tap(&frame->x, run->x, 0);
    const span inside = {(size_t)CLAMP(-left, 0, count),
                         (size_t)CLAMP(frame->x.input - left, 0, count)};
    const char *rows[WINOGRAD_SIDE_LIMIT] = {0};
    for (int i = 0; i < job->form->side && inside.first < inside.end; i++) {
        const int y = window_tap(&frame->y, run->y + i, phase);
        if (y >= 0 && y < frame->y.input) {
            const size_t pixel = (run->image * frame->y.input + y) * frame->x.input + MAX(left, 0);
            rows[i] = (char *)layer->input->data + pixel * layer->input_pixel_bytes +
                      job->group * layer->channels * convolution_input_bytes(layer);
        }
    }
    transform_columns(job, only_padding, (span){0, inside.first}, band);
    transform_columns(job, rows, inside, band);
    transform_columns(job, only_padding, (span){inside.end, (size_t)count}, band);
}

/* B' along the band's rows, which gives one row phase of the run's tiles. */
static void transform_across(const winograd_job *job, const tile_run *run, int phase,
                             const char *band, char *points) {
    const int side = job->form->side;
    const size_t folded_bytes = job->stride * job->layer.channels * job->element_bytes;
    winograd_pass pass = {.kind = job->kind,
                          .is_second = true,
                          .output = points + (run->index * job->stride + phase) * job->phase_bytes,
                          .output_step = job->input_point_bytes,
                          .vector_count = job->phase_bytes / vector_bytes_of(job),
                          .count = run->count,
                          .input_stride = job->form->size * folded_bytes,
                          .output_stride = job->stride * job->phase_bytes};
    for (int y = 0; y < side && phase < winograd_phase_count(job, y); y++) {
        for (int x = 0; x < side; x++) {
            pass.inputs[x] = band + y * job->band_row_bytes + x * folded_bytes;
        }
        transforms_of(&job->layer)->winograd_input(&pass);
        pass.output += side * job->input_point_bytes;
    }
}

/* Products that take their rows in another form get them in the place of the point before. */
static bool repacks(const winograd_job *job) {
    return job->paired != NULL || job->product == PRODUCT_BFLOAT16;
}

static void repack_point(const winograd_job *job, int y, int x, size_t tile_count, char *place) {
    const char *input = place + job->input_point_bytes;
    if (job->paired == NULL) {
        job->layer.work->kernels->products[job->product].convert(
            input, tile_count * job->phase_bytes / sizeof(float), place);
        return;
    }
    job->paired->pack_rows(&(row_packing){.input = input,
                                          .row_offsets = job->tile_offsets,
                                          .row_count = tile_count,
                                          .segment_offsets = job->phase_offsets,
                                          .segment_count = (size_t)winograd_phase_count(job, y),
                                          .segment_bytes = winograd_phase_count(job, x) *
                                                           job->layer.channels * job->element_bytes,
                                          .word_scales = job->word_scales[y * job->form->side + x],
                                          .output = place});
}

/* Multiplies one row of points by a panel, and applies A' along it. That gives a row of the halves,
 * which lie as [row of points][tile][column of outputs][filter]. */
static void multiply_point_row(const winograd_job *job, size_t index, bool is_first_panel, int y,
                               size_t tile_count, char *scratch) {
    const int side = job->form->side;
    const panel columns = panel_of(&job->panels[0][0], index);
    const size_t row_bytes = columns.columns * WORD_BYTES;
    const char *weights_end = job->weights + winograd_weight_bytes(job);
    winograd_pass pass = {.kind = job->kind,
                          .output = scratch + job->halves_at + y * job->half_row_bytes,
                          .output_step = row_bytes,
                          .vector_count = (size_t)columns.vector_count,
                          .count = tile_count,
                          .input_stride = row_bytes,
                          .output_stride = job->form->size * row_bytes};
    product next = {.row_offsets = job->tile_offsets,
                    .row_count = tile_count,
                    .segment_offsets = job->phase_offsets,
                    .vector_count = columns.vector_count};
    for (int x = 0; x < side; x++) {
        const size_t point = (size_t)y * side + x;
        const panel_set *panels = winograd_point_panels(job, y, x);
        char *input = scratch + job->inputs_at + point * job->input_point_bytes;
        if (is_first_panel && repacks(job)) {
            repack_point(job, y, x, tile_count, input);
        }
        next.input = input;
        next.segment_count = panels->segment_count;
        next.word_count = panels->word_count - (job->paired != NULL ? PANEL_HEADER_WORDS : 0);
        next.has_paired_tail = panel_has_paired_tail(panels, &columns);
        next.weights = winograd_point_weights(job, &columns, point);
        next.sums = scratch + job->products_at + x * job->product_point_bytes;
        next.upcoming = winograd_point_weights(job, &columns, point + 1);
        next.upcoming_bytes = MIN(columns.columns * job->panels[0][0].column_bytes,
                                  (size_t)(weights_end - next.upcoming));
        job->multiply(&next);
        pass.inputs[x] = next.sums;
    }
    transforms_of(&job->layer)->winograd_output(&pass);
}

/* A run's outputs: some filters of `width` pixels in each of `height` rows. */
typedef struct output_patch {
    destination to;
    size_t width;
    int height;
} output_patch;

static output_patch patch_of(const winograd_job *job, const tile_run *run, span filters) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    const size_t pixel = (run->image * frame->y.output + run->y) * frame->x.output + run->x;
    return (output_patch){
        convolution_destination(
            layer, pixel, (char *)layer->output->data + pixel * layer->output_pixel_bytes,
            job->group * layer->filters + filters.first, filters.end - filters.first),
        MIN(run->count * job->form->size, (size_t)(frame->x.output - run->x)),
        MIN(job->form->size, frame->y.output - run->y)};
}

/* A' down a run's halves, which leaves the sums of its rows of outputs in their place. */
static void finish_run(const winograd_job *job, const panel *columns, const tile_run *run,
                       char *halves) {
    const convolution *layer = &job->layer;
    output_patch patch = patch_of(
        job, run, (span){columns->first_filter, columns->first_filter + columns->filter_count});
    winograd_pass pass = {.kind = job->kind,
                          .is_second = true,
                          .output =
                              halves + run->index * job->form->size * columns->columns * WORD_BYTES,
                          .output_step = job->half_row_bytes,
                          .vector_count = patch.width * columns->vector_count,
                          .count = 1};
    for (int y = 0; y < job->form->side; y++) {
        pass.inputs[y] = pass.output + y * job->half_row_bytes;
    }
    transforms_of(layer)->winograd_output(&pass);
    for (int y = 0; y < patch.height; y++) {
        const destination to = destination_at(&patch.to, (size_t)y * layer->frame.x.output, 0);
        layer->work->kernels->finish(&to, pass.inputs[y], NULL, patch.width);
    }
}

static void activate_run(const winograd_job *job, const tile_run *run, span filters) {
    const output_patch patch = patch_of(job, run, filters);
    for (int y = 0; y < patch.height; y++) {
        const destination to = destination_at(&patch.to, (size_t)y * job->layer.frame.x.output, 0);
        convolution_activate(&job->layer, &to, patch.width);
    }
}

/* Paired products get whole quads of tiles. */
static size_t tile_unit(const winograd_job *job) {
    return job->paired != NULL ? QUAD_ROWS : 1;
}

static void winograd_task(void *state, size_t task, int worker) {
    const winograd_job *job = state;
    const size_t group_tasks = job->grid.row_blocks * job->grid.panel_blocks;
    job += task / group_tasks;
    task %= group_tasks;
    const convolution *layer = &job->layer;
    const panel_set *panels = &job->panels[0][0];
    const span block = span_in_units(layer->images * job->image_tiles, tile_unit(job),
                                     job->grid.row_blocks, task / job->grid.panel_blocks);
    const span indices =
        span_of(panels->count, job->grid.panel_blocks, task % job->grid.panel_blocks);
    char *scratch = plan_scratch(layer->work, worker);
    char *points = scratch + job->inputs_at + (repacks(job) ? job->input_point_bytes : 0);
    for (tile_run run = {0}; next_run(job, block, job->input_run, &run);) {
        for (int phase = 0; phase < job->stride; phase++) {
            transform_down(job, &run, phase, scratch + job->band_at);
            transform_across(job, &run, phase, scratch + job->band_at, points);
        }
    }

    span filters = {.first = panel_of(panels, indices.first).first_filter};
    for (size_t index = indices.first; index < indices.end; index++) {
        const panel columns = panel_of(panels, index);
        for (int y = 0; y < job->form->side; y++) {
            multiply_point_row(job, index, index == indices.first, y, block.end - block.first,
                               scratch);
        }
        for (tile_run run = {0}; next_run(job, block, job->output_run, &run);) {
            finish_run(job, &columns, &run, scratch + job->halves_at);
        }
        filters.end = columns.first_filter + columns.filter_count;
    }
    if (layer->table != NULL || layer->activation.kind != ACTIVATION_NONE) {
        for (tile_run run = {0}; next_run(job, block, SIZE_MAX, &run);) {
            activate_run(job, &run, filters);
        }
    }
}

/* An odd number of cache lines, so that the elements of a pass fall into different cache sets. */
static size_t odd_lines(size_t bytes) {
    return ((size_t)divide_up((int64_t)bytes, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT;
}

/* Sets the grid, and returns the most tiles in a block. */
static size_t cut_into_tasks(const plan *work, winograd_job *job) {
    const size_t tiles = job->layer.images * job->image_tiles;
    const size_t fitting = BLOCK_INPUT_BYTES / (job->point_count * job->stride * job->phase_bytes);
    const size_t blocks =
        (size_t)divide_up((int64_t)tiles, CLAMP(fitting, BLOCK_TILE_FLOOR, BLOCK_TILE_LIMIT));
    const bool splits_weights = job->layer.filters > 4 * tiles &&
                                panel_set_share_out(&job->panels[0][0], (size_t)work->thread_count);
    job->panels[0][1].count = job->panels[1][0].count = job->panels[1][1].count =
        job->panels[0][0].count;
    job->grid = task_grid_of(work, job->layer.groups, tiles, blocks, job->panels[0][0].count,
                             splits_weights);
    return (size_t)round_up(divide_up((int64_t)tiles, (int64_t)job->grid.row_blocks),
                            (int64_t)tile_unit(job));
}

static void lay_out_tiles(plan *work, winograd_job *job, size_t block_tiles) {
    const winograd_form *form = job->form;
    const size_t tile_bytes = job->stride * job->phase_bytes;
    const size_t pixel_bytes = job->layer.channels * job->element_bytes;
    const size_t row_bytes = job->panels[0][0].widest * WORD_BYTES;
    const size_t run_bytes = RUN_BYTES / (form->side * form->size);
    job->input_run = CLAMP(run_bytes / (job->stride * pixel_bytes), 2, BLOCK_TILE_LIMIT);
    job->output_run = MAX(run_bytes / row_bytes, 4);
    job->band_row_bytes =
        odd_lines(pixels_of_tiles(job, job->input_run) * pixel_bytes + KERNEL_SLACK_BYTES);
    job->input_point_bytes = odd_lines(
        job->paired == NULL
            ? block_tiles * tile_bytes
            : block_tiles / QUAD_ROWS * quad_bytes(tile_bytes / WORD_BYTES) + QUAD_SLACK_BYTES);
    job->product_point_bytes = odd_lines(block_tiles * row_bytes);
    job->half_row_bytes = odd_lines(block_tiles * form->size * row_bytes);

    size_t total = 0;
    job->band_at = scratch_piece(&total, form->side * job->band_row_bytes);
    job->inputs_at =
        scratch_piece(&total, (job->point_count + repacks(job)) * job->input_point_bytes);
    job->products_at = scratch_piece(&total, form->side * job->product_point_bytes);
    job->halves_at = scratch_piece(&total, form->side * job->half_row_bytes);
    plan_reserve_scratch(work, total);
}

static void winograd_prepare(plan *work, const convolution *layer, int variant,
                             operation_info *info) {
    winograd_job job = describe_winograd(layer, variant);
    const size_t block_tiles = cut_into_tasks(work, &job);
    lay_out_tiles(work, &job, block_tiles);
    const size_t padding_bytes =
        pixels_of_tiles(&job, job.input_run) * layer->input_pixel_bytes + KERNEL_SLACK_BYTES;
    winograd_job *jobs = arena_allocate(&work->memory, layer->groups, sizeof job);
    job.padding = arena_allocate(&work->memory, padding_bytes, 1);
    job.tile_offsets = arena_allocate(&work->memory, block_tiles, sizeof(size_t));
    if (jobs == NULL || job.padding == NULL || job.tile_offsets == NULL) {
        return;
    }
    memset(job.padding, layer->zero_point, padding_bytes);
    for (size_t tile = 0; tile < block_tiles; tile++) {
        job.tile_offsets[tile] =
            tile * job.stride * job.phase_bytes / (job.product == PRODUCT_BFLOAT16 ? 2 : 1);
    }
    const size_t group_weights =
        job.layer.filters * job.layer.channels * layer->frame.y.kernel * layer->frame.x.kernel;
    for (; job.group < layer->groups; job.group++) {
        job.layer.weights = (const char *)layer->weights +
                            job.group * group_weights * convolution_input_bytes(layer);
        job.weights = arena_allocate(&work->memory, winograd_weight_bytes(&job), 1);
        if (job.weights == NULL) {
            return;
        }
        winograd_pack_weights(work, &job);
        jobs[job.group] = job;
    }

    info->product = job.product;
    plan_add_tasks(work, *info, winograd_task,
                   layer->groups * job.grid.row_blocks * job.grid.panel_blocks, jobs,
                   layer->groups * sizeof job);
}

#define WINOGRAD_METHOD(method_name, kind)                                                         \
    {                                                                                              \
        .name = (method_name), .estimate = winograd_estimate, .prepare = winograd_prepare,         \
        .variant = (kind), .reads = LAYOUT_CHANNELS_LAST, .writes = LAYOUT_CHANNELS_LAST,          \
        .takes_slices = true                                                                       \
    }

const convolution_method winograd2_method = WINOGRAD_METHOD("winograd2", SMALL_TILES);
const convolution_method winograd4_method = WINOGRAD_METHOD("winograd4", LARGE_TILES);
const convolution_method winograd_strided_method =
    WINOGRAD_METHOD("winograd_strided", STRIDED | SMALL_TILES);
const convolution_method winograd_folded_method =
    WINOGRAD_METHOD("winograd_folded", STRIDED | LARGE_TILES);
const convolution_method winograd2_paired_method =
    WINOGRAD_METHOD("winograd2_paired", SMALL_TILES | IN_PAIRS);
const convolution_method winograd4_paired_method =
    WINOGRAD_METHOD("winograd4_paired", LARGE_TILES | IN_PAIRS);
const convolution_method winograd_strided_paired_method =
    WINOGRAD_METHOD("winograd_strided_paired", STRIDED | SMALL_TILES | IN_PAIRS);
const convolution_method winograd_folded_paired_method =
    WINOGRAD_METHOD("winograd_folded_paired", STRIDED | LARGE_TILES | IN_PAIRS);

/* Larger tiles would multiply the error of bf16 by ten. */
const convolution_method winograd2_bfloat16_method =
    WINOGRAD_METHOD("winograd2_bfloat16", SMALL_TILES | IN_BFLOAT16);
