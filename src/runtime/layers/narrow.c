/* Finds the room that a layer's bytes leave. */
#include "runtime/layers/narrow.h"

#include <string.h>

/* Runs are powers of two. Longer ones than this would save under 3%. */
#define RUN_LEVELS 5

/* The int16 sums of a panel of multiply_narrow: two for each of 16 columns. */
#define HALF_WORD_LIMIT 32

#define RANGE_BLOCK 1024

typedef struct weight_range {
    int least;
    int most;
} weight_range;

/* The range includes 0. False as soon as it is wider than `limit`, which for most layers is at
 * once. */
static bool find_range(const convolution *layer, int limit, weight_range *out) {
    if (!layer->is_integer || layer->weight_shifts != NULL || limit <= 0) {
        return false;
    }
    scaled_constant source;
    scaled_constant_of(layer->match->inner.core->inputs[1], &source);
    const uint8_t *bytes = source.stored->data;
    const uint8_t flip = source.stored->type == PARE_INT8 ? 0x80 : 0;
    const size_t count = tensor_bytes(source.stored);
    uint8_t least = 128;
    uint8_t most = 128;
    for (size_t first = 0; first < count && most - least <= limit; first += RANGE_BLOCK) {
        const size_t end = MIN(first + RANGE_BLOCK, count);
        for (size_t i = first; i < end; i++) {
            const uint8_t raised = bytes[i] ^ flip;
            least = MIN(least, raised);
            most = MAX(most, raised);
        }
    }
    *out = (weight_range){least - 128, most - 128};
    return most - least <= limit;
}

bool narrow_can_pair(const convolution *layer, byte_shifts *shifts) {
    weight_range range;
    if (!find_range(layer, UINT8_MAX - layer->input_top, &range) || range.least == INT8_MIN) {
        return false;
    }
    *shifts = (byte_shifts){(int8_t)(INT8_MIN - range.least), (int8_t)-range.least};
    return true;
}

size_t narrow_least_run(const convolution *layer) {
    const int pair_top = 2 * MAX(layer->input_top, 1);
    weight_range range;
    if (!find_range(layer, 2 * (INT16_MAX / pair_top), &range)) {
        return 0;
    }
    return (size_t)(INT16_MAX / (pair_top * MAX(MAX(range.most, -range.least), 1)));
}

/* For each int16 sum, the total of its positive weights and that of its negative ones' sizes. */
typedef struct signed_totals {
    int16_t of[2 * HALF_WORD_LIMIT];
} signed_totals;

static signed_totals totals_of_word(const int8_t *word, size_t half_count) {
    uint16_t halves[HALF_WORD_LIMIT] = {0};
    if (half_count == HALF_WORD_LIMIT) {
        memcpy(halves, word, sizeof halves);
    } else {
        memcpy(halves, word, half_count * sizeof *halves);
    }
    signed_totals totals;
    for (size_t i = 0; i < HALF_WORD_LIMIT; i++) {
        const int16_t first = (int16_t)((int16_t)(halves[i] << 8) >> 8);
        const int16_t second = (int16_t)((int16_t)halves[i] >> 8);
        totals.of[i] = (int16_t)(MAX(first, 0) + MAX(second, 0));
        totals.of[HALF_WORD_LIMIT + i] = (int16_t)(totals.of[i] - first - second);
    }
    return totals;
}

uint8_t narrow_run_words(const panel_set *panels, const panel *columns, const int8_t *weights,
                         int input_top) {
    /* A word that ends a run of 2^level joins the run of twice that length, and so on up. */
    signed_totals open[RUN_LEVELS] = {0};
    signed_totals largest[RUN_LEVELS] = {0};
    for (size_t index = 0; index < panels->segment_count * panels->word_count; index++) {
        const size_t words_done = index % panels->word_count + 1;
        open[0] =
            totals_of_word(weights + index * columns->columns * WORD_BYTES, 2 * columns->columns);
        for (int level = 1; level < RUN_LEVELS; level++) {
            for (size_t i = 0; i < ARRAY_COUNT(open[0].of); i++) {
                open[level].of[i] = (int16_t)(open[level].of[i] + open[level - 1].of[i]);
                largest[level].of[i] = MAX(largest[level].of[i], open[level].of[i]);
            }
            open[level - 1] = (signed_totals){0};
            if (words_done % (1U << level) != 0 && words_done < panels->word_count) {
                break;
            }
        }
        if (words_done % (1U << (RUN_LEVELS - 1)) == 0 || words_done == panels->word_count) {
            open[RUN_LEVELS - 1] = (signed_totals){0};
        }
    }
    for (int level = 1; level < RUN_LEVELS; level++) {
        for (size_t i = 0; i < ARRAY_COUNT(largest[0].of); i++) {
            if (largest[level].of[i] * input_top > INT16_MAX) {
                return (uint8_t)(1 << (level - 1));
            }
        }
    }
    return 1 << (RUN_LEVELS - 1);
}
