/* The kernels of kernels/paired.h. The including file defines PAIRED_QUADS, how many quads' sums of
 * two vectors fit the registers, and GROUP_RUNS(kind). */
#include "kernels/generic/pack_quads.h"

/* Long panels are taken in chunks of at least this size, each of which stays in the first-level
 * cache while up to so many rows pass. */
#define CHUNK_BYTES (1536 * LANES)
#define CHUNK_ROWS 112

/* Unrolled, a run of the larger tile makes GCC copy its sums from register to register. */
#if PAIRED_QUADS > 1
#define UNROLL_RUN _Pragma("GCC unroll 1")
#else
#define UNROLL_RUN UNROLL
#endif

typedef words paired_sums[TILE_ROW_LIMIT][PANEL_VECTORS];

/* The place of a tile in its rows and its weights. */
typedef struct paired_cursor {
    const char *quads[PAIRED_QUADS];
    const char *weights;
} paired_cursor;

INLINE words quad_word(const paired_cursor *at, int row, int word) {
    return broadcast_word(at->quads[row / QUAD_ROWS] + word * QUAD_WORD_BYTES +
                          (size_t)(row % QUAD_ROWS) * WORD_BYTES);
}

INLINE void load_columns(const paired_cursor *at, int vectors, int word, words *columns) {
    UNROLL for (int v = 0; v < vectors; v++) {
        columns[v] = load(at->weights + (word * vectors + v) * VECTOR_BYTES);
    }
}

INLINE void advance(paired_cursor *at, int rows, int vectors, int word_count) {
    UNROLL for (int quad = 0; quad < rows / QUAD_ROWS; quad++) {
        at->quads[quad] += word_count * QUAD_WORD_BYTES;
    }
    at->weights += VECTOR_BYTES * word_count * vectors;
}

/* One word of the rows from `first` to `end`, as usual. */
INLINE void multiply_plainly(product_kind kind, int first, int end, int vectors,
                             const paired_cursor *at, int word, paired_sums sums) {
    words columns[PAIRED_PANEL_VECTORS];
    load_columns(at, vectors, word, columns);
    UNROLL for (int r = first; r < end; r++) {
        const words input = quad_word(at, r, word);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = multiply_add(kind, sums[r][v], input, columns[v]);
        }
    }
}

/* The next word of each of a group's runs. A quad's third follows its pairs at once, so that
 * neither kind of pipe waits for long. */
INLINE void multiply_runs(product_kind kind, int rows, int vectors, const paired_cursor *at,
                          paired_sums sums) {
    words w0[PAIRED_PANEL_VECTORS];
    words w1[PAIRED_PANEL_VECTORS];
    load_columns(at, vectors, 0, w0);
    load_columns(at, vectors, RUN_WORDS, w1);
    UNROLL for (int r = 0; r < rows; r++) {
        const words a0 = quad_word(at, r, 0);
        const words a1 = quad_word(at, r, RUN_WORDS);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = multiply_add(kind, sums[r][v], add_elements(kind, a0, w1[v]),
                                      add_elements(kind, a1, w0[v]));
        }
        if (GROUP_RUNS(kind) == 3 && (r + 1) % QUAD_ROWS == 0) {
            multiply_plainly(kind, r + 1 - QUAD_ROWS, r + 1, vectors, at, 2 * RUN_WORDS, sums);
        }
    }
}

INLINE const quad_header *header_of_row(const product *job, const char *first, int row) {
    return (const quad_header *)(first + row / QUAD_ROWS * quad_bytes(job->word_count));
}

/* Sums start as the terms of their row and their column. */
INLINE void start_sums(product_kind kind, int rows, int vectors, const product *job,
                       const char *first, paired_sums sums) {
    const words *terms = (const words *)job->weights + PANEL_TERMS * vectors;
    UNROLL for (int r = 0; r < rows; r++) {
        const words own = broadcast_word(&header_of_row(job, first, r)->terms[r % QUAD_ROWS]);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = kind == PRODUCT_FLOAT ? add_elements(kind, own, terms[v]) : own + terms[v];
        }
    }
}

/* Adds some words of the quads from `first` on. The first word starts a group. Unless `pairs`, all
 * are multiplied as usual. */
