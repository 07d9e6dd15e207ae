/* The sparse kernels. The including file defines these:
 *
 *     SHARED_VECTORS                  how many vectors of four filters' sums fit the registers
 *     transpose_vectors(vectors)      LANES vectors of words, in place
 *     multiply_floats(sum, x, w)      as multiply_add; the load of x may become part of it
 *     byte_of_words(vector, number)   that byte of each word, as ints
 *     pack_mixed(vectors, n, zero)    like `pack`, but in whatever order is fastest
 *     order_mixed(bytes)              of four vectors so packed: word i gets element i of each
 *     interleave_mixed(rows)          of four such packs: word i of rows[v] gets, from each pack,
 *                                     element i of its vector v
 *
 * A set without PRODUCT_BYTES defines ADDS_BYTE_PAIRS and
 *
 *     multiply_quads(sum, x, w)       that product, for weights whose pairs of products fit an
 * int16 multiply_two_quads(sum, xs, ws) the same for two of each */
#include "kernels/generic/finish.h"

#include <math.h>

/* Keeps an address in one register. Else GCC works out those of all of its vectors ahead, and runs
 * out of registers for them. */
#define PIN(pointer) __asm__("" : "+r"(pointer))

/* So many words of a tile stay in the first-level cache while each of their vectors is shifted. */
#define SHIFT_WORDS 16

static void gather(const char *const *pixels, int vector_count, size_t offset, size_t square_count,
                   char *output, size_t pitch) {
    for (int v = 0; v < vector_count; v++, pixels += LANES) {
        char *target = output + v * VECTOR_BYTES;
        for (size_t at = offset; at < offset + square_count * VECTOR_BYTES; at += VECTOR_BYTES) {
            words square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = load(pixels[i] + at);
            }
            transpose_vectors(square);
            UNROLL for (int i = 0; i < LANES; i++) {
                store(target, square[i]);
                target += pitch;
            }
        }
    }
}

static void scatter(const char *tile, size_t pitch, block_size size, char *output) {
    for (size_t pixel = 0; pixel < size.rows; pixel += LANES) {
        const char *source = tile + pixel * WORD_BYTES;
        for (size_t at = 0; at < size.columns; at += VECTOR_BYTES) {
            words square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = load(source);
                source += pitch;
            }
            transpose_vectors(square);
            char *target = output + pixel * size.stride + at;
            if (pixel + LANES <= size.rows && at + VECTOR_BYTES <= size.columns) {
                UNROLL for (size_t i = 0; i < LANES; i++) {
                    store(target + i * size.stride, square[i]);
                }
                continue;
            }
            /* A copy, so that the square stays in registers where it is whole. */
            words rows[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                rows[i] = square[i];
            }
            for (size_t i = 0; i < MIN(size.rows - pixel, LANES); i++) {
                store_part(target + i * size.stride, rows[i], MIN(size.columns - at, VECTOR_BYTES));
            }
        }
    }
}

INLINE void shift_run(bool skips_pixels, bool is_first, const tile_shift *job, const lane_run *run,
                      size_t word_count) {
    const words mask = (words)((((words){0} + run->lanes) >> (words){LANE_NUMBERS} & 1) != 0);
    const words padding = broadcast_word(&job->padding) & ~mask;
    const char *source = job->input + (size_t)run->source * WORD_BYTES;
    char *target = job->output + run->vector * VECTOR_BYTES;
    UNROLL for (size_t i = 0; i < word_count; i++, source += job->input_pitch) {
        PIN(source);
        PIN(target);
        words pixels = load(source);
        if (skips_pixels) {
            pixels = __builtin_shufflevector(pixels, load(source + VECTOR_BYTES), EVERY_OTHER(0));
        }
        store(target, is_first ? (pixels & mask) | padding : choose(mask, pixels, load(target)));
        target += job->pitch;
    }
}

