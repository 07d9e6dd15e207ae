/* Products of codes and one-bit weights, in the forms that the instruction set has. */
#ifndef PARE_KERNELS_GENERIC_BINARY_H
#define PARE_KERNELS_GENERIC_BINARY_H

#include "kernels/generic/codes.h"

/* Calls `tile` for all the pixels, `most` or else half as many or one at a time. */
#define DEFINE_BINARY_MULTIPLY(name, tile, most)                                                   \
    INLINE void name##_in(const binary_product *job, int vectors) {                                \
        size_t pixel = 0;                                                                          \
        for (; pixel + (most) <= job->pixel_count; pixel += (most)) {                              \
            tile(job, pixel, most, vectors);                                                       \
        }                                                                                          \
        if (pixel + (most) / 2 <= job->pixel_count) {                                              \
            tile(job, pixel, (most) / 2, vectors);                                                 \
            pixel += (most) / 2;                                                                   \
        }                                                                                          \
        for (; pixel < job->pixel_count; pixel++) {                                                \
            tile(job, pixel, 1, vectors);                                                          \
        }                                                                                          \
    }                                                                                              \
    static void name(const binary_product *job) {                                                  \
        if (job->vector_count == 1) {                                                              \
            name##_in(job, 1);                                                                     \
        } else {                                                                                   \
            name##_in(job, BINARY_PANEL_VECTORS);                                                  \
        }                                                                                          \
    }

#ifdef LOOKUP_PIXELS

#define TABLE_BYTES 16

/* A step adds at most 12, so a byte holds the tally of this many. */
#define STEPS_IN_BYTE 21

/* Entry [codes][weights] is the sum of the four codes, each inverted where its weight's bit is set.
 */
#define SUM_OF_CODES(byte) (((byte)&3) + ((byte) >> 2 & 3) + ((byte) >> 4 & 3) + ((byte) >> 6))
#define FOUR_ENTRIES(byte)                                                                         \
    SUM_OF_CODES(byte), SUM_OF_CODES((byte) ^ 3), SUM_OF_CODES((byte) ^ 12),                       \
        SUM_OF_CODES((byte) ^ 15)
#define ONE_TABLE(byte)                                                                            \
    FOUR_ENTRIES(byte), FOUR_ENTRIES((byte) ^ 48), FOUR_ENTRIES((byte) ^ 192),                     \
        FOUR_ENTRIES((byte) ^ 240)
#define FOUR_TABLES(n) ONE_TABLE(n), ONE_TABLE((n) + 1), ONE_TABLE((n) + 2), ONE_TABLE((n) + 3)
#define TABLES_16(n)                                                                               \
    FOUR_TABLES(n), FOUR_TABLES((n) + 4), FOUR_TABLES((n) + 8), FOUR_TABLES((n) + 12)
#define TABLES_64(n) TABLES_16(n), TABLES_16((n) + 16), TABLES_16((n) + 32), TABLES_16((n) + 48)

static _Alignas(TABLE_BYTES) const uint8_t tally_tables[256 * TABLE_BYTES] = {
    TABLES_64(0), TABLES_64(64), TABLES_64(128), TABLES_64(192)};

static void stage_offsets(const uint8_t *packed, size_t pixel_count, size_t pixel_bytes,
                          void *output) {
    uint16_t *offsets = output;
    const size_t count = pixel_count * pixel_bytes;
    size_t i = 0;
    for (; i + SHORT_LANES <= count; i += SHORT_LANES) {
        store(offsets + i, (words)(load_bytes_as_shorts(packed + i) * TABLE_BYTES));
    }
    for (; i < count; i++) {
        offsets[i] = packed[i] * TABLE_BYTES;
    }
}

typedef uint16_t wide_sums __attribute__((vector_size(VECTOR_BYTES)));

/* Bytes are widened in pairs: one sum takes the pairs as they are, and one their upper bytes, which
 * in the end are taken off the first. */