INLINE void add_words(product_kind kind, int rows, int vectors, bool pairs, const product *job,
                      const char *first, span chunk, weight_fetcher *fetcher, paired_sums sums) {
    const size_t group_words = (size_t)GROUP_RUNS(kind) * RUN_WORDS;
    const size_t row_bytes = vectors * VECTOR_BYTES;
    paired_cursor at = {.weights = (const char *)job->weights +
                                   (PANEL_HEADER_WORDS + chunk.first) * row_bytes};
    UNROLL for (int quad = 0; quad < rows / QUAD_ROWS; quad++) {
        at.quads[quad] = (const char *)(header_of_row(job, first, quad * QUAD_ROWS) + 1) +
                         chunk.first * QUAD_WORD_BYTES;
    }
    const size_t count = chunk.end - chunk.first;
    const char *end = at.weights + count * row_bytes;
    const char *groups_end = pairs ? end - count % group_words * row_bytes : at.weights;
    weight_fetcher ahead = *fetcher;
    while (at.weights != groups_end) {
        fetch_step(&ahead);
        UNROLL_RUN for (int word = 0; word < RUN_WORDS; word++) {
            multiply_runs(kind, rows, vectors, &at, sums);
            advance(&at, rows, vectors, 1);
        }
        advance(&at, rows, vectors, (int)group_words - RUN_WORDS);
    }
    *fetcher = ahead;
    for (; at.weights != end; advance(&at, rows, vectors, 1)) {
        multiply_plainly(kind, 0, rows, vectors, &at, 0, sums);
    }
}

INLINE void undo_scales(int rows, int vectors, const product *job, const char *first,
                        paired_sums sums) {
    const floats *scales = (const floats *)job->weights + PANEL_SCALES * vectors;
    UNROLL for (int r = 0; r < rows; r++) {
        const floats own = broadcast_float(header_of_row(job, first, r)->scales[r % QUAD_ROWS]);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = (words)((floats)sums[r][v] * own * scales[v]);
        }
    }
}

/* Whether some row of these quads, or the panel, cannot be paired. */
INLINE bool has_plain_rows(product_kind kind, int rows, int vectors, const product *job,
                           const char *first) {
    if (kind != PRODUCT_FLOAT) {
        return kind == PRODUCT_INT16 &&
               ((const words *)job->weights)[PANEL_SCALES * vectors][0] == 0;
    }
    uint32_t any = 0;
    UNROLL for (int r = 0; r < rows; r++) {
        any |= header_of_row(job, first, r)->is_plain[r % QUAD_ROWS];
    }
    return any != 0;
}

/* Computes those rows again, into their stored sums. The others keep theirs, so that a row's result
 * does not depend on its neighbours. */
INLINE void replace_plain_rows(product_kind kind, int rows, int vectors, const product *job,
                               const char *quad, words *output) {
    for (int row = 0; row < rows; row += QUAD_ROWS, quad += quad_bytes(job->word_count)) {
        paired_sums sums;
        UNROLL for (int i = 0; i < QUAD_ROWS * vectors; i++) {
            sums[i / vectors][i % vectors] = (words){0};
        }
        add_words(kind, QUAD_ROWS, vectors, false, job, quad, (span){0, job->word_count},
                  &(weight_fetcher){0}, sums);
        if (kind == PRODUCT_FLOAT) {
            undo_scales(QUAD_ROWS, vectors, job, quad, sums);
        }
        UNROLL for (int i = 0; i < QUAD_ROWS * vectors; i++) {
            if (kind != PRODUCT_FLOAT || ((const quad_header *)quad)->is_plain[i / vectors] != 0) {
                output[row * vectors + i] = sums[i / vectors][i % vectors];
            }
        }
    }
}

INLINE void finish_paired_tile(product_kind kind, int rows, int vectors, tiling *shared, size_t row,
                               paired_sums sums) {
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        words *sum = &sums[i / vectors][i % vectors];
        const words biases = shared->initial_sums[i % vectors];
        *sum = kind == PRODUCT_FLOAT ? add_elements(kind, *sum, biases) : *sum + biases;
    }
    finish_tile(kind, rows, vectors, shared, row, sums);
}

/* From the complete sums of a tile to where they belong. */
INLINE void deliver_tile(product_kind kind, int rows, int vectors, tiling *shared, size_t row,
                         const char *first, paired_sums sums) {
    const product *job = shared->job;
    const bool is_mixed = has_plain_rows(kind, rows, vectors, job, first);
    if (kind == PRODUCT_FLOAT) {
        undo_scales(rows, vectors, job, first, sums);
    }

    /* Only the commonest tile is worth the code of an epilogue. */
    if (rows == PAIRED_QUADS * QUAD_ROWS && vectors == PAIRED_PANEL_VECTORS &&
        finishes_here(kind, shared) && !is_mixed && row == shared->batch.first_row &&
        row + rows <= job->row_count) {
        finish_paired_tile(kind, rows, vectors, shared, row, sums);
        return;
    }
    words *output = (words *)batch_place(&shared->batch, vectors, row);
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        output[i] = sums[i / vectors][i % vectors];
    }
    if (__builtin_expect(is_mixed, false)) {
        replace_plain_rows(kind, rows, vectors, job, first, output);
    }
    batch_end_rows(&shared->batch, row + rows);
}