INLINE void shift_words(const tile_shift *job, size_t word_count) {
    for (const lane_run *run = job->runs; run < job->runs + job->run_count; run++) {
        if (word_count == 1) {
            shift_run(job->skips_pixels, run->is_first, job, run, word_count);
        } else if (job->skips_pixels && run->is_first) {
            shift_run(true, true, job, run, word_count);
        } else if (job->skips_pixels) {
            shift_run(true, false, job, run, word_count);
        } else if (run->is_first) {
            shift_run(false, true, job, run, word_count);
        } else {
            shift_run(false, false, job, run, word_count);
        }
    }
}

static void shift_tile(const tile_shift *job) {
    tile_shift rest = *job;
    while (rest.word_count > 0) {
        const size_t count = rest.word_count < SHIFT_WORDS ? 1 : SHIFT_WORDS;
        if (count == SHIFT_WORDS) {
            shift_words(&rest, SHIFT_WORDS);
        } else {
            shift_words(&rest, 1);
        }
        rest.word_count -= count;
        rest.input += count * rest.input_pitch;
        rest.output += count * rest.pitch;
    }
}

/* What finishing needs, worked out once for all of a product's filters. */
typedef struct tile_finisher {
    byte_rounding bytes;
    epilogue rule;
    tile_destination to;
    size_t pitch;
    bool has_own_step; /* The layer's result is clamped, rounded or scaled before its residual. */
} tile_finisher;

/* Its members are then read where they are used, which leaves the registers to the sums. */
INLINE const tile_finisher *start_finisher(const sparse_product *job, tile_finisher *state) {
    if (job->to.rule == NULL) {
        return NULL;
    }
    const epilogue *rule = job->to.rule;
    *state = (tile_finisher){byte_rounding_of(rule), *rule, job->to, job->pitch,
                             rule->inner.low > -INFINITY || rule->inner.high < INFINITY ||
                                 rule->sum.a_ratio != 1 || rule->sum.a_rounder != 0};
    __asm__("" : "+r"(state) : : "memory");
    return state;
}

/* The next functions take one filter's sums through the steps of finish_row. Each step is done for
 * all vectors, so its test costs little, and the steps need no variants. `at` is the offset of the
 * first vector in its row of the tile. */
INLINE void scale_filter(int vectors, const tile_finisher *state, size_t filter, words *sums) {
    const floats multiplier = broadcast_float(state->to.multipliers[filter]);
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = (words)(to_floats((ints)sums[v]) * multiplier);
    }
}

INLINE void write_float_filter(int vectors, const tile_finisher *state, size_t filter, size_t at,
                               words *values) {
    const epilogue *rule = &state->rule;
    if (filter >= state->to.filter_count) {
        return;
    }
    if (state->to.residual != NULL) {
        const char *residual = state->to.residual + filter * state->pitch + at;
        PIN(residual);
        UNROLL for (int v = 0; v < vectors; v++) {
            values[v] = (words)(clamp_floats((floats)values[v], rule->inner.low, rule->inner.high) +
                                (floats)load(residual + v * VECTOR_BYTES));
        }
    }
    const rounding bounds = rule->output;
    char *output = state->to.output + filter * state->pitch + at;
    PIN(output);
    UNROLL for (int v = 0; v < vectors; v++) {
        store(output + v * VECTOR_BYTES,
              (words)clamp_floats((floats)values[v], bounds.low, bounds.high));
    }
}

INLINE void add_residual_bytes(int vectors, const tile_finisher *state, size_t filter, size_t at,
                               int32_t zero_point, words *values) {
    const char *residual = state->to.residual + filter / 4 * state->pitch + at;
    PIN(residual);
    UNROLL for (int v = 0; v < vectors; v++) {
        const ints other = byte_of_words(load(residual + v * VECTOR_BYTES), filter % 4);
        values[v] =
            (words)((floats)values[v] + to_floats(other - zero_point) * state->rule.sum.b_ratio);
    }
}

