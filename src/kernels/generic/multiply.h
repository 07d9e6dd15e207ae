/* The matrix product that convolutions and dense layers run on. */

#define CACHE_LINE_BYTES 64

/* Lines of upcoming weights to ask for every two words: enough for three tiles to fetch them all.
 * Only Winograd's method has so few tiles, and it never multiplies bytes. */
INLINE int fetch_count(product_kind kind, int vectors) {
    return kind == PRODUCT_BYTES ? 1 : (vectors * LANES + 23) / 24;
}

/* Half a vector is worth saving only where vectors are wide, and the panel is not. */
#define PAIRED_VECTOR_LIMIT (LANES == 16 ? 3 : 0)

INLINE void multiply_word(product_kind kind, int rows, int vectors, const char *const *inputs,
                          size_t offset, const char *weights,
                          words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    words columns[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        columns[v] = load(weights + v * VECTOR_BYTES);
    }
    UNROLL for (int r = 0; r < rows; r++) {
        words input = broadcast_word(inputs[r] + offset);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = multiply_add(kind, sums[r][v], input, columns[v]);
        }
    }
}

INLINE void multiply_pair(product_kind kind, int rows, int vector, const char *const *inputs,
                          size_t offset, const char *weights,
                          words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    words columns = load(weights + vector * VECTOR_BYTES);
    UNROLL for (int r = 0; r < rows; r++) {
        uint64_t pair;
        memcpy(&pair, inputs[r] + offset, sizeof pair);
        sums[r][vector] =
            multiply_add(kind, sums[r][vector], (words)(pair + (word_pairs){0}), columns);
    }
}

INLINE words add_pairs(product_kind kind, words vector) {
    words odd = (words)((word_pairs)vector >> 32);
    vector = product_is_integer(kind) ? vector + odd : (words)((floats)vector + (floats)odd);
    return __builtin_shufflevector(vector, vector, EVEN_LANES, EVEN_LANES);
}

/* What the tiles of one product share. */
typedef struct tiling {
    words initial_sums[PANEL_VECTORS];
    byte_rounding bytes;
    const product *job;
    bool is_finished_here;

    /* Every two words, a tile asks for the lines at `upcoming` and moves that on. */
    const char *upcoming;
    size_t upcoming_step;
} tiling;

INLINE void finish_tile(product_kind kind, int rows, int vectors, bool has_residual,
                        const tiling *shared, size_t first_row,
                        words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    bool is_integer = product_is_integer(kind);
    finish_form form = {vectors, is_integer, is_integer, has_residual, .is_bounded = true};
    destination to = shared->job->to;
    finisher state = finisher_of(form, &to, &shared->bytes,
                                 HAS_MASKED_STORES ? to.channel_count : (size_t)vectors * LANES);
    size_t offset = first_row * to.pixel_bytes;
    UNROLL for (int r = 0; r < rows; r++) {
        finish_row(form, &state, sums[r], to.output + offset,
                   has_residual ? to.residual + offset : NULL);
        offset += to.pixel_bytes;
    }
}

/* A tile's pixels are too far apart for the CPU to guess, and would stall the epilogue. */
INLINE void fetch_destination(product_kind kind, int rows, int vectors, const destination *to,
                              size_t first_row) {
    size_t row_bytes = product_is_integer(kind) ? (size_t)vectors * LANES : vectors * VECTOR_BYTES;

    const char *const starts[] = {to->output, to->residual};
    UNROLL for (size_t i = 0; i < 2; i++) {
        if (starts[i] == NULL) {
            continue;
        }
        const char *row = starts[i] + first_row * to->pixel_bytes;
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (size_t offset = 0; offset < row_bytes; offset += CACHE_LINE_BYTES) {
                __builtin_prefetch(row + offset, 0, 3);
            }
            row += to->pixel_bytes;
        }
    }
}

/* One tile of rows x vectors sums, held in registers. */
INLINE void multiply_tile(product_kind kind, int rows, int vectors, bool is_paired, tiling *shared,
                          size_t first_row) {
    const product *job = shared->job;
    words sums[TILE_ROW_LIMIT][PANEL_VECTORS];
    const char *inputs[TILE_ROW_LIMIT];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = job->input + job->row_offsets[first_row + r];
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = shared->initial_sums[v];
        }
    }

    if (job->fetches_destination) {
        fetch_destination(kind, rows, vectors, &job->to, first_row);
    }

    const char *weights = job->weights;
    const char *upcoming = shared->upcoming;
    size_t step = vectors * VECTOR_BYTES;
    size_t segment = 0;
    do {
        size_t offset = job->segment_offsets[segment];
        size_t end = offset + job->word_count * WORD_BYTES;
        if (job->word_count % 2 == 1) {
            multiply_word(kind, rows, vectors, inputs, offset, weights, sums);
            offset += WORD_BYTES;
            weights += step;
        }
        for (; offset != end; offset += 2 * WORD_BYTES, weights += 2 * step) {
            UNROLL for (int v = 0; v < fetch_count(kind, vectors); v++) {
                __builtin_prefetch(upcoming + v * CACHE_LINE_BYTES, 0, 2);
            }
            upcoming += shared->upcoming_step;
            multiply_word(kind, rows, vectors - is_paired, inputs, offset, weights, sums);
            if (is_paired) {
                multiply_pair(kind, rows, vectors - 1, inputs, offset, weights, sums);
            }
            multiply_word(kind, rows, vectors - is_paired, inputs, offset + WORD_BYTES,
                          weights + step, sums);
        }
    } while (++segment < job->segment_count);
    shared->upcoming = upcoming;
    if (is_paired) {
        UNROLL for (int r = 0; r < rows; r++) {
            sums[r][vectors - 1] = add_pairs(kind, sums[r][vectors - 1]);
        }
    }

    if (shared->is_finished_here && job->to.residual == NULL) {
        finish_tile(kind, rows, vectors, false, shared, first_row, sums);
    } else if (shared->is_finished_here) {
        finish_tile(kind, rows, vectors, true, shared, first_row, sums);
    } else {
        words spare[TILE_ROW_LIMIT * PANEL_VECTORS];
        char *output = job->sums == NULL ? (char *)spare : (char *)job->sums + first_row * step;
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                store(output + r * step + v * VECTOR_BYTES, sums[r][v]);
            }
        }
        if (job->sums == NULL) {
            destination to = destination_from(&job->to, first_row * job->to.pixel_bytes);
            finish(&to, spare, NULL, rows);
        }
    }
}

