/* Shares panels out among threads, and spares the multiplications of a half-empty last vector. */
#include "kernels/panels.h"

#include <string.h>

/* Adding up the two halves costs about as much as three multiplications. */
#define LEAST_PAIR_COUNT 4

#define LANE_LIMIT 16

panel_set panel_set_of(const product_kernels *row, size_t filters, size_t segment_count,
                       size_t word_count) {
    const tile_shape *tile = &row->tile;
    const size_t vectors = (size_t)divide_up((int64_t)filters, tile->lanes);
    const size_t column_bytes = segment_count * word_count * WORD_BYTES;
    const bool pairs_pay = segment_count * (word_count / 2) >= LEAST_PAIR_COUNT;
    return (panel_set){.filters = filters,
                       .lanes = (size_t)tile->lanes,
                       .vector_count = vectors,
                       .count = (size_t)divide_up((int64_t)vectors, tile->panel_vectors),
                       .widest = (size_t)tile->lanes * tile->panel_vectors,
                       .segment_count = segment_count,
                       .word_count = word_count,
                       .column_bytes = column_bytes,
                       .bytes = vectors * tile->lanes * column_bytes,
                       .paired_vector_limit = pairs_pay ? tile->paired_vector_limit : 0};
}

bool panel_set_share_out(panel_set *panels, size_t thread_count) {
    size_t count = (size_t)round_up((int64_t)panels->count, (int64_t)thread_count);
    if (2 * count > panels->vector_count ||
        (panels->vector_count % thread_count != 0 && panels->vector_count < 8 * thread_count)) {
        return false;
    }
    panels->count = count;
    return true;
}

void panel_pack(const panel_set *panels, const panel *columns, void *weights) {
    const size_t lanes = panels->lanes;
    const size_t word_count = panels->word_count;
    uint32_t *tail = (uint32_t *)weights + columns->columns - lanes;
    for (size_t word = 0; columns->has_paired_tail && word < panels->segment_count * word_count;) {
        size_t count = word % word_count == 0 && word_count % 2 == 1 ? 1 : 2;
        uint32_t paired[LANE_LIMIT] = {0};
        for (size_t i = 0; i < count * lanes / 2; i++) {
            paired[i / count * 2 + i % count] =
                tail[(word + i % count) * columns->columns + i / count];
        }
        memcpy(tail + word * columns->columns, paired, lanes * sizeof *paired);
        word += count;
    }
}
