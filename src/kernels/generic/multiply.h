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

INLINE void multiply_rows(product_kind kind, int vectors, bool is_paired, const product *job) {
    tiling shared = {.job = job, .upcoming = job->upcoming};
    if (job->sums == NULL && finishes_in_registers(kind, job->to.rule, job->to.channel_count)) {
        shared.is_finished_here = true;
        UNROLL for (int v = 0; v < vectors; v++) {
            words biases = load_biases(&job->to, v);
            shared.initial_sums[v] =
                is_paired && v + 1 == vectors ? zip(biases, (words){0}, false) : biases;
        }
        if (product_is_integer(kind)) {
            shared.bytes = byte_rounding_of(job->to.rule);
        }
    }

    const tile_cut cut = tile_cut_of(job->row_count, TILE_ROWS(vectors));

    /* Spreads the fetching of the upcoming weights evenly over all tiles. */
    size_t fetches = cut.count * job->segment_count * (job->word_count / 2);
    shared.upcoming_step = MIN(job->upcoming_bytes / (fetches + 1),
                               (size_t)fetch_count(kind, vectors) * CACHE_LINE_BYTES);

    /* Where a library lacks the even heights, the tallest that it has go first. */
    static const uint64_t kept_tiles[PRODUCT_KIND_COUNT] = {KEPT_TILES};
    const uint8_t heights = (uint8_t)(kept_tiles[kind] >> tile_number(vectors, is_paired, 1));
    const unsigned wanted = (cut.taller_count > 0 ? 3U : 1U) << (cut.height - 1);
    const bool is_even = heights == UINT8_MAX || (wanted & ~heights) == 0;
    size_t row = 0;
    UNROLL for (int rows = TILE_ROWS(vectors); rows > 0; rows--) {
        if ((heights >> (rows - 1) & 1) == 0) {
            continue;
        }
        size_t count = !is_even                         ? (job->row_count - row) / (size_t)rows
                       : (size_t)rows == cut.height     ? cut.count - cut.taller_count
                       : (size_t)rows == cut.height + 1 ? cut.taller_count
                                                        : 0;
        for (; count > 0; count--, row += rows) {
            multiply_tile(kind, rows, vectors, is_paired, &shared, row);
        }
    }
}

INLINE void multiply(product_kind kind, const product *job) {
    UNROLL for (int vectors = PANEL_VECTORS; vectors > 0; vectors--) {
        if (job->vector_count == vectors && vectors <= PAIRED_VECTOR_LIMIT &&
            job->has_paired_tail) {
            multiply_rows(kind, vectors, true, job);
        } else if (job->vector_count == vectors) {
            multiply_rows(kind, vectors, false, job);
        }
    }
}

static void multiply_floats(const product *job) {
    multiply(PRODUCT_FLOAT, job);
}

static void multiply_shorts(const product *job) {
    multiply(PRODUCT_INT16, job);
}

static void widen(const void *input, size_t count, void *output) {
    for (size_t i = 0; i < count; i += (size_t)2 * LANES) {
        store_part((int16_t *)output + i, (words)load_bytes_as_shorts((const uint8_t *)input + i),
                   MIN((count - i) * sizeof(int16_t), VECTOR_BYTES));
    }
}
