/* Stand-ins for the kernels. Since they need no instructions, any target can be traced on any
 * machine. */
#include "compiler/library/tracer.h"

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Kernels take no argument of the caller's own. */
static _Thread_local tracer *current;

static void note_epilogue(product_kind kind, const product *job) {
    if (job->sums == NULL && job->row_count > 1 && job->to.rule->general == NULL &&
        job->to.rule->writes_bytes == product_is_integer(kind)) {
        current->trace.groups |= (uint32_t)GROUP_EPILOGUE << kind;
    }
}

static void note_product(product_kind kind, const product *job) {
    note_epilogue(kind, job);
    const tile_shape *tile = &current->kernels.products[kind].tile;
    const int limit = job->vector_count == tile->panel_vectors ? tile->rows : tile->narrow_rows;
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
    static void trace_##name(__VA_ARGS__) {                                                        \
        current->trace.groups |= (group);                                                          \
    }

#define SPECIAL_PRODUCT_TRACER(name, group, kind)                                                  \
    static void trace_##name(const product *job) {                                                 \
        current->trace.groups |= (group);                                                          \
        note_epilogue(kind, job);                                                                  \
    }

SPECIAL_PRODUCT_TRACER(narrow, GROUP_NARROW, PRODUCT_BYTES)
SPECIAL_PRODUCT_TRACER(paired_floats, GROUP_PAIRED << PRODUCT_FLOAT, PRODUCT_FLOAT)
SPECIAL_PRODUCT_TRACER(paired_shorts, GROUP_PAIRED << PRODUCT_INT16, PRODUCT_INT16)
SPECIAL_PRODUCT_TRACER(paired_bytes, GROUP_PAIRED << PRODUCT_BYTES, PRODUCT_BYTES)

PRODUCT_TRACERS(floats, PRODUCT_FLOAT)
PRODUCT_TRACERS(bfloat16, PRODUCT_BFLOAT16)
PRODUCT_TRACERS(shorts, PRODUCT_INT16)
PRODUCT_TRACERS(bytes, PRODUCT_BYTES)

KERNEL_LIST(GROUP_TRACER)
ELEMENT_KERNEL_LIST(GROUP_TRACER)
SPARSE_KERNEL_LIST(GROUP_TRACER)

GROUP_TRACER(convert, GROUP_ALWAYS, const void *input, size_t count, void *output)
GROUP_TRACER(square, GROUP_SQUARE, const depthwise_square *job)
GROUP_TRACER(pack_rows, GROUP_ALWAYS, const row_packing *job)
GROUP_TRACER(stage, GROUP_ALWAYS, const uint8_t *packed, size_t pixel_count, size_t pixel_bytes,
             void *output)
GROUP_TRACER(lookup, GROUP_LOOKUP, const binary_product *job)
GROUP_TRACER(popcount, GROUP_POPCOUNT, const binary_product *job)

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */

#define TRACER_ROW(name, group, ...) .name = trace_##name,

void tracer_start(tracer *self, const instruction_set *set, bool is_least) {
    *self = (tracer){
        .sparse = {.adds_byte_pairs = set->adds_byte_pairs, SPARSE_KERNEL_LIST(TRACER_ROW)},
        .kernels = {.name = set->name,
                    .lanes = set->tile.lanes,
                    .panel_vectors = set->tile.panel_vectors,
                    .depthwise_square = set->has_depthwise_square ? trace_square : NULL,
                    .sparse = set->has_sparse ? &self->sparse : NULL,
                    .floats = {ELEMENT_KERNEL_LIST(TRACER_ROW)},
                    .bytes = {ELEMENT_KERNEL_LIST(TRACER_ROW)},
                    KERNEL_LIST(TRACER_ROW)}};

    /* Planning reads the weights that it has transposed, so that kernel must be a real one. */
    const kernel_set *real = kernel_sets[kernel_set_count - 1];
    self->kernels.floats.transpose = real->floats.transpose;
    self->kernels.bytes.transpose = real->bytes.transpose;

    product_kernels *rows = self->kernels.products;
    rows[PRODUCT_FLOAT] =
        (product_kernels){0, set->tile, 0, multiply_floats, depthwise_floats, NULL};
    rows[PRODUCT_INT16] =
        (product_kernels){0, set->tile, 0, multiply_shorts, depthwise_shorts, trace_convert};
    if (set->has_bytes && !(is_least && set->may_lack_bytes)) {
        rows[PRODUCT_BYTES] =
            (product_kernels){0, set->tile, 0, multiply_bytes, depthwise_bytes, NULL};
    }
    if (set->has_bfloat16 && !is_least) {
        rows[PRODUCT_BFLOAT16] = (product_kernels){
            0, set->tile, 0, multiply_bfloat16, depthwise_bfloat16, trace_convert};
    }
    if (set->has_paired && !is_least) {
        paired_kernels *paired = self->kernels.paired;
        paired[PRODUCT_FLOAT] = (paired_kernels){3, trace_pack_rows, trace_paired_floats};
        paired[PRODUCT_INT16] = (paired_kernels){3, trace_pack_rows, trace_paired_shorts};
        paired[PRODUCT_BYTES] = (paired_kernels){3, trace_pack_rows, trace_paired_bytes};
    }
    self->kernels.multiply_narrow = set->has_narrow ? trace_narrow : NULL;
    binary_form_kernels *forms = self->kernels.binary_forms;
    if (set->has_lookup) {
        forms[BINARY_LOOKUP] = (binary_form_kernels){0, trace_stage, trace_lookup};
    }
    if (set->has_popcount && !(is_least && set->has_lookup)) {
        forms[BINARY_POPCOUNT] = (binary_form_kernels){0, trace_stage, trace_popcount};
    }
    current = self;
}
