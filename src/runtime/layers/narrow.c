/* Finds the room that a layer's bytes leave. */
#include "runtime/layers/narrow.h"

#include <string.h>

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
    const int largest = MAX(range.most, -range.least);
    return (size_t)(INT16_MAX / pair_top / MAX(largest, 1));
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

/* Adds a word to the totals. False if some sum could then overflow. */
static bool add_word(signed_totals *totals, const signed_totals *word, int16_t limit) {
    int16_t largest = 0;
    for (size_t i = 0; i < ARRAY_COUNT(totals->of); i++) {
        totals->of[i] = (int16_t)(totals->of[i] + word->of[i]);
        largest = MAX(largest, totals->of[i]);
    }
    return largest <= limit;
}

size_t narrow_cut(const panel_set *panels, const panel *columns, const size_t *segment_offsets,
                  const int8_t *weights, int input_top, narrow_piece *pieces) {
    /* With inputs of 1 at most, the totals themselves would overflow. */
    const int16_t limit = (int16_t)(INT16_MAX / MAX(input_top, 2));
    signed_totals totals = {0};
    size_t count = 0;
    for (size_t segment = 0; segment < panels->segment_count; segment++) {
        for (size_t word = 0; word < panels->word_count;
             word++, weights += columns->columns * WORD_BYTES) {
            const signed_totals own = totals_of_word(weights, 2 * columns->columns);
            const bool widens = !add_word(&totals, &own, limit) && count > 0;
            if (widens) {
                pieces[count - 1].ending = NARROW_WIDENS;
                totals = own;
            }
            if (widens || word == 0 || pieces[count - 1].word_count == UINT16_MAX) {
                pieces[count++] = (narrow_piece){
                    .offset = (uint32_t)(segment_offsets[segment] + word * WORD_BYTES)};
            }
            pieces[count - 1].word_count++;
        }
    }
    pieces[count - 1].ending = NARROW_ENDS;
    return count;
}
