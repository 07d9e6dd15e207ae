/* Convolution that skips zero weights. The windows of a tile of pixels are gathered a chunk at a
 * time, and each chunk is multiplied by all the filters while it is in the cache. Both ends stay
 * channels-last, so any layer can choose this method for itself. */
#include "base/bytes.h"
#include "runtime/layers/convolution.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Past this, no CPU was seen to gain. */
#define DENSITY_LIMIT 0.75

/* The variant is a chunk's size. One in the first-level cache is read fastest; a larger one gives
 * each filter more entries for each time that its sums are loaded and stored. */
#define SMALL_CHUNK_BYTES 24576
#define LARGE_CHUNK_BYTES 163840

/* 255 times this is the most that an int16 holds. */
#define PAIR_LIMIT 128

/* A filter is a row of words, tap after tap, with each tap's channels padded to whole squares of
 * `lanes` words. Squares are cut into chunks, whose input fits a cache, and filters into blocks. */
typedef struct sparse_weights {
    size_t tap_squares;
    size_t square_count;
    size_t chunk_count;
    size_t block_count;
    size_t pitch; /* Bytes from one word of a chunk's input to the next. */

    /* [chunk][block], all but the input, the sums and the vector count. */
    sparse_product *products;
    size_t bytes;
} sparse_weights;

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

static size_t tap_count(const convolution *layer) {
    return (size_t)layer->frame.y.kernel * layer->frame.x.kernel;
}

static size_t tap_words(const convolution *layer) {
    return layer->is_integer ? (size_t)divide_up((int64_t)layer->channels, 4) : layer->channels;
}

static uint32_t word_of(const convolution *layer, size_t filter, size_t tap, size_t word) {
    size_t taps = tap_count(layer);
    size_t first = filter * layer->channels * taps + tap;
    uint32_t bits = 0;
    if (!layer->is_integer) {
        memcpy(&bits, (const float *)layer->weights + first + word * taps, sizeof bits);
        return bits << 1 == 0 ? 0 : bits;
    }
    for (size_t i = 0; i < 4 && 4 * word + i < layer->channels; i++) {
        bits |= (uint32_t)((const uint8_t *)layer->weights)[first + (4 * word + i) * taps] << 8 * i;
    }
    return bits;
}

typedef struct entry {
    uint32_t weights;
    uint16_t offset;
} entry;

typedef struct filter_entries {
    entry *entries;
    size_t count;
    uint8_t filter; /* In its block. */
} filter_entries;

typedef struct packer {
    const convolution *layer;
    const sparse_weights *packed;
    const sparse_kernels *kernels;
    entry *spare; /* Room for a block of filters, */
    size_t filter_capacity;
    byte_writer bundles;
    byte_writer offsets;
    byte_writer weights;
} packer;

/* The bytes to move to a second entry, so that no pair of products can pass an int16. */
static uint32_t excess_of(uint32_t word) {
    int8_t bytes[4];
    memcpy(bytes, &word, sizeof bytes);
    return (abs(bytes[0] + bytes[1]) > PAIR_LIMIT ? word & 0xFF : 0) |
           (abs(bytes[2] + bytes[3]) > PAIR_LIMIT ? word & 0xFF0000 : 0);
}

static size_t list_entries(const packer *job, size_t filter, span squares,
                           entry *restrict entries) {
    const convolution *layer = job->layer;
    const size_t lanes = (size_t)layer->work->kernels->lanes;
    const bool splits = layer->is_integer && job->kernels->adds_byte_pairs;
    size_t count = 0;
    for (size_t square = squares.first; square < squares.end; square++) {
        size_t tap = square / job->packed->tap_squares;
        size_t first = square % job->packed->tap_squares * lanes;
        for (size_t i = 0, end = MIN(lanes, tap_words(layer) - first); i < end; i++) {
            uint32_t word = word_of(layer, filter, tap, first + i);
            if (word == 0) {
                continue;
            }
            uint16_t offset = (uint16_t)(((square - squares.first) * lanes + i) *
                                         job->packed->pitch / SPARSE_OFFSET_BYTES);
            uint32_t excess = splits ? excess_of(word) : 0;
            entries[count++] = (entry){word ^ excess, offset};
            if (excess != 0) {
                entries[count++] = (entry){excess, offset};
            }
        }
    }
    return count;
}

static int compare_longer_first(const void *first, const void *second) {
    const filter_entries *a = first;
    const filter_entries *b = second;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : a->filter - b->filter;
}

