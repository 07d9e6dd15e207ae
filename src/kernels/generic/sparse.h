/* The sparse kernels. The including file defines these:
 *
 *     SHARED_VECTORS(kind)                how many vectors of four filters' sums fit the registers
 *     transpose_vectors(vectors)          LANES vectors of words, in place
 *     multiply_quads(sum, input, weights) PRODUCT_BYTES; and multiply_floats likewise
 *     pack_quads(vectors, zero_point)     like `pack`, but lane i gets element i of all four
 *
 * A set that adds bytes in pairs also defines ADDS_BYTE_PAIRS and
 *
 *     multiply_two_quads(sum, inputs, weights)   the same for two of each */
#include "kernels/generic/finish.h"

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

/* With the address in one register, each load can be part of its multiplication. */
INLINE const char *entry_input(const char *input, uint16_t offset) {
    input += (size_t)offset * SPARSE_OFFSET_BYTES;
    __asm__("" : "+r"(input));
    return input;
}

INLINE words multiply_word(product_kind kind, words sum, words input, words weights) {
    return kind == PRODUCT_BYTES ? multiply_quads(sum, input, weights)
                                 : multiply_floats(sum, input, weights);
}

/* Adds the job's next entry to the sums. */
INLINE void multiply_entry(product_kind kind, int vectors, sparse_product *job, words *sums) {
    const char *input = entry_input(job->input, *job->offsets++);
    const words weights = broadcast_word(job->weights++);
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = multiply_word(kind, sums[v], load(input + v * VECTOR_BYTES), weights);
    }
}

/* Adds its next entries, up to `end`, two at a time. */
INLINE void multiply_pairs(product_kind kind, int vectors, sparse_product *job, const uint16_t *end,
                           words *sums) {
#ifdef ADDS_BYTE_PAIRS
    if (kind == PRODUCT_BYTES) {
        for (; job->offsets != end; job->offsets += 2, job->weights += 2) {
            const char *first = entry_input(job->input, job->offsets[0]);
            const char *second = entry_input(job->input, job->offsets[1]);
            const words weights[] = {broadcast_word(job->weights),
                                     broadcast_word(job->weights + 1)};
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
    while (job->offsets != end) {
        multiply_entry(kind, vectors, job, sums);
        multiply_entry(kind, vectors, job, others);
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = kind == PRODUCT_BYTES ? sums[v] + others[v]
                                        : (words)((floats)sums[v] + (floats)others[v]);
    }
}

INLINE void start_sums(int vectors, const sparse_product *job, size_t filter, words *sums) {
    if (job->biases != NULL) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = broadcast_word(job->biases + filter);
        }
        return;
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = load(job->sums + filter * job->pitch + v * VECTOR_BYTES);
    }
}

INLINE void store_sums(int vectors, const sparse_product *job, size_t filter, const words *sums) {
    UNROLL for (int v = 0; v < vectors; v++) {
        store(job->sums + filter * job->pitch + v * VECTOR_BYTES, sums[v]);
    }
}

INLINE void multiply_filters(product_kind kind, int vectors, sparse_product job) {
    for (const sparse_filter *next = job.filters; next < job.filters + job.filter_count; next++) {
        const sparse_filter filter = *next;
        const uint16_t *singles = job.offsets + 2 * (size_t)filter.pair_count;
        words sums[TILE_VECTOR_LIMIT];
        start_sums(vectors, &job, filter.number, sums);
        multiply_pairs(kind, vectors, &job, singles, sums);
        while (job.offsets != singles + filter.single_count) {
            multiply_entry(kind, vectors, &job, sums);
        }
        store_sums(vectors, &job, filter.number, sums);
    }
}

INLINE void multiply_sparse(product_kind kind, const sparse_product *job) {
    UNROLL for (int vectors = TILE_VECTOR_LIMIT; vectors > 0; vectors--) {
        if (job->vector_count == vectors) {
            multiply_filters(kind, vectors, *job);
        }
    }
}

static void multiply_sparse_floats(const sparse_product *job) {
    multiply_sparse(PRODUCT_FLOAT, job);
}

static void multiply_sparse_bytes(const sparse_product *job) {
    multiply_sparse(PRODUCT_BYTES, job);
}

/* Each vector of input is loaded once for four filters. */
INLINE void multiply_sharing_filters(product_kind kind, int vectors, sparse_product job) {
    for (const sparse_filter *next = job.filters; next < job.filters + job.filter_count; next++) {
        const sparse_filter filter = *next;
        words sums[SHARING_FILTERS][TILE_VECTOR_LIMIT];
        UNROLL for (size_t f = 0; f < SHARING_FILTERS; f++) {
            start_sums(vectors, &job, filter.number + f, sums[f]);
        }
        for (const uint16_t *end = job.offsets + filter.single_count; job.offsets != end;) {
            const char *input = entry_input(job.input, *job.offsets++);
            words pixels[TILE_VECTOR_LIMIT];
            UNROLL for (int v = 0; v < vectors; v++) {
                pixels[v] = load(input + v * VECTOR_BYTES);
            }
            UNROLL for (int f = 0; f < SHARING_FILTERS; f++) {
                const words weights = broadcast_word(job.weights++);
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[f][v] = kind == PRODUCT_BYTES
                                     ? multiply_quads(sums[f][v], pixels[v], weights)
                                     : multiply_add(kind, sums[f][v], pixels[v], weights);
                }
            }
        }
        UNROLL for (size_t f = 0; f < SHARING_FILTERS; f++) {
            store_sums(vectors, &job, filter.number + f, sums[f]);
        }
    }
}