/* Leaves ints that are yet to get the zero point and the bounds. */
INLINE void round_filter(int vectors, const tile_finisher *state, size_t filter, size_t at,
                         words *values) {
    const epilogue *rule = &state->rule;
    if (state->to.residual != NULL) {
        if (state->has_own_step) {
            UNROLL for (int v = 0; v < vectors; v++) {
                const floats own =
                    clamp_for_rounding((floats)values[v], rule->inner) + rule->sum.a_rounder;
                values[v] = (words)((own - rule->sum.a_rounder) * rule->sum.a_ratio);
            }
        }
        if (rule->sum.b_zero_point == 0) {
            add_residual_bytes(vectors, state, filter, at, 0, values);
        } else {
            add_residual_bytes(vectors, state, filter, at, rule->sum.b_zero_point, values);
        }
    }
    if (__builtin_expect(!rule->is_bounded, false)) {
        UNROLL for (int v = 0; v < vectors; v++) {
            values[v] = (words)clamp_for_rounding((floats)values[v], rule->output);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        values[v] = (words)round_to_ints((floats)values[v]);
    }
}

INLINE words pack_bounded(const tile_finisher *state, const words *rounded, int count) {
    const byte_rounding *rule = &state->bytes;
    ints vectors[4] = {0};
    UNROLL for (int v = 0; v < count; v++) {
        vectors[v] = (ints)rounded[v];
    }
    if (rule->only_saturates) {
        return pack_mixed(vectors, count, (shorts){0});
    }
    return smaller_bytes(larger_bytes(pack_mixed(vectors, count, rule->zero_point), rule->low),
                         rule->high);
}

INLINE void start_sums(int vectors, const sparse_product *job, size_t filter, words *sums) {
    if (job->biases != NULL) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = broadcast_word(job->biases + filter);
        }
        return;
    }
    const char *row = job->sums + filter * job->pitch;
    PIN(row);
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = load(row + v * VECTOR_BYTES);
    }
}

/* Filters come in the order of their lengths, which the CPU cannot foresee. */
INLINE void fetch_sums(int vectors, const sparse_product *job, size_t filter) {
    const char *row = job->sums + filter * job->pitch;
    PIN(row);
    UNROLL for (size_t at = 0; at < vectors * VECTOR_BYTES; at += 64) {
        __builtin_prefetch(row + at);
    }
}

/* Stores a filter's sums, or the floats that they end as; or else returns true, and leaves them
 * rounded for the caller to pack. */
INLINE bool end_sums(product_kind kind, int vectors, const sparse_product *job,
                     const tile_finisher *state, size_t filter, size_t at, words *sums) {
    if (state == NULL) {
        char *row = job->sums + filter * job->pitch;
        PIN(row);
        UNROLL for (int v = 0; v < vectors; v++) {
            store(row + v * VECTOR_BYTES, sums[v]);
        }
        return false;
    }
    if (kind == PRODUCT_BYTES) {
        scale_filter(vectors, state, filter, sums);
    }
    if (kind != PRODUCT_BYTES || __builtin_expect(!state->rule.writes_bytes, false)) {
        write_float_filter(vectors, state, filter, at, sums);
        return false;
    }
    round_filter(vectors, state, filter, at, sums);
    return true;
}

INLINE const char *entry_input(const sparse_product *job, size_t entry) {
    const char *input = job->input + (size_t)job->offsets[entry] * SPARSE_OFFSET_BYTES;
    PIN(input);
    return input;
}

#ifndef ADDS_BYTE_PAIRS
INLINE words multiply_quads(words sum, words input, words weights) {
    return multiply_add(PRODUCT_BYTES, sum, input, weights);
}
#endif

INLINE void multiply_entry(product_kind kind, int vectors, const sparse_product *job, size_t entry,
                           words *sums) {
    const char *input = entry_input(job, entry);
    const words weights = broadcast_word(job->weights + entry);
    UNROLL for (int v = 0; v < vectors; v++) {
        const words pixels = load(input + v * VECTOR_BYTES);
        sums[v] = kind == PRODUCT_BYTES ? multiply_quads(sums[v], pixels, weights)
                                        : multiply_floats(sums[v], pixels, weights);
    }
}

