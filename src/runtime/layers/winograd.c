/* 3x3 convolution of stride 1 by Winograd's method, with 2.25 or 4 times fewer multiplications.
 * A task transforms a block of tiles, multiplies each of their points by that point's weights, and
 * transforms each panel of results back while it is still in the cache. In integers it gives
 * exactly the sums of the direct method. */
#include "kernels/winograd_matrices.h"
#include "runtime/layers/convolution.h"

#include <math.h>
#include <string.h>

#define POINT_LIMIT (WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT)

/* A block's transformed input should stay in the second-level cache; but the fewer its tiles, the
 * more often the weights are read. */
#define BLOCK_INPUT_BYTES 131072
#define BLOCK_TILE_LIMIT 48
#define BLOCK_TILE_FLOOR 24

/* Transformed weights are up to eight times the bytes. With few tiles to use them, they would
 * double the memory and the start-up time of a ResNet-50 for 2% of its speed. */
#define LARGE_WEIGHT_BYTES 2000000
#define LARGE_WEIGHT_LEAST_TILES 50

/* Tiles whose sums are finished together. */
#define GROUP_TILES 4

typedef struct winograd_job {
    convolution layer;
    int size;
    size_t point_count;
    size_t tile_columns;
    size_t image_tiles;
    size_t word_count;
    size_t tile_bytes; /* One point of one transformed tile. */
    panel_set panels;
    char *weights; /* [panel][point][word][column] */
    char *padding; /* One pixel of it. */
    size_t *tile_offsets;

    task_grid grid;
    size_t input_point_bytes;
    size_t product_point_bytes;
    size_t inputs_at; /* In the scratch. */
    size_t products_at;
    size_t sums_at;
} winograd_job;

static winograd_job describe(const convolution *layer, int size) {
    const kernel_set *kernels = layer->work->kernels;
    winograd_job job = {.layer = *layer, .size = size, .point_count = (size + 2) * (size + 2)};
    job.tile_columns = (size_t)divide_up(layer->frame.x.output, size);
    job.image_tiles = job.tile_columns * (size_t)divide_up(layer->frame.y.output, size);
    job.word_count = layer->is_integer ? (layer->channels + 1) / 2 : layer->channels;
    job.tile_bytes = (size_t)round_up((int64_t)job.word_count, kernels->lanes) * WORD_BYTES;
    job.panels = panel_set_of(kernels, layer->filters);
    return job;
}

static size_t column_bytes(const winograd_job *job) {
    return job->point_count * job->word_count * WORD_BYTES;
}

static size_t weight_bytes(const winograd_job *job) {
    return job->panels.vector_count * job->panels.lanes * column_bytes(job);
}

static bool is_plain_three(const window_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1;
}

static double winograd_estimate(const convolution *layer, int size) {
    if (!is_plain_three(&layer->frame.y) || !is_plain_three(&layer->frame.x) ||
        layer->groups != 1 || layer->weight_shifts != NULL ||
        layer->largest_sum > INT32_MAX >> winograd_form_of(size)->gain_shift) {
        return INFINITY;
    }
    winograd_job job = describe(layer, size);
    if (convolution_product(layer) == PRODUCT_BYTES && weight_bytes(&job) > LARGE_WEIGHT_BYTES &&
        layer->images * job.image_tiles < LARGE_WEIGHT_LEAST_TILES) {
        return INFINITY;
    }
    double points = (double)(layer->images * job.image_tiles * job.point_count);
    double input_vectors = (double)job.tile_bytes / (double)(job.panels.lanes * WORD_BYTES);
    double output_vectors = (double)job.panels.vector_count;
    double point_cycles = size == 2 ? 3 : 4;
    return product_cycles(points * (double)job.word_count * output_vectors,
                          (double)weight_bytes(&job)) +
           points * (input_vectors + output_vectors) * point_cycles;
}

typedef struct tile_place {
    size_t image;
    int y; /* Of its first output. */
    int x;
} tile_place;