INLINE void lookup_tile(const binary_product *job, size_t first, int pixels, int vectors) {
    const char *inputs[LOOKUP_PIXELS];
    wide_sums pairs[LOOKUP_PIXELS][BINARY_PANEL_VECTORS];
    wide_sums uppers[LOOKUP_PIXELS][BINARY_PANEL_VECTORS];
    UNROLL for (int p = 0; p < pixels; p++) {
        inputs[p] = job->input + job->pixel_offsets[first + p];
        UNROLL for (int v = 0; v < vectors; v++) {
            pairs[p][v] = uppers[p][v] = (wide_sums){0};
        }
    }
    const char *weights = job->weights;
    const uint32_t *last = job->step_offsets + job->step_count;
    for (const uint32_t *step = job->step_offsets; step < last;) {
        octets sums[LOOKUP_PIXELS][BINARY_PANEL_VECTORS] = {0};
        const uint32_t *end = step + MIN(last - step, STEPS_IN_BYTE);
        do {
            words indices[BINARY_PANEL_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++, weights += VECTOR_BYTES) {
                indices[v] = load(weights);
            }
            UNROLL for (int p = 0; p < pixels; p++) {
                const words table =
                    load_table(tally_tables + *(const uint16_t *)(inputs[p] + *step));
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[p][v] = add_looked_up(sums[p][v], table, indices[v]);
                }
            }
        } while (++step < end);
        UNROLL for (int p = 0; p < pixels; p++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                pairs[p][v] += (wide_sums)sums[p][v];
                uppers[p][v] += (wide_sums)sums[p][v] >> 8;
            }
        }
        /* Keeps the wide sums in memory, and the registers for the narrow ones. */
        __asm__("" : "+m"(pairs), "+m"(uppers));
    }
    UNROLL for (int p = 0; p < pixels; p++) {
        int16_t *row = job->tallies + (first + p) * job->tally_stride;
        UNROLL for (int v = 0; v < vectors; v++, row += VECTOR_BYTES) {
            store(row, (words)(pairs[p][v] - (uppers[p][v] << 8)));
            store(row + SHORT_LANES, (words)uppers[p][v]);
        }
    }
}

DEFINE_BINARY_MULTIPLY(multiply_by_lookup, lookup_tile, LOOKUP_PIXELS)

#define LOOKUP_KERNELS                                                                             \
    .binary_forms[BINARY_LOOKUP] = {CPU_BASELINE, IF_KEPT(GROUP_LOOKUP, stage_offsets),            \
                                    IF_KEPT(GROUP_LOOKUP, multiply_by_lookup)}
#endif

#ifdef POPCOUNT_PIXELS

static void stage_planes(const uint8_t *packed, size_t pixel_count, size_t pixel_bytes,
                         void *output) {
    uint32_t *planes = output;
    for (size_t pixel = 0; pixel < pixel_count; pixel++, packed += pixel_bytes) {
        for (size_t i = 0; i < pixel_bytes; i += sizeof(uint64_t)) {
            uint64_t codes;
            memcpy(&codes, packed + i, sizeof codes);
            codes &= UINT64_MAX >> 8 * (sizeof codes - MIN(pixel_bytes - i, sizeof codes));
            const uint64_t lows = codes & 0x5555555555555555;
            const uint64_t highs = codes >> 1 & 0x5555555555555555;
            *planes++ = (uint32_t)(lows | lows >> 31);
            *planes++ = (uint32_t)(highs | highs >> 31);
        }
    }
}

typedef int16_t narrowed __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE void popcount_tile(const binary_product *job, size_t first, int pixels, int vectors) {
    words counts[POPCOUNT_PIXELS][BINARY_PANEL_VECTORS][CODE_BITS] = {0};
    const char *inputs[POPCOUNT_PIXELS];
    UNROLL for (int p = 0; p < pixels; p++) {
        inputs[p] = job->input + job->pixel_offsets[first + p];
    }
    const char *weights = job->weights;
    for (size_t step = 0; step < job->step_count; step++, weights += vectors * VECTOR_BYTES) {
        UNROLL for (int p = 0; p < pixels; p++) {
            UNROLL for (int bit = 0; bit < CODE_BITS; bit++) {
                const words plane =
                    broadcast_word(inputs[p] + job->step_offsets[step] + bit * sizeof(uint32_t));
                UNROLL for (int v = 0; v < vectors; v++) {
                    counts[p][v][bit] =
                        add_bit_counts(counts[p][v][bit], plane ^ load(weights + v * VECTOR_BYTES));
                }
            }
        }
    }
    UNROLL for (int p = 0; p < pixels; p++) {
        int16_t *row = job->tallies + (first + p) * job->tally_stride;
        UNROLL for (int v = 0; v < vectors; v++, row += LANES) {
            const narrowed tallies =
                __builtin_convertvector(counts[p][v][0] + 2 * counts[p][v][1], narrowed);
            memcpy(row, &tallies, sizeof tallies);
        }
    }
}

DEFINE_BINARY_MULTIPLY(multiply_by_popcount, popcount_tile, POPCOUNT_PIXELS)

#define POPCOUNT_KERNELS(features)                                                                 \
    .binary_forms[BINARY_POPCOUNT] = {features, IF_KEPT(GROUP_POPCOUNT, stage_planes),             \
                                      IF_KEPT(GROUP_POPCOUNT, multiply_by_popcount)}
#endif

#endif
