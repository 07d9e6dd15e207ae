/* Packs a layer's filters for the direct method. */
#include "ops/half.h"
#include "runtime/layers/direct.h"
#include "runtime/layers/narrow.h"
#include "runtime/layers/pairing.h"

#include <string.h>

/* One tap of a filter, for all its channels. */
static void copy_weights(const direct_job *job, size_t filter, size_t first, size_t step,
                         size_t count, void *target) {
    const float *floats = (const float *)job->layer.weights + (job->layer.is_integer ? 0 : first);
    const int8_t *bytes = (const int8_t *)job->layer.weights + first;
    int shift = job->layer.weight_shifts == NULL ? 0 : job->layer.weight_shifts[filter];
    for (size_t c = 0; c < count && job->kind == PRODUCT_FLOAT; c++) {
        ((float *)target)[c] = floats[c * step];
    }
    for (size_t c = 0; c < count && job->kind == PRODUCT_BFLOAT16; c++) {
        ((uint16_t *)target)[c] = bfloat16_narrow(floats[c * step]);
    }
    for (size_t c = 0; c < count && job->kind == PRODUCT_INT16; c++) {
        ((int16_t *)target)[c] = (int16_t)(bytes[c * step] + shift);
    }
    if (job->kind == PRODUCT_BYTES && step == 1) {
        memcpy(target, bytes, count);
    } else if (job->kind == PRODUCT_BYTES) {
        for (size_t c = 0; c < count; c++) {
            ((int8_t *)target)[c] = bytes[c * step];
        }
    }
}

/* Puts a filter in the order of its segments: channels last, each segment padded to whole words. */
static void arrange_filter(const direct_job *job, size_t filter, char *column) {
    size_t channels = job->layer.channels / job->layer.groups;
    size_t taps = job->packing.segment_count * job->segment_taps;
    column += job->paired != NULL ? PANEL_HEADER_WORDS * WORD_BYTES : 0;
    for (size_t index = 0; index < taps; index++) {
        copy_weights(job, filter, filter * channels * taps + index, taps, channels,
                     column + index / job->segment_taps * job->segment_words * WORD_BYTES +
                         index % job->segment_taps * channels * direct_weight_element_bytes(job));
    }
}

void direct_pack_weights(plan *work, direct_job *job) {
    const convolution *layer = &job->layer;
    arena scratch = {0};
    char *filters = arena_allocate(
        &scratch, job->panels.widest * job->panels.column_bytes + KERNEL_SLACK_BYTES, 1);
    job->weights =
        arena_allocate(&work->memory, layer->groups * job->panels.bytes + KERNEL_SLACK_BYTES, 1);
    const size_t words = job->panels.column_bytes / WORD_BYTES;
    narrow_piece *pieces =
        job->pieces != NULL ? arena_allocate(&scratch, words, sizeof *pieces) : NULL;
    work->memory.failed |= scratch.failed;
    for (size_t index = 0; !work->memory.failed && index < layer->groups * job->panels.count;
         index++) {
        size_t group = index / job->panels.count;
        panel columns = panel_of(&job->panels, index % job->panels.count);
        for (size_t i = 0; i < columns.filter_count; i++) {
            arrange_filter(job, group * job->panels.filters + columns.first_filter + i,
                           filters + i * job->panels.column_bytes);
        }
        work->kernels->floats.transpose(filters, (block_size){columns.filter_count, words, words},
                                        direct_panel_weights(job, group, &columns),
                                        columns.columns);
        panel_pack(&job->panels, &columns, direct_panel_weights(job, group, &columns));
        if (job->pieces != NULL) {
            const size_t count = narrow_cut(&job->panels, &columns, job->segment_offsets,
                                            (int8_t *)direct_panel_weights(job, group, &columns),
                                            layer->input_top, pieces);
            job->pieces[index] =
                (narrow_pieces){arena_copy(&work->memory, pieces, count, sizeof *pieces), count};
        }
    }
    arena_release(&scratch);
    if (job->paired != NULL && !work->memory.failed) {
        const paired_matrix matrix = {job->kind,
                                      &job->panels,
                                      job->weights,
                                      .filter_bytes = job->panels.column_bytes,
                                      .largest_input = UINT8_MAX,
                                      .shifts = job->packing.shifts};
        job->packing.word_scales = pairing_prepare(work, &matrix);
    }
}