static tile_place place_of(const winograd_job *job, size_t tile) {
    size_t within = tile % job->image_tiles;
    return (tile_place){tile / job->image_tiles, (int)(within / job->tile_columns) * job->size,
                        (int)(within % job->tile_columns) * job->size};
}

static void step_to_next_tile(const winograd_job *job, tile_place *place) {
    place->x += job->size;
    if (place->x >= job->layer.frame.x.output) {
        place->x = 0;
        place->y += job->size;
    }
    if (place->y >= job->layer.frame.y.output) {
        place->y = 0;
        place->image++;
    }
}

static const element_kernels *transforms_of(const convolution *layer) {
    return element_kernels_for(layer->work, layer->is_integer ? PARE_UINT8 : PARE_FLOAT32);
}

static product_kind product_of(const convolution *layer) {
    return layer->is_integer ? PRODUCT_INT16 : PRODUCT_FLOAT;
}

static void transform_tiles(const winograd_job *job, span tiles, char *target) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t pixel_bytes = layer->channels * (layer->is_integer ? 1 : sizeof(float));
    size_t image_bytes = pixel_bytes * frame->y.input * frame->x.input;
    int side = job->size + 2;
    tile_place place = place_of(job, tiles.first);
    for (size_t tile = tiles.first; tile < tiles.end; tile++, target += job->tile_bytes) {
        const char *image = (char *)layer->input->data + place.image * image_bytes;
        const void *pixels[POINT_LIMIT];
        for (int y = 0; y < side; y++) {
            for (int x = 0; x < side; x++) {
                int64_t pixel = window_pixel(frame, place.y, place.x, y, x);
                pixels[y * side + x] = pixel < 0 ? job->padding : image + pixel * pixel_bytes;
            }
        }
        transforms_of(layer)->winograd_input(job->size, pixels, layer->channels, target,
                                             job->input_point_bytes);
        step_to_next_tile(job, &place);
    }
}

static bool pairs_tail(const winograd_job *job, const panel *columns) {
    return panel_pairs_tail(job->layer.work->kernels, columns, 1, job->word_count);
}

static void multiply_points(const winograd_job *job, const panel *columns, size_t tile_count,
                            char *scratch) {
    static const size_t no_offset = 0;
    size_t point_bytes = job->word_count * columns->columns * WORD_BYTES;
    const char *weights = job->weights + columns->first_filter * column_bytes(job);
    const char *weights_end = job->weights + weight_bytes(job);
    multiply_fn *multiply = job->layer.work->kernels->products[product_of(&job->layer)].multiply;
    product next = {.row_offsets = job->tile_offsets,
                    .row_count = tile_count,
                    .segment_offsets = &no_offset,
                    .segment_count = 1,
                    .word_count = job->word_count,
                    .vector_count = columns->vector_count,
                    .has_paired_tail = pairs_tail(job, columns)};
    for (size_t point = 0; point < job->point_count; point++, weights += point_bytes) {
        next.input = scratch + job->inputs_at + point * job->input_point_bytes;
        next.weights = weights;
        next.sums = scratch + job->products_at + point * job->product_point_bytes;
        next.upcoming = weights + point_bytes;
        next.upcoming_bytes = MIN(point_bytes, (size_t)(weights_end - next.upcoming));
        multiply(&next);
    }
}

static void finish_pixels(const convolution *layer, const panel *columns, const void *sums,
                          const uint32_t *pixels, size_t count) {
    destination to = convolution_destination(layer, 0, layer->output->data, columns->first_filter,
                                             columns->filter_count);
    layer->work->kernels->finish(&to, sums, pixels, count);
    bool activates = layer->table != NULL || layer->activation.kind != ACTIVATION_NONE;
    for (size_t first = 0, end = 1; activates && first < count; first = end++) {
        while (end < count && pixels[end] == pixels[end - 1] + 1) {
            end++;
        }
        destination run = to;
        run.output += pixels[first] * to.pixel_bytes;
        convolution_activate(layer, &run, end - first);
    }
}

