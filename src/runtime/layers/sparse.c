/* Convolution that skips zero weights. The windows of a tile of pixels are gathered a chunk at a
 * time, and each chunk is multiplied by all the filters while it is in the cache. Both ends stay
 * channels-last, so any layer can choose this method for itself. */
#include "runtime/layers/sparse_weights.h"

#include <math.h>
#include <string.h>

/* Past this, no CPU was seen to gain. */
#define DENSITY_LIMIT 0.75

/* The variant is a chunk's size. One in the first-level cache is read fastest; a larger one gives
 * each filter more entries for each time that its sums are loaded and stored. */
#define SMALL_CHUNK_BYTES 24576
#define LARGE_CHUNK_BYTES 163840

typedef struct sparse_job {
    convolution layer;
    const sparse_kernels *kernels;
    sparse_weights weights;
    size_t lanes;
    const char *padding; /* One pixel. */
    size_t pixel_count;  /* Of the whole batch. */
    size_t tile_count;
    size_t block_parts; /* How many tasks share a tile. */
    size_t sums_at;     /* In the scratch, after the chunk. */
} sparse_job;

/* Pixels are numbered through the batch. `input` starts at image number first_image. */
typedef struct sparse_tile {
    image_rows input;
    size_t first_image;
    span pixels;
    char *output;
} sparse_tile;

static size_t tile_count_of(size_t pixel_count) {
    return (size_t)divide_up((int64_t)pixel_count, SPARSE_TILE_PIXELS);
}

/* Tiles have near-equal numbers of whole vectors. */
static span tile_pixels(const sparse_job *job, size_t pixel_count, size_t index) {
    span vectors = span_of((size_t)divide_up((int64_t)pixel_count, (int64_t)job->lanes),
                           tile_count_of(pixel_count), index);
    return (span){vectors.first * job->lanes, MIN(vectors.end * job->lanes, pixel_count)};
}

static sparse_job describe_sparse(const convolution *layer, int chunk_bytes) {
    const window *frame = &layer->frame;
    sparse_job job = {.layer = *layer,
                      .kernels = layer->work->kernels->sparse,
                      .lanes = (size_t)layer->work->kernels->lanes,
                      .pixel_count = layer->images * frame->y.output * frame->x.output};
    job.tile_count = tile_count_of(job.pixel_count);
    sparse_weights *weights = &job.weights;
    weights->pitch =
        MIN((size_t)round_up((int64_t)job.pixel_count, (int64_t)job.lanes), SPARSE_TILE_PIXELS) *
        WORD_BYTES;
    weights->tap_squares =
        (size_t)divide_up((int64_t)(layer->channels * convolution_input_bytes(layer)),
                          (int64_t)job.lanes * WORD_BYTES);
    weights->square_count = weights->tap_squares * frame->y.kernel * frame->x.kernel;
    weights->chunk_count = (size_t)divide_up((int64_t)weights->square_count,
                                             chunk_bytes / (int64_t)(job.lanes * weights->pitch));
    weights->block_count = (size_t)divide_up((int64_t)layer->filters, SPARSE_BLOCK_FILTERS);
    return job;
}

static double sparse_estimate(const convolution *layer, int chunk_bytes) {
    if (layer->density > DENSITY_LIMIT || layer->work->kernels->sparse->gather == NULL) {
        return INFINITY;
    }
    const sparse_job job = describe_sparse(layer, chunk_bytes);
    if (chunk_bytes == LARGE_CHUNK_BYTES &&
        describe_sparse(layer, SMALL_CHUNK_BYTES).weights.chunk_count == 1) {
        return INFINITY;
    }
    /* In cycles for each vector, as measured on a Zen 3. */
    const double entry = (layer->is_integer && job.kernels->adds_byte_pairs ? 1.4 : 0.7) +
                         (chunk_bytes == LARGE_CHUNK_BYTES ? 0.4 : 0);
    const double words = (double)(job.weights.square_count * job.lanes);
    const double vectors = fmax(ceil((double)job.pixel_count / (double)job.lanes), 4);
    const double filter =
        words * layer->density * entry + 2.5 * (double)job.weights.chunk_count + 2;
    return vectors * (2.5 * words + (double)layer->filters * filter);
}

/* The input pixel under one tap of each of a tile's pixels. */
static void point_at_tap(const sparse_job *job, const sparse_tile *tile, size_t tap,
                         const char **pixels) {
    const window *frame = &job->layer.frame;
    const size_t pixel_bytes = job->layer.channels * convolution_input_bytes(&job->layer);
    const size_t count = tile->pixels.end - tile->pixels.first;
    size_t line = tile->pixels.first / (size_t)frame->x.output;
    int x = (int)(tile->pixels.first % (size_t)frame->x.output);
    for (size_t i = 0; i < count; line++, x = 0) {
        size_t image = line / (size_t)frame->y.output - tile->first_image;
        int y = window_tap(&frame->y, (int)(line % (size_t)frame->y.output),
                           (int)tap / frame->x.kernel);
        const char *row =
            y < 0 || y >= frame->y.input
                ? NULL
                : image_row(&tile->input, y) + image * frame->y.input * tile->input.row_bytes;
        int column = window_tap(&frame->x, x, (int)tap % frame->x.kernel);
        for (size_t end = MIN(count, i + (size_t)(frame->x.output - x)); i < end;
             i++, column += frame->x.stride) {
            bool is_inside = row != NULL && column >= 0 && column < frame->x.input;
            pixels[i] = is_inside ? row + (size_t)column * pixel_bytes : job->padding;
        }
    }
    for (size_t i = count; i < SPARSE_TILE_PIXELS; i++) {
        pixels[i] = job->padding;
    }
}

