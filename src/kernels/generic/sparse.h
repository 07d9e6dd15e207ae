/* The sparse kernels. The including file defines BUNDLE_FILTERS and these:
 *
 *     transpose_vectors(vectors)          LANES vectors of words, in place
 *     multiply_quads(sum, input, weights) PRODUCT_BYTES; and multiply_floats likewise
 *     pack_quads(vectors, zero_point)     like `pack`, but lane i gets element i of all four */
#include "kernels/generic/finish.h"

#define TILE_VECTORS (SPARSE_TILE_PIXELS / LANES)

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

INLINE void multiply_entry(product_kind kind, int vectors, const char *input, words weights,
                           words *sums) {
    /* With the address in one register, each load can be part of its multiplication. */
    __asm__("" : "+r"(input));
    UNROLL for (int v = 0; v < vectors; v++) {
        words pixels = load(input + v * VECTOR_BYTES);
        sums[v] = kind == PRODUCT_BYTES ? multiply_quads(sums[v], pixels, weights)
                                        : multiply_floats(sums[v], pixels, weights);
    }
}

INLINE void multiply_bundles(product_kind kind, int vectors, bool starts, sparse_product job) {
    for (const sparse_bundle *next = job.bundles; next < job.bundles + job.bundle_count; next++) {
        const sparse_bundle bundle = *next;
        words sums[BUNDLE_FILTERS][TILE_VECTORS];
        UNROLL for (int f = 0; f < BUNDLE_FILTERS; f++) {
            const char *row = job.sums + bundle.filters[f] * SPARSE_ROW_BYTES;
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[f][v] = starts ? broadcast_word(job.biases + bundle.filters[f])
                                    : load(row + v * VECTOR_BYTES);
            }
        }
        const uint16_t *end = job.offsets + (size_t)bundle.entry_count * BUNDLE_FILTERS;
        for (; job.offsets != end; job.offsets += BUNDLE_FILTERS, job.weights += BUNDLE_FILTERS) {
            UNROLL for (int f = 0; f < BUNDLE_FILTERS; f++) {
                multiply_entry(kind, vectors,
                               job.input + (size_t)job.offsets[f] * SPARSE_OFFSET_BYTES,
                               broadcast_word(job.weights + f), sums[f]);
            }
        }
        UNROLL for (int f = 0; f < BUNDLE_FILTERS; f++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                store(job.sums + bundle.filters[f] * SPARSE_ROW_BYTES + v * VECTOR_BYTES,
                      sums[f][v]);
            }
        }
    }
}

INLINE void multiply_sparse(product_kind kind, const sparse_product *job) {
    UNROLL for (int vectors = TILE_VECTORS; vectors > 0; vectors--) {
        if (job->vector_count == vectors && job->biases != NULL) {
            multiply_bundles(kind, vectors, true, *job);
        } else if (job->vector_count == vectors) {
            multiply_bundles(kind, vectors, false, *job);
        }
    }
}

static void multiply_sparse_floats(const sparse_product *job) {
    multiply_sparse(PRODUCT_FLOAT, job);
}

static void multiply_sparse_bytes(const sparse_product *job) {
    multiply_sparse(PRODUCT_BYTES, job);
}

/* Four filters of LANES pixels. `residual` holds their bytes as the result will. */
INLINE words round_quad(bool has_residual, const finisher *state, const char *sums,
                        const float *multipliers, words residual) {
    const epilogue *rule = &state->rule;
    ints rounded[4];
    UNROLL for (int f = 0; f < 4; f++) {
        floats value = to_floats((ints)load(sums + f * SPARSE_ROW_BYTES)) * multipliers[f];
        if (has_residual) {
            value = add_residual(rule, value, (ints)(residual >> 8 * f & UINT8_MAX));
        }
        rounded[f] = round_to_ints(value);
    }
    if (state->bytes.only_saturates) {
        return pack_quads(rounded, (shorts){0});
    }
    return smaller_bytes(
        larger_bytes(pack_quads(rounded, state->bytes.zero_point), state->bytes.low),
        state->bytes.high);
}

/* Rounds first, as bytes are a quarter of the work to turn. For at most LANES pixels, and
 * VECTOR_BYTES filters. */