/* Adds some entries to the sums, two at a time. */
INLINE void multiply_pairs(product_kind kind, int vectors, const sparse_product *job, size_t entry,
                           size_t end, words *sums) {
#ifdef ADDS_BYTE_PAIRS
    if (kind == PRODUCT_BYTES) {
        for (; entry != end; entry += 2) {
            const char *first = entry_input(job, entry);
            const char *second = entry_input(job, entry + 1);
            const words weights[] = {broadcast_word(job->weights + entry),
                                     broadcast_word(job->weights + entry + 1)};
            UNROLL for (int v = 0; v < vectors; v++) {
                const words inputs[] = {load(first + v * VECTOR_BYTES),
                                        load(second + v * VECTOR_BYTES)};
                sums[v] = multiply_two_quads(sums[v], inputs, weights);
            }
        }
        return;
    }
#endif
    if (vectors > NARROW_TILE_VECTORS) {
        return;
    }
    words others[NARROW_TILE_VECTORS] = {0};
    for (; entry != end; entry += 2) {
        multiply_entry(kind, vectors, job, entry, sums);
        multiply_entry(kind, vectors, job, entry + 1, others);
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = kind == PRODUCT_BYTES ? sums[v] + others[v]
                                        : (words)((floats)sums[v] + (floats)others[v]);
    }
}

/* The bytes of a filter's pixels, until those of its neighbours are there too. */
typedef words packed_filter[TILE_VECTOR_LIMIT / 4];

INLINE void write_packed_filters(int vectors, const tile_finisher *state, packed_filter *packed) {
    char *output = state->to.output;
    const size_t pitch = state->pitch;
    for (packed_filter *end = packed + state->to.filter_count; packed < end; packed += 4) {
        PIN(output);
        UNROLL for (int v = 0; v < vectors; v += 4) {
            words rows[] = {packed[0][v / 4], packed[1][v / 4], packed[2][v / 4], packed[3][v / 4]};
            interleave_mixed(rows);
            UNROLL for (int i = 0; i < MIN(vectors - v, 4); i++) {
                store(output + (v + i) * VECTOR_BYTES, rows[i]);
            }
        }
        output += pitch;
    }
}

INLINE void multiply_filters(product_kind kind, int vectors, sparse_product job,
                             const tile_finisher *state, packed_filter *packed) {
    size_t entry = 0;
    for (const sparse_filter *next = job.filters; next < job.filters + job.filter_count; next++) {
        const size_t filter = next->number;
        words sums[TILE_VECTOR_LIMIT];
        start_sums(vectors, &job, filter, sums);
        if (job.biases == NULL) {
            fetch_sums(vectors, &job, next[SPARSE_SPARE_FILTERS].number);
        }
        multiply_pairs(kind, vectors, &job, entry, entry + 2 * (size_t)next->pair_count, sums);
        entry += 2 * (size_t)next->pair_count;
        for (const size_t end = entry + next->single_count; entry != end; entry++) {
            multiply_entry(kind, vectors, &job, entry, sums);
        }
        if (end_sums(kind, vectors, &job, state, filter, 0, sums)) {
            UNROLL for (int v = 0; v < vectors; v += 4) {
                packed[filter][v / 4] = pack_bounded(state, sums + v, MIN(vectors - v, 4));
            }
        }
    }
    if (kind == PRODUCT_BYTES && state != NULL && state->rule.writes_bytes) {
        write_packed_filters(vectors, state, packed);
    }
}

INLINE void multiply_sparse(product_kind kind, const sparse_product *job) {
    packed_filter packed[SPARSE_BLOCK_FILTERS];
    tile_finisher finishing;
    const tile_finisher *state = start_finisher(job, &finishing);
    UNROLL for (int vectors = TILE_VECTOR_LIMIT; vectors > 0; vectors--) {
        if (job->vector_count == vectors) {
            multiply_filters(kind, vectors, *job, state, packed);
        }
    }
}