static void finish_tiles(const winograd_job *job, const panel *columns, span tiles, char *scratch) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t row_bytes = columns->columns * WORD_BYTES;
    char *sums = scratch + job->sums_at;
    uint32_t pixels[GROUP_TILES * POINT_LIMIT];
    size_t count = 0;
    tile_place place = place_of(job, tiles.first);
    for (size_t i = 0; i < tiles.end - tiles.first; i++) {
        int height = MIN(job->size, frame->y.output - place.y);
        int width = MIN(job->size, frame->x.output - place.x);
        transforms_of(layer)->winograd_output(job->size, scratch + job->products_at + i * row_bytes,
                                              job->product_point_bytes, columns->vector_count,
                                              height, width, sums + count * row_bytes);
        for (int y = 0; y < height; y++) {
            size_t row = place.image * frame->y.output + place.y + y;
            for (int x = 0; x < width; x++) {
                pixels[count++] = (uint32_t)(row * frame->x.output + place.x + x);
            }
        }
        if ((i + 1) % GROUP_TILES == 0 || i + 1 == tiles.end - tiles.first) {
            finish_pixels(layer, columns, sums, pixels, count);
            count = 0;
        }
        step_to_next_tile(job, &place);
    }
}

static void winograd_task(void *state, size_t task, int worker) {
    const winograd_job *job = state;
    span tiles = span_of(job->layer.images * job->image_tiles, job->grid.row_blocks,
                         task / job->grid.panel_blocks);
    span indices =
        span_of(job->panels.count, job->grid.panel_blocks, task % job->grid.panel_blocks);
    char *scratch = plan_scratch(job->layer.work, worker);
    transform_tiles(job, tiles, scratch + job->inputs_at);
    for (size_t index = indices.first; index < indices.end; index++) {
        panel columns = panel_of(&job->panels, index);
        multiply_points(job, &columns, tiles.end - tiles.first, scratch);
        finish_tiles(job, &columns, tiles, scratch);
    }
}

/* The widest panel of any kernel set. */
#define COLUMN_LIMIT 64

/* G g G' for one input channel of all a panel's filters. Floats hold the integers exactly. */
static void transform_filters(const winograd_job *job, const panel *columns, size_t channel,
                              float points[POINT_LIMIT][COLUMN_LIMIT]) {
    const convolution *layer = &job->layer;
    const winograd_form *form = winograd_form_of(job->size);
    int side = job->size + 2;
    size_t count = columns->filter_count;
    float taps[9][COLUMN_LIMIT];
    for (size_t i = 0; i < count; i++) {
        size_t first = ((columns->first_filter + i) * layer->channels + channel) * 9;
        for (size_t k = 0; k < 9; k++) {
            taps[k][i] = layer->is_integer ? (float)((const int8_t *)layer->weights)[first + k]
                                           : ((const float *)layer->weights)[first + k];
        }
    }
    float factor = layer->is_integer ? 1 : 1 / (float)form->gain;
    for (int y = 0; y < side; y++) {
        const int16_t *g = form->filter_transform[y];
        float row[3][COLUMN_LIMIT];
        for (int x = 0; x < 3; x++) {
            for (size_t i = 0; i < count; i++) {
                row[x][i] = g[0] * taps[x][i] + g[1] * taps[3 + x][i] + g[2] * taps[6 + x][i];
            }
        }
        for (int x = 0; x < side; x++) {
            g = form->filter_transform[x];
            for (size_t i = 0; i < count; i++) {
                points[y * side + x][i] =
                    (g[0] * row[0][i] + g[1] * row[1][i] + g[2] * row[2][i]) * factor;
            }
        }
    }
}

