/* Convolution that skips zero weights. The windows of a tile of pixels are read a chunk at a time,
 * and each chunk is multiplied by all the filters while it is in the cache.
 *
 * The input, the residual and the output may each be channels-last or in tiles. The planner keeps
 * an image in tiles if only such layers touch it; any other is turned round here, in the cache. So
 * each layer can choose this method for itself, and none needs a reorder. */
#include "runtime/layers/sparse.h"

#include <math.h>

/* Past this, no CPU was seen to gain. */
#define DENSITY_LIMIT 0.75

/* The variant is a chunk's size. One in the first-level cache is read fastest; a larger one gives
 * each filter more entries for each time that its sums are loaded and stored. */
#define SMALL_CHUNK_BYTES 32768
#define LARGE_CHUNK_BYTES 163840

/* A tile's most pixels where no image is in tiles. The layer may then get strips of few pixels. */
#define UNTILED_PIXELS 64

typedef struct sparse_job {
    convolution layer;
    sparse_shape cut;
    sparse_weights weights;
    sparse_windows windows;
    bool has_tiles;     /* Whether one of its images is in tiles. */
    size_t block_parts; /* How many tasks share a tile. */

    /* In the scratch, after the chunk. The last two hold a block's words. */
    size_t sums_at;
    size_t residual_at;
    size_t output_at;
} sparse_job;

/* Whether the sums are finished as they lie. For the general epilogue they are turned round. */
static bool finishes_tiles(const convolution *layer) {
    return layer->rule.general == NULL;
}

static size_t untiled_count(size_t pixel_count) {
    return (size_t)divide_up((int64_t)pixel_count, UNTILED_PIXELS);
}

static size_t word_count_of(size_t bytes) {
    return (size_t)divide_up((int64_t)bytes, WORD_BYTES);
}

static sparse_shape sparse_shape_of(const convolution *layer, int chunk_bytes, bool has_tiles) {
    const int lanes = layer->work->kernels->lanes;
    sparse_shape cut = {
        .lanes = (size_t)lanes,
        .tap_words = word_count_of(layer->channels * convolution_input_bytes(layer)),
        .block_count = (size_t)divide_up((int64_t)layer->filters, SPARSE_BLOCK_FILTERS),
        .pixel_count = layer->images * layer->frame.y.output * layer->frame.x.output};
    cut.tiles = pixel_tiles_of(lanes, cut.pixel_count);
    if (!has_tiles) {
        cut.tiles.count = untiled_count(cut.pixel_count);
        cut.tiles.pixels = MIN((size_t)round_up((int64_t)cut.pixel_count, lanes), UNTILED_PIXELS);
    }
    cut.pitch = cut.tiles.pixels * WORD_BYTES;
    cut.tap_squares = (size_t)divide_up((int64_t)cut.tap_words, lanes);
    cut.square_count = cut.tap_squares * sparse_tap_count(layer);
    cut.chunk_count = (size_t)divide_up((int64_t)cut.square_count,
                                        chunk_bytes / (int64_t)(cut.lanes * cut.pitch));
    return cut;
}

static double sparse_estimate(const convolution *layer, int chunk_bytes) {
    const sparse_kernels *kernels = layer->work->kernels->sparse;
    if (layer->density > DENSITY_LIMIT || kernels->gather == NULL) {
        return INFINITY;
    }
    const sparse_shape cut = sparse_shape_of(layer, chunk_bytes, false);
    if (chunk_bytes == LARGE_CHUNK_BYTES &&
        sparse_shape_of(layer, SMALL_CHUNK_BYTES, false).chunk_count == 1) {
        return INFINITY;
    }
    /* In cycles for each vector, as measured on a Zen 3. Where bytes are added in pairs, the
     * multipliers are too slow to notice the cache, and wide bytes take more entries. */
    const double reading = chunk_bytes == LARGE_CHUNK_BYTES ? 0.95 : 0.75;
    const double pairing = layer->input_top == UINT8_MAX ? 1.3 : 1.05;
    const double entry = layer->is_integer && kernels->adds_byte_pairs ? pairing : reading;
    const double words = (double)(cut.square_count * cut.lanes);
    const double vectors = fmax(ceil((double)cut.pixel_count / (double)cut.lanes), 4);
    const double filter = words * layer->density * entry + 2 * (double)cut.chunk_count + 1;
    return vectors * (2.5 * words + (double)layer->filters * filter);
}