static void multiply_sparse_floats(const sparse_product *job) {
    multiply_sparse(PRODUCT_FLOAT, job);
}

/* An emitted library keeps some tiles for integers if its model has any integer layer. */
#define KEEPS_INTEGERS (KEPT_TILES(PRODUCT_INT16) != 0)

static void multiply_sparse_bytes(const sparse_product *job) {
    if (KEEPS_INTEGERS) {
        multiply_sparse(PRODUCT_BYTES, job);
    }
}

/* Each vector of input is loaded once for four filters. */
INLINE void multiply_sharing_filters(product_kind kind, int vectors, sparse_product job,
                                     const tile_finisher *state, size_t at) {
    size_t entry = 0;
    for (const sparse_filter *next = job.filters; next < job.filters + job.filter_count; next++) {
        const size_t first = (size_t)next->number / SHARING_FILTERS * SHARING_FILTERS;
        words sums[SHARING_FILTERS][SHARED_VECTORS];
        UNROLL for (size_t f = 0; f < SHARING_FILTERS; f++) {
            start_sums(vectors, &job, first + f, sums[f]);
        }
        for (const size_t end = entry + next->single_count; entry != end; entry++) {
            const char *input = entry_input(&job, entry);
            words pixels[SHARED_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) {
                pixels[v] = load(input + v * VECTOR_BYTES);
            }
            UNROLL for (size_t f = 0; f < SHARING_FILTERS; f++) {
                const words weights = broadcast_word(job.weights + entry * SHARING_FILTERS + f);
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[f][v] = multiply_add(kind, sums[f][v], pixels[v], weights);
                }
            }
        }
        bool is_rounded = false;
        UNROLL for (size_t f = 0; f < SHARING_FILTERS; f++) {
            is_rounded = end_sums(kind, vectors, &job, state, first + f, at, sums[f]);
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            if (is_rounded) {
                const words quad[] = {sums[0][v], sums[1][v], sums[2][v], sums[3][v]};
                store(state->to.output + first / 4 * job.pitch + at + v * VECTOR_BYTES,
                      order_mixed(pack_bounded(state, quad, 4)));
            }
        }
    }
}

/* In near-equal parts of the tile, as the sums of a whole one do not fit the registers. */
INLINE void multiply_shared(product_kind kind, sparse_product job) {
    tile_finisher finishing;
    const tile_finisher *state = start_finisher(&job, &finishing);
    size_t at = 0;
    for (int parts = (int)divide_up(job.vector_count, SHARED_VECTORS); parts > 0; parts--) {
        const int count = (int)divide_up(job.vector_count, parts);
        UNROLL for (int vectors = SHARED_VECTORS; vectors > 0; vectors--) {
            if (count == vectors) {
                multiply_sharing_filters(kind, vectors, job, state, at);
            }
        }
        job.vector_count -= count;
        job.input += count * VECTOR_BYTES;
        job.sums += count * VECTOR_BYTES;
        at += count * VECTOR_BYTES;
    }
}

static void multiply_shared_floats(const sparse_product *job) {
    multiply_shared(PRODUCT_FLOAT, *job);
}

#define SPARSE_ROW(name, group, ...) .name = IF_KEPT(group, name),

#ifdef ADDS_BYTE_PAIRS
#define GENERIC_SPARSE_KERNELS .adds_byte_pairs = true, COMMON_SPARSE_KERNEL_LIST(SPARSE_ROW)
#else
static void multiply_shared_bytes(const sparse_product *job) {
    if (KEEPS_INTEGERS) {
        multiply_shared(PRODUCT_BYTES, *job);
    }
}

#define GENERIC_SPARSE_KERNELS SPARSE_KERNEL_LIST(SPARSE_ROW)
#endif
