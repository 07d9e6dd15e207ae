/* Convolution by Winograd's method. A task transforms a block of tiles, multiplies each of their
 * points by that point's weights, and transforms each panel of results back while it is still in
 * the cache. In integers it gives exactly the sums of the direct method.
 *
 * A 7x7 first layer of stride 2 is folded: each 2x2 pixels count as one with four times the
 * channels, under a 4x4 filter of stride 1. */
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

/* With more, the direct method is efficient enough. */
#define FOLDED_CHANNEL_LIMIT 4

/* Tiles whose sums are finished together. */
#define GROUP_TILES 4

typedef struct winograd_job {
    convolution layer;
    winograd_kind kind;
    const winograd_form *form;
    int size;
    size_t channels; /* After folding. */
    size_t point_count;
    size_t tile_columns;
    size_t image_tiles;
    size_t tile_bytes; /* One point of one transformed tile. */
    panel_set panels;  /* Of one point. */
    char *weights;     /* [panel][point][word][column] */
    char *padding;     /* One pixel of it. */
    size_t *tile_offsets;

    task_grid grid;
    size_t input_point_bytes;
    size_t product_point_bytes;
    size_t inputs_at; /* In the scratch. */
    size_t products_at;
    size_t sums_at;
} winograd_job;

static product_kind product_of(const convolution *layer) {
    return layer->is_integer ? PRODUCT_INT16 : PRODUCT_FLOAT;
}

static winograd_job describe_winograd(const convolution *layer, winograd_kind kind) {
    const kernel_set *kernels = layer->work->kernels;
    const winograd_form *form = winograd_form_of(kind);
    int size = form->size;
    winograd_job job = {.layer = *layer,
                        .kind = kind,
                        .form = form,
                        .size = size,
                        .channels = layer->channels * (kind == WINOGRAD_WIDE ? 4 : 1),
                        .point_count = (size_t)form->side * form->side};
    job.tile_columns = (size_t)divide_up(layer->frame.x.output, size);
    job.image_tiles = job.tile_columns * (size_t)divide_up(layer->frame.y.output, size);
    const size_t word_count = layer->is_integer ? (job.channels + 1) / 2 : job.channels;
    job.tile_bytes = (size_t)round_up((int64_t)word_count, kernels->lanes) * WORD_BYTES;
    job.panels = panel_set_of(&kernels->products[product_of(layer)], layer->filters, 1, word_count);
    return job;
}

static char *winograd_panel_weights(const winograd_job *job, const panel *columns) {
    return job->weights + columns->first_filter * job->point_count * job->panels.column_bytes;
}

static size_t weight_bytes(const winograd_job *job) {
    return job->point_count * job->panels.bytes;
}

static bool suits_axis(const window_axis *axis, winograd_kind kind) {
    return axis->kernel == (kind == WINOGRAD_WIDE ? 7 : 3) && axis->dilation == 1 &&
           axis->stride == (kind == WINOGRAD_STRIDED || kind == WINOGRAD_WIDE ? 2 : 1);
}

static bool suits_layer(const convolution *layer, winograd_kind kind) {
    /* Byte products are twice as fast as those of int16, which is more than the strided form saves.
     */
    if ((kind == WINOGRAD_STRIDED && convolution_product(layer) == PRODUCT_BYTES) ||
        (kind == WINOGRAD_WIDE && (layer->is_integer || layer->channels > FOLDED_CHANNEL_LIMIT))) {
        return false;
    }
    return suits_axis(&layer->frame.y, kind) && suits_axis(&layer->frame.x, kind) &&
           layer->groups == 1 && layer->weight_shifts == NULL &&
           layer->largest_sum <= INT32_MAX >> winograd_form_of(kind)->gain_shift;
}

