/* Since these kernels need no instructions, any target can be traced on any machine. */
#include "compiler/library/tracer.h"

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Kernels take no argument of the caller's own. */
static _Thread_local tracer *current;

static void note_product(product_kind kind, const product *job) {
    const instruction_set *set = current->set;
    const int limit =
        job->vector_count == set->panel_vectors ? set->tile_rows : set->narrow_tile_rows;
    const tile_cut cut = tile_cut_of(job->row_count, (size_t)limit);
    const size_t row_work = job->segment_count * job->word_count * (size_t)job->vector_count;
    double *work = &current->trace.tile_work[kind][TILE_NUMBER(
        job->vector_count, job->has_paired_tail, (int)cut.height)];
    work[0] += (double)((cut.count - cut.taller_count) * cut.height * row_work);
    if (cut.taller_count > 0) {
        work[1] += (double)(cut.taller_count * (cut.height + 1) * row_work);
    }
}

#define PRODUCT_TRACERS(name, kind)                                                                \
    static void multiply_##name(const product *job) {                                              \
        note_product(kind, job);                                                                   \
    }                                                                                              \
    static void depthwise_##name(const depthwise_product *job) {                                   \
        current->trace.depthwise |= depthwise_bit(kind, job->taps, job->stride);                   \
    }

#define GROUP_TRACER(name, group, ...)                                                             \
    static void name(__VA_ARGS__) {                                                                \
        current->trace.groups |= (group);                                                          \
    }

PRODUCT_TRACERS(floats, PRODUCT_FLOAT)
PRODUCT_TRACERS(bfloat16, PRODUCT_BFLOAT16)
PRODUCT_TRACERS(shorts, PRODUCT_INT16)
PRODUCT_TRACERS(bytes, PRODUCT_BYTES)

GROUP_TRACER(pool, GROUP_POOL, const pool_row *job)
GROUP_TRACER(sum_pixels, GROUP_SUM_PIXELS, const void *input, block_size size, float factor,
             void *sums)
GROUP_TRACER(softmax, GROUP_SOFTMAX, const float *input, block_size size, float *output)
GROUP_TRACER(normalize, GROUP_NORMALIZE, const float *input, block_size size, float epsilon,
             const float *scales, const float *biases, float *output)
GROUP_TRACER(statistics, GROUP_STATISTICS, const float *input, block_size size, float *table)
GROUP_TRACER(winograd_input, GROUP_WINOGRAD, winograd_kind kind, const void *const *pixels,
             size_t channel_count, char *output, size_t point_bytes)
GROUP_TRACER(winograd_output, GROUP_WINOGRAD, winograd_kind kind, const char *input,
             size_t point_bytes, int vector_count, int height, int width, void *sums)
GROUP_TRACER(square, GROUP_SQUARE, const depthwise_square *job)
GROUP_TRACER(gather, GROUP_SPARSE, const char *const *pixels, int vector_count, size_t offset,
             size_t square_count, char *output, size_t pitch)
GROUP_TRACER(multiply_sparse, GROUP_SPARSE, const sparse_product *job)
GROUP_TRACER(finish_sparse, GROUP_SPARSE, const destination *to, const char *sums,
             size_t pixel_count)
GROUP_TRACER(stage, 0, const uint8_t *packed, size_t pixel_count, size_t pixel_bytes, void *output)
GROUP_TRACER(lookup, GROUP_LOOKUP, const binary_product *job)
GROUP_TRACER(popcount, GROUP_POPCOUNT, const binary_product *job)
GROUP_TRACER(threshold, GROUP_CODES, const int16_t *tallies, block_size size, const int16_t *bounds,
             uint8_t *output)
GROUP_TRACER(scale_tallies, GROUP_CODES, const int16_t *tallies, block_size size,
             const tally_scaling *rule, const float *residual, float *output)
GROUP_TRACER(round_codes, GROUP_CODES, const float *input, size_t count, float top, float factor,
             uint8_t *codes)
GROUP_TRACER(repack, GROUP_CODES, const uint8_t *input, size_t row_count, size_t channel_count,
             uint8_t *output)

/* Every library has these. */
GROUP_TRACER(spread, 0, const spread_block *block)
GROUP_TRACER(convert, 0, const void *input, size_t count, void *output)
GROUP_TRACER(finish, 0, const destination *to, const void *sums, const uint32_t *pixels,
             size_t row_count)
GROUP_TRACER(quantize, 0, const float *input, size_t count, float scale, const rounding *rule,
             uint8_t *output)
GROUP_TRACER(combine, 0, const combine_block *block)
GROUP_TRACER(activate, 0, const activation *rule, const float *input, block_size size,
             float *output)
GROUP_TRACER(look_up, 0, const uint8_t table[256], const uint8_t *input, block_size size,
             uint8_t *output)

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */

void tracer_start(tracer *self, const instruction_set *set, bool is_least) {
    /* Planning reads the weights that it has transposed, so that kernel must be a real one. */
    const kernel_set *real = kernel_sets[kernel_set_count - 1];
    *self = (tracer){
        .set = set,
        .sparse = {set->bundle_filters, set->adds_byte_pairs, gather, multiply_sparse,
                   multiply_sparse, finish_sparse},
        .kernels = {
            .name = set->name,
            .lanes = set->lanes,
            .panel_vectors = set->panel_vectors,
            .paired_vector_limit = set->paired_vector_limit,
            .products[PRODUCT_FLOAT] = {0, multiply_floats, depthwise_floats, NULL, NULL},
            .products[PRODUCT_INT16] = {0, multiply_shorts, depthwise_shorts, spread, convert},
            .depthwise_square = set->has_depthwise_square ? square : NULL,
            .sparse = set->bundle_filters > 0 ? &self->sparse : NULL,
            .binary = {.threshold = threshold, scale_tallies, round_codes, repack, repack},
            .finish = finish,
            .floats = {winograd_input, winograd_output, pool, sum_pixels, real->floats.transpose},
            .bytes = {winograd_input, winograd_output, pool, sum_pixels, real->bytes.transpose},
            .blend = pool,
            .quantize = quantize,
            .combine = combine,
            .activate = activate,
            .look_up = look_up,
            .softmax = softmax,
            .normalize = normalize,
            .statistics = statistics}};
    if (set->has_bytes && !(is_least && set->may_lack_bytes)) {
        self->kernels.products[PRODUCT_BYTES] =
            (product_kernels){0, multiply_bytes, depthwise_bytes, spread, NULL};
    }
    if (set->has_bfloat16 && !is_least) {
        self->kernels.products[PRODUCT_BFLOAT16] =
            (product_kernels){0, multiply_bfloat16, depthwise_bfloat16, NULL, convert};
    }
    if (set->has_lookup) {
        self->kernels.binary.forms[BINARY_LOOKUP] = (binary_form_kernels){0, stage, lookup};
    }
    if (set->has_popcount && !(is_least && set->has_lookup)) {
        self->kernels.binary.forms[BINARY_POPCOUNT] = (binary_form_kernels){0, stage, popcount};
    }
    current = self;
}