/* One block of filters of one tile. */
typedef struct sparse_block {
    const sparse_tile *tile;
    size_t pixel_count;
    destination to; /* Its addresses count only for images that are channels-last. */
    char *scratch;
} sparse_block;

/* The block's part of an image in tiles that has the output's shape and type. */
static char *block_in_tiles(const sparse_job *job, const sparse_block *block, const buffer *image) {
    const size_t bytes = convolution_output_bytes(&job->layer);
    return tile_word(image, &job->cut, word_count_of(job->layer.filters * bytes),
                     block->tile->number, block->to.first_channel * bytes / WORD_BYTES);
}

/* The block's residual as a tile; NULL if the layer has none. */
static const char *residual_tile(const sparse_job *job, const sparse_block *block) {
    const convolution *layer = &job->layer;
    if (layer->residual == NULL || layer->residual->is_tiled) {
        return layer->residual == NULL ? NULL : block_in_tiles(job, block, layer->residual);
    }
    const char *pixels[TILE_PIXEL_LIMIT];
    for (size_t i = 0; i < block->tile->vector_count * job->cut.lanes; i++) {
        pixels[i] =
            block->to.residual + MIN(i, block->pixel_count - 1) * layer->residual_pixel_bytes;
    }
    const size_t words = word_count_of(block->to.channel_count * convolution_output_bytes(layer));
    char *turned = block->scratch + job->residual_at;
    layer->work->kernels->sparse->gather(pixels, block->tile->vector_count, 0,
                                         (size_t)divide_up((int64_t)words, (int64_t)job->cut.lanes),
                                         turned, job->cut.pitch);
    return turned;
}

/* Adds one chunk's products to the block's sums. */
static void multiply_block(const sparse_job *job, const sparse_block *block, sparse_product *next,
                           size_t chunk) {
    static const uint32_t no_biases[SPARSE_BLOCK_FILTERS];
    const size_t first = block->to.first_channel;
    const sparse_product *packed =
        &job->weights.products[chunk * job->cut.block_count + first / SPARSE_BLOCK_FILTERS];
    next->filters = packed->filters;
    next->filter_count = packed->filter_count;
    next->offsets = packed->offsets;
    next->weights = packed->weights;

    /* The kernel that finishes pixels adds the biases itself. */
    const uint32_t *biases = job->layer.rule.biases;
    next->biases = chunk > 0 ? NULL : finishes_tiles(&job->layer) ? biases + first : no_biases;
    job->weights.multiply(next);
}

/* Multiplies the last chunk, and finishes the sums in their registers. */
static void finish_as_tile(const sparse_job *job, const sparse_block *block, sparse_product next) {
    const convolution *layer = &job->layer;
    const sparse_kernels *kernels = layer->work->kernels->sparse;
    const size_t bytes = convolution_output_bytes(layer);
    char *output = layer->output->is_tiled ? block_in_tiles(job, block, layer->output)
                                           : block->scratch + job->output_at;
    next.to = (tile_destination){
        .rule = &layer->rule,
        .multipliers = layer->is_integer ? layer->rule.multipliers + block->to.first_channel : NULL,
        .filter_count = block->to.channel_count,
        .output = output,
        .residual = residual_tile(job, block)};
    multiply_block(job, block, &next, job->cut.chunk_count - 1);
    const size_t width = block->to.channel_count * bytes;
    convolution_activate_block(layer, output,
                               (block_size){word_count_of(width),
                                            next.vector_count * job->cut.lanes * WORD_BYTES / bytes,
                                            next.pitch / bytes});
    if (!layer->output->is_tiled) {
        kernels->scatter(output, next.pitch,
                         (block_size){block->pixel_count, width, block->to.pixel_bytes},
                         block->to.output);
    }
}