static double winograd_estimate(const convolution *layer, int variant) {
    if (layer->work->kernels->floats.winograd_input == NULL ||
        !suits_layer(layer, (winograd_kind)variant)) {
        return INFINITY;
    }
    winograd_job job = describe_winograd(layer, (winograd_kind)variant);
    if (convolution_product(layer) == PRODUCT_BYTES && weight_bytes(&job) > LARGE_WEIGHT_BYTES &&
        layer->images * job.image_tiles < LARGE_WEIGHT_LEAST_TILES) {
        return INFINITY;
    }
    double points = (double)(layer->images * job.image_tiles * job.point_count);
    double input_vectors = (double)job.tile_bytes / (double)(job.panels.lanes * WORD_BYTES);
    double output_vectors = (double)job.panels.vector_count;
    double point_cycles = job.size == 2 ? 3 : 4;
    return product_cycles(points * (double)job.panels.word_count * output_vectors,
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

typedef float folded_pixel[4 * FOLDED_CHANNEL_LIMIT];

/* The folded pixel whose top left is at this tap of the tile. */
static void fold_pixel(const winograd_job *job, const float *image, tile_place place, int y, int x,
                       folded_pixel target) {
    const window *frame = &job->layer.frame;
    size_t channels = job->layer.channels;
    int64_t first = window_pixel(frame, place.y, place.x, y, x);
    if (first >= 0 && window_pixel(frame, place.y, place.x, y + 1, x + 1) >= 0) {
        /* A copy of a fixed size is one instruction, and what it writes too much does no harm. */
        memcpy(target, image + first * channels, sizeof(folded_pixel) / 2);
        memcpy(target + 2 * channels, image + (first + frame->x.input) * channels,
               sizeof(folded_pixel) / 2);
        return;
    }
    for (int i = 0; i < 4; i++) {
        int64_t pixel = window_pixel(frame, place.y, place.x, y + i / 2, x + i % 2);
        memcpy(target + i * channels,
               pixel < 0 ? (const float *)job->padding : image + pixel * channels,
               channels * sizeof *image);
    }
}

static void transform_tiles(const winograd_job *job, span tiles, char *target) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    size_t pixel_bytes = layer->channels * convolution_input_bytes(layer);
    size_t image_bytes = pixel_bytes * frame->y.input * frame->x.input;
    int side = job->form->side;
    _Alignas(MEMORY_ALIGNMENT) folded_pixel folded[POINT_LIMIT] = {{0}};
    tile_place place = place_of(job, tiles.first);
    for (size_t tile = tiles.first; tile < tiles.end; tile++, target += job->tile_bytes) {
        const char *image = (char *)layer->input->data + place.image * image_bytes;
        const void *pixels[POINT_LIMIT];
        int64_t first = window_pixel(frame, place.y, place.x, 0, 0);
        bool is_inside =
            first >= 0 && window_pixel(frame, place.y, place.x, side - 1, side - 1) >= 0;
        for (int y = 0, point = 0; y < side; y++) {
            for (int x = 0; x < side; x++, point++) {
                if (job->kind == WINOGRAD_WIDE) {
                    fold_pixel(job, (const float *)image, place, 2 * y, 2 * x, folded[point]);
                    pixels[point] = folded[point];
                    continue;
                }
                int64_t pixel = is_inside ? first + (int64_t)y * frame->x.input + x
                                          : window_pixel(frame, place.y, place.x, y, x);
                pixels[point] = pixel < 0 ? job->padding : image + pixel * pixel_bytes;
            }
        }
        transforms_of(layer)->winograd_input(job->kind, pixels, job->channels, target,
                                             job->input_point_bytes);
        step_to_next_tile(job, &place);
    }
}

static void multiply_points(const winograd_job *job, const panel *columns, size_t tile_count,
                            char *scratch) {
    static const size_t no_offset = 0;
    size_t point_bytes = columns->columns * job->panels.column_bytes;
    const char *weights = winograd_panel_weights(job, columns);
    const char *weights_end = job->weights + weight_bytes(job);
    multiply_fn *multiply = job->layer.work->kernels->products[product_of(&job->layer)].multiply;
    product next = {.row_offsets = job->tile_offsets,
                    .row_count = tile_count,
                    .segment_offsets = &no_offset,
                    .segment_count = 1,
                    .word_count = job->panels.word_count,
                    .vector_count = columns->vector_count,
                    .has_paired_tail = columns->has_paired_tail};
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
        transforms_of(layer)->winograd_output(job->kind, scratch + job->products_at + i * row_bytes,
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

/* One tap of one channel, both after folding, of all a panel's filters. */
static void read_tap(const winograd_job *job, const panel *columns, size_t channel, int y, int x,
                     float *taps) {
    const convolution *layer = &job->layer;
    int kernel = layer->frame.x.kernel;
    if (job->kind == WINOGRAD_WIDE) {
        y = 2 * y + (int)(channel / layer->channels / 2);
        x = 2 * x + (int)(channel / layer->channels % 2);
        channel %= layer->channels;
    }
    size_t step = layer->channels * kernel * kernel;
    size_t index = columns->first_filter * step + (channel * kernel + y) * kernel + x;
    if (y >= kernel || x >= kernel) {
        memset(taps, 0, columns->filter_count * sizeof *taps);
        return;
    }
    for (size_t i = 0; i < columns->filter_count; i++, index += step) {
        taps[i] = layer->is_integer ? (float)((const int8_t *)layer->weights)[index]
                                    : ((const float *)layer->weights)[index];
    }
}

static void weigh_taps(const int16_t *factors, float taps[WINOGRAD_TAP_LIMIT][COLUMN_LIMIT],
                       size_t count, float scale, float *sums) {
    for (size_t i = 0; i < count; i++) {
        sums[i] = (factors[0] * taps[0][i] + factors[1] * taps[1][i] + factors[2] * taps[2][i] +
                   factors[3] * taps[3][i]) *
                  scale;
    }
}

/* Each entry is for all a panel's filters. Taps that a form does not have stay zero. */
typedef struct filter_stages {
    float taps[WINOGRAD_TAP_LIMIT][WINOGRAD_TAP_LIMIT][COLUMN_LIMIT]; /* g, as [x][y] */
    float row[WINOGRAD_TAP_LIMIT][COLUMN_LIMIT];                      /* One row of G g */
    float points[POINT_LIMIT][COLUMN_LIMIT];                          /* G g G' */
} filter_stages;

/* G g G' for one input channel of all a panel's filters. Floats hold the integers exactly. */
static void transform_filters(const winograd_job *job, const panel *columns, size_t channel,
                              filter_stages *stages) {
    const winograd_form *form = job->form;
    for (int i = 0; i < form->taps * form->taps; i++) {
        read_tap(job, columns, channel, i / form->taps, i % form->taps,
                 stages->taps[i % form->taps][i / form->taps]);
    }
    for (int y = 0; y < form->side; y++) {
        for (int x = 0; x < form->taps; x++) {
            weigh_taps(form->filter_transform[y], stages->taps[x], columns->filter_count, 1,
                       stages->row[x]);
        }
        for (int x = 0; x < form->side; x++) {
            weigh_taps(form->filter_transform[x], stages->row, columns->filter_count,
                       job->layer.is_integer ? 1 : 1 / (float)form->gain,
                       stages->points[y * form->side + x]);
        }
    }
}

static void pack_panel(const winograd_job *job, const panel *columns) {
    char *weights = winograd_panel_weights(job, columns);
    bool is_integer = job->layer.is_integer;
    filter_stages stages = {0};
    for (size_t channel = 0; channel < job->channels; channel++) {
        transform_filters(job, columns, channel, &stages);
        for (size_t point = 0; point < job->point_count; point++) {
            size_t word = point * job->panels.word_count + (is_integer ? channel / 2 : channel);
            char *target = weights + word * columns->columns * WORD_BYTES;
            if (!is_integer) {
                memcpy(target, stages.points[point], columns->filter_count * sizeof(float));
                continue;
            }
            for (size_t i = 0; i < columns->filter_count; i++) {
                ((uint32_t *)target)[i] |= ((uint32_t)(int32_t)stages.points[point][i] & 0xFFFF)
                                           << (channel % 2 * 16);
            }
        }
    }
    for (size_t point = 0; point < job->point_count; point++) {
        panel_pack(&job->panels, columns,
                   weights + point * columns->columns * job->panels.column_bytes);
    }
}

/* An odd number of cache lines, so that the points of a tile fall into different cache sets. */
static size_t point_stride(size_t bytes) {
    return ((size_t)divide_up((int64_t)bytes, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT;
}

static void lay_out_tiles(plan *work, winograd_job *job) {
    size_t tiles = job->layer.images * job->image_tiles;
    size_t fitting = BLOCK_INPUT_BYTES / (job->point_count * job->tile_bytes);
    size_t blocks =
        (size_t)divide_up((int64_t)tiles, CLAMP(fitting, BLOCK_TILE_FLOOR, BLOCK_TILE_LIMIT));
    bool splits_weights = job->layer.filters > 4 * tiles &&
                          panel_set_share_out(&job->panels, (size_t)work->thread_count);
    job->grid = task_grid_of(work, 1, tiles, blocks, job->panels.count, splits_weights);

    size_t block_tiles = (size_t)divide_up((int64_t)tiles, (int64_t)job->grid.row_blocks);
    size_t row_bytes = job->panels.widest * WORD_BYTES;
    job->input_point_bytes = point_stride(block_tiles * job->tile_bytes);
    job->product_point_bytes = point_stride(block_tiles * row_bytes);
    size_t total = 0;
    job->inputs_at = scratch_piece(&total, job->point_count * job->input_point_bytes);
    job->products_at = scratch_piece(&total, job->point_count * job->product_point_bytes);
    job->sums_at = scratch_piece(&total, row_bytes * GROUP_TILES * job->size * job->size);
    plan_reserve_scratch(work, total);
}

static void winograd_prepare(plan *work, const convolution *layer, int variant,
                             operation_info *info) {
    winograd_job job = describe_winograd(layer, (winograd_kind)variant);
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
    lay_out_tiles(work, &job);
    for (size_t index = 0; index < job.panels.count; index++) {
        panel columns = panel_of(&job.panels, index);
        pack_panel(&job, &columns);
    }

    info->product = product_of(layer);
    plan_add_tasks(work, *info, winograd_task, job.grid.row_blocks * job.grid.panel_blocks, &job,
                   sizeof job);
}

const convolution_method winograd2_method = {"winograd2",          winograd_estimate,
                                             winograd_prepare,     WINOGRAD_2,
                                             LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
const convolution_method winograd4_method = {"winograd4",          winograd_estimate,
                                             winograd_prepare,     WINOGRAD_4,
                                             LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
const convolution_method winograd_strided_method = {"winograd_strided",   winograd_estimate,
                                                    winograd_prepare,     WINOGRAD_STRIDED,
                                                    LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
const convolution_method winograd_folded_method = {"winograd_folded",    winograd_estimate,
                                                   winograd_prepare,     WINOGRAD_WIDE,
                                                   LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
