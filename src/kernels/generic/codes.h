/* Makes codes from floats and from tallies, and packs them. */
#ifndef PARE_KERNELS_GENERIC_CODES_H
#define PARE_KERNELS_GENERIC_CODES_H

#include "kernels/generic/vector.h"

#define SHORT_LANES (2 * (size_t)LANES)

/* In the low half of each word, the codes of both its tallies. */
INLINE words code_pairs(const int16_t *tallies, const int16_t *bounds, size_t stride) {
    const shorts values = (shorts)load(tallies);
    shorts codes = {0};
    UNROLL for (size_t i = 0; i < CODE_LIMIT; i++) {
        codes -= values > (shorts)load(bounds + i * stride);
    }
    return (words)codes | (words)codes >> (16 - CODE_BITS);
}

static void threshold_tallies(const int16_t *tallies, block_size size, const int16_t *bounds,
                              uint8_t *output) {
    const size_t row_bytes = packed_bytes(size.columns);
    for (size_t first = 0; first < row_bytes; first += LANES) {
        const int16_t *row = tallies + first * CODES_IN_BYTE;
        const int16_t *own = bounds + first * CODES_IN_BYTE;
        const size_t count = MIN(row_bytes - first, LANES);
        for (size_t i = 0; i < size.rows; i++, row += size.stride) {
            const words a = code_pairs(row, own, size.stride);
            const words b = code_pairs(row + SHORT_LANES, own + SHORT_LANES, size.stride);
            const ints bytes = (ints)((__builtin_shufflevector(a, b, EVERY_OTHER(0)) |
                                       __builtin_shufflevector(a, b, EVERY_OTHER(1)) << 4) &
                                      UINT8_MAX);
            store_narrowed(output + i * row_bytes + first, bytes, count);
        }
    }
}

static void scale_tallies(const int16_t *tallies, block_size size, const tally_scaling *rule,
                          const float *residual, float *output) {
    const floats low = broadcast_float(rule->low);
    const floats high = broadcast_float(rule->high);
    for (size_t row = 0; row < size.rows; row++) {
        for (size_t i = 0; i < size.columns; i += LANES) {
            const size_t at = row * size.columns + i;
            const words pairs = load(tallies + row * size.stride + i);
            const words sums =
                zip(pairs & UINT16_MAX, pairs >> 16, false) - load(rule->offsets + i);
            floats values = to_floats((ints)sums) * (floats)load(rule->factors + i) +
                            (floats)load(rule->biases + i);
            if (residual != NULL) {
                values += (floats)load(residual + at);
            }
            values = smaller(high, larger(low, values));
            if (size.columns - i >= LANES) {
                store(output + at, (words)values);
            } else {
                store_part(output + at, (words)values, (size.columns - i) * sizeof(float));
            }
        }
    }
}

INLINE ints round_vector(const float *input, float top, float factor) {
    const floats clamped = smaller(larger((floats)load(input), (floats){0}), broadcast_float(top));
    return __builtin_convertvector(clamped * factor + 0.5F, ints);
}

static void round_to_codes(const float *input, size_t count, float top, float factor,
                           uint8_t *codes) {
    size_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        ints vectors[4];
        UNROLL for (size_t k = 0; k < 4; k++) {
            vectors[k] = round_vector(input + i + k * LANES, top, factor);
        }
        store(codes + i, pack(vectors, 4, (shorts){0}));
    }
    for (; i < count; i += LANES) {
        store_narrowed(codes + i, round_vector(input + i, top, factor), MIN(count - i, LANES));
    }
}

/* Rows of whole bytes are worked on as one long row. */
INLINE void join_whole_rows(size_t *row_count, size_t *channel_count) {
    if (*channel_count % CODES_IN_BYTE == 0) {
        *channel_count *= *row_count;
        *row_count = 1;
    }
}

INLINE ints pack_vector(const uint8_t *codes) {
    words bits = load(codes) & 0x03030303;
    bits |= bits >> 6;
    return (ints)((bits | bits >> 12) & UINT8_MAX);
}

static void pack_codes(const uint8_t *codes, size_t row_count, size_t channel_count,
                       uint8_t *packed) {
    join_whole_rows(&row_count, &channel_count);
    const size_t row_bytes = packed_bytes(channel_count);
    for (size_t row = 0; row < row_count; row++, codes += channel_count, packed += row_bytes) {
        size_t i = 0;
        for (; i + LANES <= row_bytes; i += LANES) {
            store_narrowed(packed + i, pack_vector(codes + i * CODES_IN_BYTE), LANES);
        }
        if (i < row_bytes) {
            store_narrowed(packed + i, pack_vector(codes + i * CODES_IN_BYTE), row_bytes - i);
        }
        packed[row_bytes - 1] &=
            UINT8_MAX >> CODE_BITS * (row_bytes * CODES_IN_BYTE - channel_count);
    }
}

static void unpack_codes(const uint8_t *packed, size_t row_count, size_t channel_count,
                         uint8_t *codes) {
    join_whole_rows(&row_count, &channel_count);
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < channel_count; i += VECTOR_BYTES) {
            words bits = (words)load_bytes_as_ints(packed + i / CODES_IN_BYTE);
            bits |= bits << 12;
            store_part(codes + i, (bits | bits << 6) & 0x03030303,
                       MIN(channel_count - i, VECTOR_BYTES));
        }
        packed += packed_bytes(channel_count);
        codes += channel_count;
    }
}

#endif