static void convolve_tile(const sparse_job *job, const sparse_tile *tile, span blocks, int worker) {
    const convolution *layer = &job->layer;
    const sparse_weights *weights = &job->weights;
    const size_t count = tile->pixels.end - tile->pixels.first;
    const int vector_count = (int)divide_up((int64_t)count, (int64_t)job->lanes);
    char *input = plan_scratch(layer->work, worker);
    const char *pixels[SPARSE_TILE_PIXELS];
    for (size_t chunk = 0; chunk < weights->chunk_count; chunk++) {
        const span squares = span_of(weights->square_count, weights->chunk_count, chunk);
        for (size_t square = squares.first, length; square < squares.end; square += length) {
            size_t in_tap = square % weights->tap_squares;
            length = MIN(squares.end - square, weights->tap_squares - in_tap);
            if (in_tap == 0) {
                point_at_tap(job, tile, square / weights->tap_squares, pixels);
            }
            job->kernels->gather(pixels, vector_count, in_tap * job->lanes * WORD_BYTES, length,
                                 input + (square - squares.first) * job->lanes * weights->pitch,
                                 weights->pitch);
        }
        for (size_t block = blocks.first; block < blocks.end; block++) {
            sparse_product next = weights->products[chunk * weights->block_count + block];
            next.input = input;
            next.vector_count = vector_count;
            next.sums =
                input + job->sums_at + (weights->chunk_count > 1 ? block * SPARSE_BLOCK_BYTES : 0);
            (layer->is_integer ? job->kernels->multiply_bytes
                               : job->kernels->multiply_floats)(&next);
            if (chunk + 1 == weights->chunk_count) {
                size_t first = block * SPARSE_BLOCK_FILTERS;
                const destination to =
                    convolution_destination(layer, tile->pixels.first, tile->output, first,
                                            MIN(layer->filters - first, SPARSE_BLOCK_FILTERS));
                job->kernels->finish(&to, next.sums, count);
                convolution_activate(layer, &to, count);
            }
        }
    }
}

static void sparse_task(void *state, size_t task, int worker) {
    const sparse_job *job = state;
    const convolution *layer = &job->layer;
    sparse_tile tile = {
        .input = {layer->input->data, convolution_rows(layer).input_row_bytes, INT32_MAX},
        .pixels = tile_pixels(job, job->pixel_count, task / job->block_parts)};
    tile.output = (char *)layer->output->data +
                  tile.pixels.first * layer->filters * convolution_output_bytes(layer);
    convolve_tile(job, &tile,
                  span_of(job->weights.block_count, job->block_parts, task % job->block_parts),
                  worker);
}

static void sparse_rows(const void *state, const strip *rows, int worker) {
    const sparse_job *job = state;
    const convolution *layer = &job->layer;
    const size_t width = (size_t)layer->frame.x.output;
    const size_t first = (rows->image * layer->frame.y.output + rows->first) * width;
    const size_t count = (rows->end - rows->first) * width;
    for (size_t i = 0; i < tile_count_of(count); i++) {
        const span pixels = tile_pixels(job, count, i);
        const sparse_tile tile = {rows->input,
                                  rows->image,
                                  {first + pixels.first, first + pixels.end},
                                  rows->output + pixels.first * layer->filters *
                                                     convolution_output_bytes(layer)};
        convolve_tile(job, &tile, (span){0, job->weights.block_count}, worker);
    }
}

static void sparse_prepare(plan *work, const convolution *layer, int chunk_bytes,
                           operation_info *info) {
    sparse_job job = describe_sparse(layer, chunk_bytes);
    sparse_weights *weights = &job.weights;
    sparse_weights_pack(work, layer, weights);
    size_t padding_bytes = weights->tap_squares * job.lanes * WORD_BYTES;
    char *padding = arena_allocate(&work->memory, padding_bytes, 1);
    job.padding = padding == NULL ? NULL : memset(padding, layer->zero_point, padding_bytes);

    const size_t threads = (size_t)work->thread_count;
    job.block_parts = 1;
    while (job.tile_count * job.block_parts % threads != 0 &&
           job.tile_count * job.block_parts < 4 * threads &&
           job.block_parts < weights->block_count) {
        job.block_parts++;
    }
    size_t total = 0;
    scratch_piece(&total, (size_t)chunk_bytes);
    job.sums_at = scratch_piece(&total, (weights->chunk_count > 1 ? weights->block_count : 1) *
                                            SPARSE_BLOCK_BYTES);
    plan_reserve_scratch(work, total);

    info->product = convolution_product(layer);
    operation next = {.info = *info,
                      .task = sparse_task,
                      .task_count = job.tile_count * job.block_parts,
                      .rows = convolution_rows(layer)};
    next.rows.run = sparse_rows;
    next.rows.weight_bytes = weights->bytes;
    plan_add(work, next, &job, sizeof job);
}

const convolution_method sparse_method = {"sparse", sparse_estimate, sparse_prepare,
                                          SMALL_CHUNK_BYTES};
const convolution_method sparse_deep_method = {"sparse_deep", sparse_estimate, sparse_prepare,
                                               LARGE_CHUNK_BYTES};