/* Turns the block's sums round, a panel at a time, and finishes them as other methods do. */
static void finish_as_pixels(const sparse_job *job, const sparse_block *block, const char *sums) {
    const kernel_set *kernels = job->layer.work->kernels;
    const size_t step = (size_t)kernels->panel_vectors * kernels->lanes;
    char *rows = block->scratch + job->output_at;
    for (size_t first = 0; first < block->to.channel_count; first += step) {
        destination to = destination_at(&block->to, 0, first);
        to.channel_count = MIN(block->to.channel_count - first, step);
        const size_t width =
            (size_t)round_up((int64_t)to.channel_count, kernels->lanes) * WORD_BYTES;
        kernels->sparse->scatter(sums + first * job->cut.pitch, job->cut.pitch,
                                 (block_size){block->pixel_count, width, width}, rows);
        kernels->finish(&to, rows, NULL, block->pixel_count);
    }
    convolution_activate(&job->layer, &block->to, block->pixel_count);
}

static void convolve_tile(const sparse_job *job, sparse_tile tile, span blocks, int worker) {
    const convolution *layer = &job->layer;
    const sparse_shape *cut = &job->cut;
    sparse_block block = {.tile = &tile,
                          .pixel_count = tile.pixels.end - tile.pixels.first,
                          .scratch = plan_scratch(layer->work, worker)};
    tile.vector_count = (int)divide_up((int64_t)block.pixel_count, (int64_t)cut->lanes);
    sparse_product next = {.pitch = cut->pitch, .vector_count = tile.vector_count};
    for (size_t chunk = 0; chunk < cut->chunk_count; chunk++) {
        next.input = sparse_windows_read(&job->windows, layer, cut, &tile, chunk, block.scratch);
        for (size_t i = blocks.first; i < blocks.end; i++) {
            const size_t first = i * SPARSE_BLOCK_FILTERS;
            block.to = convolution_destination(layer, tile.pixels.first, tile.output, first,
                                               MIN(layer->filters - first, SPARSE_BLOCK_FILTERS));
            next.sums =
                block.scratch + job->sums_at + (cut->chunk_count > 1 ? first * cut->pitch : 0);
            if (chunk + 1 < cut->chunk_count) {
                multiply_block(job, &block, &next, chunk);
            } else if (finishes_tiles(&job->layer)) {
                finish_as_tile(job, &block, next);
            } else {
                multiply_block(job, &block, &next, chunk);
                finish_as_pixels(job, &block, next.sums);
            }
        }
    }
}

/* Where no image is in tiles, they have near-equal numbers of whole vectors. */
static span untiled_pixels(const sparse_job *job, size_t pixel_count, size_t number) {
    const size_t lanes = job->cut.lanes;
    const span vectors = span_of((size_t)divide_up((int64_t)pixel_count, (int64_t)lanes),
                                 untiled_count(pixel_count), number);
    return (span){vectors.first * lanes, MIN(vectors.end * lanes, pixel_count)};
}

static void sparse_task(void *state, size_t task, int worker) {
    const sparse_job *job = state;
    const convolution *layer = &job->layer;
    const sparse_shape *cut = &job->cut;
    sparse_tile tile = {
        .number = task / job->block_parts,
        .input = {layer->input->data, convolution_rows(layer).input_row_bytes, INT32_MAX}};
    const size_t first = tile.number * cut->tiles.pixels;
    tile.pixels = job->has_tiles ? (span){first, MIN(first + cut->tiles.pixels, cut->pixel_count)}
                                 : untiled_pixels(job, cut->pixel_count, tile.number);
    tile.output = (char *)layer->output->data + tile.pixels.first * layer->output_pixel_bytes;
    convolve_tile(job, tile,
                  span_of(job->cut.block_count, job->block_parts, task % job->block_parts), worker);
}