INLINE void start_tiling(product_kind kind, int vectors, bool is_paired, const product *job,
                         size_t tile_count, tiling *shared) {
    *shared = (tiling){.job = job, .upcoming = job->upcoming};
    if (job->sums == NULL && finishes_in_registers(kind, job->to.rule, job->to.channel_count)) {
        shared->is_finished_here = true;
        UNROLL for (int v = 0; v < vectors; v++) {
            words biases = load_biases(&job->to, v);
            shared->initial_sums[v] =
                is_paired && v + 1 == vectors ? zip(biases, (words){0}, false) : biases;
        }
        if (product_is_integer(kind)) {
            shared->bytes = byte_rounding_of(job->to.rule);
        }
    }

    /* Spreads the fetching of the upcoming weights evenly over all tiles. */
    size_t fetches = tile_count * job->segment_count * (job->word_count / 2);
    shared->upcoming_step = MIN(job->upcoming_bytes / (fetches + 1),
                                (size_t)fetch_count(kind, vectors) * CACHE_LINE_BYTES);
}

/* Where a library lacks the heights of the cut, the tallest that it has take all they can. */
INLINE size_t count_tiles(uint8_t heights, size_t rows, tile_cut cut, size_t rows_left) {
    const unsigned wanted = (cut.taller_count > 0 ? 3U : 1U) << (cut.height - 1);
    return heights != UINT8_MAX && (wanted & ~heights) != 0 ? rows_left / rows
           : rows == cut.height                             ? cut.count - cut.taller_count
           : rows == cut.height + 1                         ? cut.taller_count
                                                            : 0;
}

/* The variants are spelled out by macros, so that a library's compiler drops those that are left
 * out as it reads them. From loops or inlined functions, it takes twice as long. */
#define HEIGHTS(kind, vectors, is_paired)                                                          \
    ((uint8_t)(KEPT_TILES(kind) >> TILE_NUMBER(vectors, is_paired, 1)))

#define MULTIPLY_TILES(kind, vectors, is_paired, rows)                                             \
    if ((rows) <= TILE_ROWS(vectors) && (HEIGHTS(kind, vectors, is_paired) >> ((rows)-1) & 1)) {   \
        size_t count =                                                                             \
            count_tiles(HEIGHTS(kind, vectors, is_paired), rows, cut, job->row_count - row);       \
        for (; count > 0; count--, row += (rows)) {                                                \
            multiply_tile(kind, rows, vectors, is_paired, &shared, row);                           \
        }                                                                                          \
    }

#define MULTIPLY_FORM(kind, vectors, is_paired)                                                    \
    if ((vectors) <= ((is_paired) ? PAIRED_VECTOR_LIMIT : PANEL_VECTORS) &&                        \
        job->vector_count == (vectors) && job->has_paired_tail == (is_paired)) {                   \
        const tile_cut cut = tile_cut_of(job->row_count, TILE_ROWS(vectors));                      \
        tiling shared;                                                                             \
        start_tiling(kind, vectors, is_paired, job, cut.count, &shared);                           \
        size_t row = 0;                                                                            \
        MULTIPLY_TILES(kind, vectors, is_paired, 8)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 7)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 6)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 5)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 4)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 3)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 2)                                                \
        MULTIPLY_TILES(kind, vectors, is_paired, 1)                                                \
        return;                                                                                    \
    }

#define DEFINE_MULTIPLY(name, kind)                                                                \
    static void name(const product *job) {                                                         \
        MULTIPLY_FORM(kind, 4, false)                                                              \
        MULTIPLY_FORM(kind, 3, false)                                                              \
        MULTIPLY_FORM(kind, 3, true)                                                               \
        MULTIPLY_FORM(kind, 2, false)                                                              \
        MULTIPLY_FORM(kind, 2, true)                                                               \
        MULTIPLY_FORM(kind, 1, false)                                                              \
        MULTIPLY_FORM(kind, 1, true)                                                               \
    }

DEFINE_MULTIPLY(multiply_floats, PRODUCT_FLOAT)

DEFINE_MULTIPLY(multiply_shorts, PRODUCT_INT16)

static void widen(const void *input, size_t count, void *output) {
    for (size_t i = 0; i < count; i += (size_t)2 * LANES) {
        store_part((int16_t *)output + i, (words)load_bytes_as_shorts((const uint8_t *)input + i),
                   MIN((count - i) * sizeof(int16_t), VECTOR_BYTES));
    }
}