/* In near-equal parts of the tile, as the sums of a whole one do not fit the registers. */
INLINE void multiply_shared(product_kind kind, sparse_product job) {
    for (int parts = (int)divide_up(job.vector_count, SHARED_VECTORS(kind)); parts > 0; parts--) {
        const int count = (int)divide_up(job.vector_count, parts);
        UNROLL for (int vectors = SHARED_VECTORS(kind); vectors > 0; vectors--) {
            if (count == vectors) {
                multiply_sharing_filters(kind, vectors, job);
            }
        }
        job.vector_count -= count;
        job.input += count * VECTOR_BYTES;
        job.sums += count * VECTOR_BYTES;
    }
}

static void multiply_shared_floats(const sparse_product *job) {
    multiply_shared(PRODUCT_FLOAT, *job);
}

static void multiply_shared_bytes(const sparse_product *job) {
    multiply_shared(PRODUCT_BYTES, *job);
}

/* Four filters of LANES pixels. `residual` holds their bytes as the result will. */
INLINE words round_quad(finish_form form, const finisher *state, const char *sums, size_t pitch,
                        const floats multipliers[4], words residual) {
    const epilogue *rule = &state->rule;
    ints rounded[4];
    UNROLL for (size_t f = 0; f < 4; f++) {
        floats value = to_floats((ints)load(sums + f * pitch)) * multipliers[f];
        if (form.has_residual) {
            value = add_residual(rule, value, (ints)(residual >> 8 * f & UINT8_MAX));
        }
        rounded[f] =
            round_to_ints(form.is_bounded ? value : clamp_for_rounding(value, rule->output));
    }
    if (state->bytes.only_saturates) {
        return pack_quads(rounded, (shorts){0});
    }
    return smaller_bytes(
        larger_bytes(pack_quads(rounded, state->bytes.zero_point), state->bytes.low),
        state->bytes.high);
}

INLINE void finish_tile_bytes(finish_form form, finisher state, tile_destination to,
                              const char *sums) {
    for (size_t filter = 0; filter < to.filter_count; filter += 4) {
        floats multipliers[4];
        UNROLL for (size_t f = 0; f < 4; f++) {
            multipliers[f] = broadcast_float(state.rule.multipliers[to.first_filter + filter + f]);
        }
        const size_t row = filter / 4 * to.pitch;
        for (size_t at = 0; at < to.vector_count * VECTOR_BYTES; at += VECTOR_BYTES) {
            const words residual = form.has_residual ? load(to.residual + row + at) : (words){0};
            store(to.output + row + at, round_quad(form, &state, sums + filter * to.pitch + at,
                                                   to.pitch, multipliers, residual));
        }
    }
}

/* To finish_row, a vector of one filter's pixels is as good as one of a pixel's filters. */
INLINE void finish_tile_floats(finish_form form, tile_destination to, const char *sums) {
    finisher state = {.rule = *to.rule, .channel_count = LANES};
    for (size_t filter = 0; filter < to.filter_count; filter++) {
        if (form.is_integer) {
            state.multipliers[0] =
                broadcast_float(state.rule.multipliers[to.first_filter + filter]);
        }
        const size_t row = filter * to.pitch;
        for (size_t at = row; at < row + to.vector_count * VECTOR_BYTES; at += VECTOR_BYTES) {
            const words sum = load(sums + at);
            finish_row(form, &state, &sum, to.output + at,
                       form.has_residual ? to.residual + at : NULL);
        }
    }
}

INLINE void finish_tile_as(bool has_residual, const tile_destination *to, const char *sums) {
    finish_form form = {.vectors = 1, .has_residual = has_residual};
    if (to->rule->multipliers == NULL) {
        finish_tile_floats(form, *to, sums);
        return;
    }
    form.is_integer = true;
    if (!to->rule->writes_bytes) {
        finish_tile_floats(form, *to, sums);
        return;
    }
    finisher state = {.rule = *to->rule, .bytes = byte_rounding_of(to->rule)};
    if (!state.rule.is_bounded) {
        finish_tile_bytes(form, state, *to, sums);
        return;
    }
    form.is_bounded = true;
    if (has_residual && state.rule.sum.b_zero_point == 0) {
        /* As after a ReLU. Spelled out, so that the subtraction goes. */
        state.rule.sum.b_zero_point = 0;
        finish_tile_bytes(form, state, *to, sums);
        return;
    }
    finish_tile_bytes(form, state, *to, sums);
}

static void finish_tile(const tile_destination *to, const char *sums) {
    if (to->residual != NULL) {
        finish_tile_as(true, to, sums);
    } else {
        finish_tile_as(false, to, sums);
    }
}

#define SPARSE_ROW(name, group, ...) .name = IF_KEPT(group, name),
#define GENERIC_SPARSE_KERNELS SPARSE_KERNEL_LIST(SPARSE_ROW)