static void write_bundle(packer *job, const filter_entries *rows) {
    sparse_bundle bundle = {.entry_count = (uint16_t)rows[0].count};
    for (int f = 0; f < job->kernels->bundle_filters; f++) {
        bundle.filters[f] = rows[f].filter;
    }
    bytes_write(&job->bundles, &bundle, sizeof bundle);
    for (size_t i = 0; i < rows[0].count; i++) {
        for (int f = 0; f < job->kernels->bundle_filters; f++) {
            entry next = i < rows[f].count ? rows[f].entries[i] : (entry){0};
            bytes_write(&job->offsets, &next.offset, sizeof next.offset);
            bytes_write(&job->weights, &next.weights, sizeof next.weights);
        }
    }
}

/* Returns the number of bundles. Sorted by length, filters need little padding to be bundled, and
 * the CPU foresees where most of their loops end. */
static size_t write_block(packer *job, size_t chunk, size_t block) {
    span squares = span_of(job->packed->square_count, job->packed->chunk_count, chunk);
    size_t first = block * SPARSE_BLOCK_FILTERS;
    size_t count = MIN(job->layer->filters - first, SPARSE_BLOCK_FILTERS);
    filter_entries rows[SPARSE_BLOCK_FILTERS];
    for (size_t i = 0; i < SPARSE_BLOCK_FILTERS; i++) {
        rows[i] = (filter_entries){job->spare + i * job->filter_capacity, 0, (uint8_t)i};
        rows[i].count = i < count ? list_entries(job, first + i, squares, rows[i].entries) : 0;
    }
    qsort(rows, count, sizeof *rows, compare_longer_first);
    size_t bundle_count = 0;
    for (size_t i = 0; i < count && (chunk == 0 || rows[i].count > 0);
         i += (size_t)job->kernels->bundle_filters, bundle_count++) {
        write_bundle(job, &rows[i]);
    }
    return bundle_count;
}

static void *keep(plan *work, const byte_writer *written, size_t *total) {
    work->memory.failed |= written->failed;
    char *copy = arena_allocate(&work->memory, written->size + 1, 1);
    if (copy != NULL && written->size > 0) {
        memcpy(copy, written->data, written->size);
    }
    free(written->data);
    *total += written->size;
    return copy;
}

/* Sets `products` and `bytes` from the other members. */
static void sparse_weights_pack(plan *work, const convolution *layer, sparse_weights *packed) {
    size_t count = packed->chunk_count * packed->block_count;
    packer job = {.layer = layer, .packed = packed, .kernels = work->kernels->sparse};
    job.filter_capacity =
        (packed->square_count / packed->chunk_count + 1) * work->kernels->lanes * 2;
    job.spare = calloc(SPARSE_BLOCK_FILTERS * job.filter_capacity, sizeof *job.spare);
    packed->products = arena_allocate(&work->memory, count, sizeof *packed->products);
    work->memory.failed |= job.spare == NULL;
    for (size_t i = 0; i < count && job.spare != NULL && packed->products != NULL; i++) {
        packed->products[i].bundle_count =
            write_block(&job, i / packed->block_count, i % packed->block_count);
    }
    free(job.spare);
    sparse_product next = {0};
    next.bundles = keep(work, &job.bundles, &packed->bytes);
    next.offsets = keep(work, &job.offsets, &packed->bytes);
    next.weights = keep(work, &job.weights, &packed->bytes);
    for (size_t i = 0; i < count && packed->products != NULL && !work->memory.failed; i++) {
        next.bundle_count = packed->products[i].bundle_count;
        next.biases = i < packed->block_count
                          ? (const uint32_t *)layer->rule.biases + i * SPARSE_BLOCK_FILTERS
                          : NULL;
        packed->products[i] = next;
        for (size_t k = 0; k < packed->products[i].bundle_count; k++, next.bundles++) {
            size_t entries = (size_t)next.bundles->entry_count * job.kernels->bundle_filters;
            next.offsets += entries;
            next.weights += entries;
        }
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

const convolution_method sparse_method = {
    "sparse",          sparse_estimate,      sparse_prepare,
    SMALL_CHUNK_BYTES, LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
const convolution_method sparse_deep_method = {"sparse_deep",        sparse_estimate,
                                               sparse_prepare,       LARGE_CHUNK_BYTES,
                                               LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_LAST};
