/* Shares panels out among threads, and spares the multiplications of a half-empty last vector. */
#include "runtime/layers/panels.h"

#include <string.h>

/* Adding up the two halves costs about as much as three multiplications. */
#define LEAST_PAIR_COUNT 4

#define LANE_LIMIT 16

bool panel_set_share_out(panel_set *panels, size_t thread_count) {
    size_t count = (size_t)round_up((int64_t)panels->count, (int64_t)thread_count);
    if (2 * count > panels->vector_count ||
        (panels->vector_count % thread_count != 0 && panels->vector_count < 8 * thread_count)) {
        return false;
    }
    panels->count = count;
    return true;
}

bool panel_pairs_tail(const kernel_set *kernels, const panel *columns, size_t segment_count,
                      size_t word_count) {
    return columns->vector_count <= kernels->paired_vector_limit &&
           2 * (columns->columns - columns->filter_count) >= (size_t)kernels->lanes &&
           segment_count * (word_count / 2) >= LEAST_PAIR_COUNT;
}

void panel_pair_weights(const panel *columns, size_t segment_count, size_t word_count,
                        void *weights) {
    size_t lanes = columns->columns / (size_t)columns->vector_count;
    uint32_t *tail = (uint32_t *)weights + columns->columns - lanes;
    for (size_t word = 0; word < segment_count * word_count;) {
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