/* One chunk of words of one tile. Its sums wait in `partial` for the next chunk. */
INLINE void paired_tile(product_kind kind, int rows, int vectors, tiling *shared, size_t row,
                        span chunk, words *partial) {
    const product *job = shared->job;
    const char *first = job->input + row / QUAD_ROWS * quad_bytes(job->word_count);
    if (chunk.end == job->word_count && job->fetches_destination) {
        fetch_destination(rows, &job->to, row);
    }
    paired_sums sums;
    if (chunk.first == 0) {
        start_sums(kind, rows, vectors, job, first, sums);
    } else {
        UNROLL for (int i = 0; i < rows * vectors; i++) {
            sums[i / vectors][i % vectors] = partial[i];
        }
    }
    add_words(kind, rows, vectors, true, job, first, chunk, &shared->fetcher, sums);
    if (chunk.end == job->word_count) {
        deliver_tile(kind, rows, vectors, shared, row, first, sums);
        return;
    }
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        partial[i] = sums[i / vectors][i % vectors];
    }
}

INLINE void multiply_quads_by(product_kind kind, int vectors, const product *job) {
    const int rows = PAIRED_QUADS * QUAD_ROWS;
    const int group_words = GROUP_RUNS(kind) * RUN_WORDS;
    const size_t tile_count = (job->row_count + rows - 1) / rows;
    const size_t group_count = job->word_count / group_words;
    const size_t chunk_count =
        MAX(group_count * group_words * vectors * VECTOR_BYTES / CHUNK_BYTES, 1);
    const size_t chunk_words = (group_count + chunk_count - 1) / chunk_count * group_words;
    tiling shared;
    start_tiling(kind, vectors, false, job, &shared);
    shared.fetcher = weight_fetcher_of(job, tile_count * group_count, group_words * vectors);
    words partial[CHUNK_ROWS * PAIRED_PANEL_VECTORS];
    for (size_t first_row = 0; first_row < job->row_count; first_row += CHUNK_ROWS) {
        const size_t end_row = MIN(first_row + CHUNK_ROWS, job->row_count);
        for (span chunk = {0}; chunk.end < job->word_count; chunk.first = chunk.end) {
            chunk.end = chunk.first + chunk_words + group_words > job->word_count
                            ? job->word_count
                            : chunk.first + chunk_words;
            size_t row = first_row;
            for (; row + rows - QUAD_ROWS < end_row; row += rows) {
                paired_tile(kind, rows, vectors, &shared, row, chunk,
                            &partial[(row - first_row) * vectors]);
            }
            if (rows > QUAD_ROWS && row < end_row) {
                paired_tile(kind, QUAD_ROWS, vectors, &shared, row, chunk,
                            &partial[(row - first_row) * vectors]);
            }
        }
    }
}

#define DEFINE_PAIRED(name, kind)                                                                  \
    static void pack_##name##_rows(const row_packing *job) {                                       \
        if ((kind) == PRODUCT_INT16 && job->widens) {                                              \
            pack_quads_of(kind, true, *job);                                                       \
        } else {                                                                                   \
            pack_quads_of(kind, false, *job);                                                      \
        }                                                                                          \
    }                                                                                              \
    static void multiply_paired_##name(const product *job) {                                       \
        if (job->vector_count == PAIRED_PANEL_VECTORS) {                                           \
            multiply_quads_by(kind, PAIRED_PANEL_VECTORS, job);                                    \
        } else {                                                                                   \
            multiply_quads_by(kind, 1, job);                                                       \
        }                                                                                          \
    }

#define PAIRED_KERNELS(name, kind)                                                                 \
    .paired[kind] = {GROUP_RUNS(kind), IF_KEPT(GROUP_PAIRED << (kind), pack_##name##_rows),        \
                     IF_KEPT(GROUP_PAIRED << (kind), multiply_paired_##name)}

DEFINE_PAIRED(float, PRODUCT_FLOAT)
DEFINE_PAIRED(short, PRODUCT_INT16)

#ifdef HAS_BYTE_PRODUCTS
DEFINE_PAIRED(byte, PRODUCT_BYTES)
#endif