static void pack_panel(const winograd_job *job, const panel *columns) {
    char *weights = job->weights + columns->first_filter * column_bytes(job);
    bool is_integer = job->layer.is_integer;
    for (size_t channel = 0; channel < job->layer.channels; channel++) {
        float points[POINT_LIMIT][COLUMN_LIMIT];
        transform_filters(job, columns, channel, points);
        for (size_t point = 0; point < job->point_count; point++) {
            size_t word = point * job->word_count + (is_integer ? channel / 2 : channel);
            char *target = weights + word * columns->columns * WORD_BYTES;
            if (!is_integer) {
                memcpy(target, points[point], columns->filter_count * sizeof(float));
                continue;
            }
            for (size_t i = 0; i < columns->filter_count; i++) {
                ((uint32_t *)target)[i] |= ((uint32_t)(int32_t)points[point][i] & 0xFFFF)
                                           << (channel % 2 * 16);
            }
        }
    }
    if (pairs_tail(job, columns)) {
        panel_pair_weights(columns, job->point_count, job->word_count, weights);
    }
}

/* An odd number of cache lines, so that the points of a tile fall into different cache sets. */
static size_t point_stride(size_t bytes) {
    return ((size_t)divide_up((int64_t)bytes, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT;
}

static void lay_out_tasks(plan *work, winograd_job *job) {
    size_t tiles = job->layer.images * job->image_tiles;
    size_t fitting = BLOCK_INPUT_BYTES / (job->point_count * job->tile_bytes);
    size_t blocks =
        (size_t)divide_up((int64_t)tiles, CLAMP(fitting, BLOCK_TILE_FLOOR, BLOCK_TILE_LIMIT));
    bool splits_weights = job->layer.filters > 4 * tiles &&
                          panel_set_share_out(&job->panels, (size_t)work->thread_count);
    job->grid = task_grid_of(work, 1, tiles, blocks, job->panels.count, splits_weights);

    size_t block_tiles = (size_t)divide_up((int64_t)tiles, (int64_t)job->grid.row_blocks);
    size_t row_bytes = job->panels.lanes * work->kernels->panel_vectors * WORD_BYTES;
    job->input_point_bytes = point_stride(block_tiles * job->tile_bytes);
    job->product_point_bytes = point_stride(block_tiles * row_bytes);
    size_t total = 0;
    job->inputs_at = scratch_piece(&total, job->point_count * job->input_point_bytes);
    job->products_at = scratch_piece(&total, job->point_count * job->product_point_bytes);
    job->sums_at = scratch_piece(&total, row_bytes * GROUP_TILES * job->size * job->size);
    plan_reserve_scratch(work, total);
}

static void winograd_prepare(plan *work, const convolution *layer, int size, operation_info *info) {
    winograd_job job = describe(layer, size);
    size_t padding_bytes = layer->channels * sizeof(float) + KERNEL_SLACK_BYTES;
    job.weights = arena_allocate(&work->memory, weight_bytes(&job), 1);
    job.padding = arena_allocate(&work->memory, padding_bytes, 1);
    job.tile_offsets = arena_allocate(&work->memory, BLOCK_TILE_LIMIT, sizeof(size_t));
    if (job.weights == NULL || job.padding == NULL || job.tile_offsets == NULL) {
        return;
    }
    memset(job.padding, layer->zero_point, padding_bytes);
    for (size_t tile = 0; tile < BLOCK_TILE_LIMIT; tile++) {
        job.tile_offsets[tile] = tile * job.tile_bytes;
    }
    lay_out_tasks(work, &job);
    for (size_t index = 0; index < job.panels.count; index++) {
        panel columns = panel_of(&job.panels, index);
        pack_panel(&job, &columns);
    }

    info->product = product_of(layer);
    plan_add(work,
             (operation){.info = *info,
                         .task = winograd_task,
                         .task_count = job.grid.row_blocks * job.grid.panel_blocks},
             &job, sizeof job);
}

const convolution_method winograd2_method = {"winograd2", winograd_estimate, winograd_prepare, 2};
const convolution_method winograd4_method = {"winograd4", winograd_estimate, winograd_prepare, 4};