static void sparse_rows(const void *state, const strip *rows, int worker) {
    const sparse_job *job = state;
    const convolution *layer = &job->layer;
    const size_t width = (size_t)layer->frame.x.output;
    const size_t first = (rows->image * layer->frame.y.output + rows->first) * width;
    const size_t count = (rows->end - rows->first) * width;
    for (size_t i = 0; i < untiled_count(count); i++) {
        const span pixels = untiled_pixels(job, count, i);
        const sparse_tile tile = {.pixels = {first + pixels.first, first + pixels.end},
                                  .input = rows->input,
                                  .first_image = rows->image,
                                  .output =
                                      rows->output + pixels.first * layer->output_pixel_bytes};
        convolve_tile(job, tile, (span){0, job->cut.block_count}, worker);
    }
}

/* A lane_run counts words in 32 bits. */
static bool fits_tiles(const plan *work, const layer_port *port) {
    const shape *dims = &port->value->tensor.shape;
    return dims->rank == 4 &&
           tiled_image_bytes(work->kernels->lanes,
                             (size_t)(dims->dims[0] * dims->dims[2] * dims->dims[3]),
                             (size_t)dims->dims[1] * sizeof(float)) < UINT32_MAX;
}

static void sparse_offer_tiles(const convolution *layer, planned_layer *self) {
    self->inputs[LINEAR_INPUT].takes_tiles = fits_tiles(layer->work, &self->inputs[LINEAR_INPUT]);
    self->outputs[0].takes_tiles = finishes_tiles(layer);
    if (layer->has_residual) {
        self->inputs[LINEAR_RESIDUAL].takes_tiles = finishes_tiles(layer);
    }
}

static void reserve_sparse_scratch(plan *work, sparse_job *job) {
    const sparse_shape *cut = &job->cut;
    const size_t block_bytes = SPARSE_BLOCK_FILTERS * cut->pitch;
    const size_t chunk_squares =
        (size_t)divide_up((int64_t)cut->square_count, (int64_t)cut->chunk_count);
    size_t total = 0;
    scratch_piece(&total, chunk_squares * cut->lanes * cut->pitch);
    job->sums_at =
        scratch_piece(&total, (cut->chunk_count > 1 ? job->cut.block_count : 1) * block_bytes);
    job->residual_at = scratch_piece(&total, block_bytes);
    job->output_at = scratch_piece(&total, block_bytes);
    plan_reserve_scratch(work, total);
}

static void sparse_prepare(plan *work, const convolution *layer, int chunk_bytes,
                           operation_info *info) {
    const bool has_tiles = layer->input->is_tiled || layer->output->is_tiled ||
                           (layer->residual != NULL && layer->residual->is_tiled);
    sparse_job job = {.layer = *layer, .has_tiles = has_tiles, .block_parts = 1};
    job.cut = sparse_shape_of(layer, chunk_bytes, job.has_tiles);
    job.weights = sparse_weights_pack(work, layer, &job.cut);
    job.windows = sparse_windows_of(work, layer, &job.cut);
    reserve_sparse_scratch(work, &job);

    const size_t threads = (size_t)work->thread_count;
    const size_t tile_count = job.cut.tiles.count;
    while (tile_count * job.block_parts % threads != 0 &&
           tile_count * job.block_parts < 4 * threads && job.block_parts < job.cut.block_count) {
        job.block_parts++;
    }
    info->product = convolution_product(layer);
    operation next = {
        .info = *info, .task = sparse_task, .task_count = tile_count * job.block_parts};
    if (!job.has_tiles) {
        next.rows = convolution_rows(layer);
        next.rows.run = sparse_rows;
        next.rows.weight_bytes = job.weights.bytes;
    }
    plan_add(work, next, &job, sizeof job);
}

#define SPARSE_METHOD(method_name, chunk_bytes)                                                    \
    {                                                                                              \
        .name = (method_name), .estimate = sparse_estimate, .prepare = sparse_prepare,             \
        .variant = (chunk_bytes), .reads = LAYOUT_CHANNELS_LAST, .writes = LAYOUT_CHANNELS_LAST,   \
        .takes_slices = true, .offer_tiles = sparse_offer_tiles                                    \
    }

const convolution_method sparse_method = SPARSE_METHOD("sparse", SMALL_CHUNK_BYTES);
const convolution_method sparse_deep_method = SPARSE_METHOD("sparse_deep", LARGE_CHUNK_BYTES);