INLINE void finish_byte_square(bool has_residual, const finisher *state, destination to,
                               const char *sums, size_t pixel_count) {
    words square[LANES] = {0};
    if (has_residual) {
        UNROLL for (size_t i = 0; i < LANES; i++) {
            square[i] = load(to.residual + MIN(i, pixel_count - 1) * to.pixel_bytes);
        }
        transpose_vectors(square);
    }
    const float *multipliers = state->rule.multipliers + to.first_channel;
    UNROLL for (size_t i = 0; i < LANES; i++) {
        if (4 * i < to.channel_count) {
            square[i] = round_quad(has_residual, state, sums + 4 * i * SPARSE_ROW_BYTES,
                                   multipliers + 4 * i, square[i]);
        }
    }
    transpose_vectors(square);
    UNROLL for (size_t i = 0; i < LANES; i++) {
        if (i < pixel_count) {
            store_part(to.output + i * to.pixel_bytes, square[i], to.channel_count);
        }
    }
}

INLINE void finish_bytes(bool has_residual, destination to, const char *sums, size_t pixel_count) {
    const finisher state = {.rule = *to.rule, .bytes = byte_rounding_of(to.rule)};
    for (size_t pixel = 0; pixel < pixel_count; pixel += LANES) {
        for (size_t filter = 0; filter < to.channel_count; filter += VECTOR_BYTES) {
            destination part = destination_from(&to, pixel * to.pixel_bytes + filter);
            part.first_channel += filter;
            part.channel_count = MIN(to.channel_count - filter, VECTOR_BYTES);
            const char *corner = sums + filter * SPARSE_ROW_BYTES + pixel * WORD_BYTES;
            if (part.channel_count == VECTOR_BYTES && pixel + LANES <= pixel_count) {
                part.channel_count = VECTOR_BYTES;
                finish_byte_square(has_residual, &state, part, corner, LANES);
            } else {
                finish_byte_square(has_residual, &state, part, corner,
                                   MIN(pixel_count - pixel, LANES));
            }
        }
    }
}

/* Turns the sums of LANES pixels at a time, and finishes each pixel's filters in order. */
INLINE void finish_words(finish_form form, destination to, const char *sums, size_t pixel_count) {
    const byte_rounding bytes = form.writes_bytes ? byte_rounding_of(to.rule) : (byte_rounding){0};
    const epilogue rule = *to.rule;
    const size_t element_bytes = form.writes_bytes ? 1 : sizeof(float);
    to.rule = &rule;
    for (size_t pixel = 0; pixel < pixel_count; pixel += LANES) {
        words turned[LANES][SPARSE_BLOCK_FILTERS / LANES];
        for (size_t filter = 0; filter < to.channel_count; filter += LANES) {
            words square[LANES];
            UNROLL for (size_t i = 0; i < LANES; i++) {
                square[i] = load(sums + (filter + i) * SPARSE_ROW_BYTES + pixel * WORD_BYTES);
            }
            transpose_vectors(square);
            UNROLL for (size_t i = 0; i < LANES; i++) {
                turned[i][filter / LANES] = square[i];
            }
        }
        for (size_t i = 0; i < MIN(pixel_count - pixel, LANES); i++) {
            for (size_t filter = 0; filter < to.channel_count; filter += LANES) {
                destination part =
                    destination_from(&to, (pixel + i) * to.pixel_bytes + filter * element_bytes);
                part.first_channel += filter;
                const finisher state =
                    finisher_of(form, &part, &bytes, MIN(to.channel_count - filter, LANES));
                finish_row(form, &state, &turned[i][filter / LANES], part.output, part.residual);
            }
        }
    }
}

INLINE void finish_block(bool has_residual, destination to, const char *sums, size_t pixel_count) {
    finish_form form = {.vectors = 1, .has_residual = has_residual};
    if (to.rule->multipliers == NULL && to.channel_count == SPARSE_BLOCK_FILTERS) {
        to.channel_count = SPARSE_BLOCK_FILTERS;
        finish_words(form, to, sums, pixel_count);
    } else if (to.rule->writes_bytes && to.rule->is_bounded) {
        finish_bytes(has_residual, to, sums, pixel_count);
    } else {
        form.is_integer = to.rule->multipliers != NULL;
        form.writes_bytes = to.rule->writes_bytes;
        finish_words(form, to, sums, pixel_count);
    }
}

static void finish_sparse(const destination *to, const char *sums, size_t pixel_count) {
    if (to->residual != NULL) {
        finish_block(true, *to, sums, pixel_count);
    } else {
        finish_block(false, *to, sums, pixel_count);
    }
}

#define GENERIC_SPARSE_KERNELS                                                                     \
    .bundle_filters = BUNDLE_FILTERS, .gather = gather, .multiply_floats = multiply_sparse_floats, \
    .multiply_bytes = multiply_sparse_bytes, .finish = finish_sparse
