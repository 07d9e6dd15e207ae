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

INLINE void fetch_pixels(const char *first, size_t step, size_t bytes, int rows) {
    for (; rows > 0; rows--, first += step) {
        for (size_t offset = 0; offset < bytes; offset += CACHE_LINE_BYTES) {
            __builtin_prefetch(first + offset, 0, 3);
        }
    }
}

/* A tile's pixels are too far apart for the CPU to guess, and would stall the epilogue. */
OUT_OF_LINE void fetch_destination(int rows, const destination *to, size_t first_row) {
    const size_t count = to->channel_count;
    fetch_pixels(to->output + first_row * to->pixel_bytes, to->pixel_bytes,
                 to->rule->writes_bytes ? count : count * sizeof(float), rows);
    if (to->residual != NULL) {
        const size_t step = destination_residual_step(to);
        fetch_pixels(to->residual + first_row * step, step,
                     epilogue_reads_bytes(to->rule) ? count : count * sizeof(float), rows);
    }

    /* GCC takes a function of prefetches alone for one without effect. */
    __asm__ volatile("");
}

/* Asks for the upcoming weights a little at a time, evenly over all tiles of a product. */
typedef struct weight_fetcher {
    const char *next;
    size_t step;
} weight_fetcher;

INLINE weight_fetcher weight_fetcher_of(const product *job, size_t fetches, int lines) {
    return (weight_fetcher){
        job->upcoming, MIN(job->upcoming_bytes / (fetches + 1), (size_t)lines * CACHE_LINE_BYTES)};
}

INLINE void fetch_weights(weight_fetcher *fetcher, int lines) {
    UNROLL for (int i = 0; i < lines; i++) {
        __builtin_prefetch(fetcher->next + (size_t)i * CACHE_LINE_BYTES, 0, 2);
    }
    fetcher->next += fetcher->step;
}

/* The same, for kernels with few loads to spare: it asks for no more lines than it must. */
INLINE void fetch_step(weight_fetcher *fetcher) {
    const char *line = fetcher->next;
    fetcher->next += fetcher->step;
    __builtin_prefetch(line, 0, 2);
    while (__builtin_expect((line += CACHE_LINE_BYTES) < fetcher->next, false)) {
        __builtin_prefetch(line, 0, 2);
    }
}

/* Sums that are not finished in their registers wait here, so that `finish` gets many rows. */
#define BATCH_ROWS 32

typedef struct sum_batch {
    const product *job;
    size_t first_row;
    words sums[BATCH_ROWS * PANEL_VECTORS];
} sum_batch;

INLINE void batch_init(sum_batch *batch, const product *job) {
    batch->job = job;
    batch->first_row = 0;
}

INLINE char *batch_place(sum_batch *batch, int vectors, size_t row) {
    char *start = batch->job->sums != NULL ? batch->job->sums : (char *)batch->sums;
    return start + (row - batch->first_row) * vectors * VECTOR_BYTES;
}

/* Where the sums of these rows go. Their destination is fetched meanwhile. */
INLINE char *batch_start_rows(sum_batch *batch, int vectors, size_t row, int rows) {
    if (batch->job->fetches_destination) {
        fetch_destination(rows, &batch->job->to, row);
    }
    return batch_place(batch, vectors, row);
}

OUT_OF_LINE void batch_finish(sum_batch *batch, size_t end_row) {
    const destination to = destination_at(&batch->job->to, batch->first_row, 0);
    finish(&to, batch->sums, NULL, MIN(end_row, batch->job->row_count) - batch->first_row);
    batch->first_row = end_row;
}

INLINE void batch_end_rows(sum_batch *batch, size_t end_row) {
    if (batch->job->sums == NULL && (end_row >= batch->job->row_count ||
                                     end_row + TILE_ROW_LIMIT > batch->first_row + BATCH_ROWS)) {
        batch_finish(batch, end_row);
    }
}

/* What the tiles of one product share. */
typedef struct tiling {
    words initial_sums[PANEL_VECTORS];
    byte_rounding bytes;
    const product *job;
    bool is_finished_here;
    weight_fetcher fetcher;
    sum_batch batch;
} tiling;

INLINE bool keeps_epilogue(product_kind kind) {
    return (KEPT_GROUPS & (uint32_t)GROUP_EPILOGUE << kind) != 0;
}

/* In this form, the compiler drops the epilogues that a library leaves out. */
INLINE bool finishes_here(product_kind kind, const tiling *shared) {
    return keeps_epilogue(kind) && shared->is_finished_here;
}

INLINE void finish_tile_rows(product_kind kind, int rows, int vectors, bool has_residual,
                             const tiling *shared, size_t first_row,
                             words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    bool is_integer = product_is_integer(kind);
    finish_form form = {vectors, is_integer, is_integer, has_residual, .is_bounded = true};
    destination to = shared->job->to;
    finisher state = finisher_of(form, &to, &shared->bytes,
                                 HAS_MASKED_STORES ? to.channel_count : (size_t)vectors * LANES);
    const size_t residual_step = destination_residual_step(&to);
    char *output = to.output + first_row * to.pixel_bytes;
    const char *residual = has_residual ? to.residual + first_row * residual_step : NULL;
    UNROLL for (int r = 0; r < rows; r++) {
        finish_row(form, &state, sums[r], output, residual);
        output += to.pixel_bytes;
        residual = has_residual ? residual + residual_step : NULL;
    }
}

/* From sums that hold their biases, and have none waiting before them. */
INLINE void finish_tile(product_kind kind, int rows, int vectors, tiling *shared, size_t first_row,
                        words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    if (shared->job->to.residual == NULL) {
        finish_tile_rows(kind, rows, vectors, false, shared, first_row, sums);
    } else {
        finish_tile_rows(kind, rows, vectors, true, shared, first_row, sums);
    }
    shared->batch.first_row = first_row + rows;
}

/* One tile of rows x vectors sums, held in registers. */
INLINE void multiply_tile(product_kind kind, int rows, int vectors, bool is_paired, tiling *shared,
                          size_t first_row) {
    const product *job = shared->job;
    if (job->fetches_destination) {
        fetch_destination(rows, &job->to, first_row);
    }

    /* Tiles of one row are too rare for the code of an epilogue. They come last. */
    const bool finishes = rows > 1 && finishes_here(kind, shared);
    words sums[TILE_ROW_LIMIT][PANEL_VECTORS];
    const char *inputs[TILE_ROW_LIMIT];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = job->input + job->row_offsets[first_row + r];
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = rows > 1 ? shared->initial_sums[v] : (words){0};
        }
    }

    const char *weights = job->weights;
    weight_fetcher fetcher = shared->fetcher;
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
            fetch_weights(&fetcher, fetch_count(kind, vectors));
            multiply_word(kind, rows, vectors - is_paired, inputs, offset, weights, sums);
            if (is_paired) {
                multiply_pair(kind, rows, vectors - 1, inputs, offset, weights, sums);
            }
            multiply_word(kind, rows, vectors - is_paired, inputs, offset + WORD_BYTES,
                          weights + step, sums);
        }
    } while (++segment < job->segment_count);
    shared->fetcher = fetcher;
    if (is_paired) {
        UNROLL for (int r = 0; r < rows; r++) {
            sums[r][vectors - 1] = add_pairs(kind, sums[r][vectors - 1]);
        }
    }

    if (finishes) {
        finish_tile(kind, rows, vectors, shared, first_row, sums);
    } else {
        char *output = batch_place(&shared->batch, vectors, first_row);
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                store(output + r * step + v * VECTOR_BYTES, sums[r][v]);
            }
        }
        batch_end_rows(&shared->batch, first_row + rows);
    }
}

INLINE void start_tiling(product_kind kind, int vectors, bool is_paired, const product *job,
                         tiling *shared) {
    shared->job = job;
    shared->is_finished_here = keeps_epilogue(kind) && job->sums == NULL &&
                               finishes_in_registers(kind, job->to.rule, job->to.channel_count);
    UNROLL for (int v = 0; v < vectors; v++) {
        const words biases = shared->is_finished_here ? load_biases(&job->to, v) : (words){0};
        shared->initial_sums[v] =
            is_paired && v + 1 == vectors ? zip(biases, (words){0}, false) : biases;
    }
    shared->bytes = shared->is_finished_here && product_is_integer(kind)
                        ? byte_rounding_of(job->to.rule)
                        : (byte_rounding){0};
    batch_init(&shared->batch, job);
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
        start_tiling(kind, vectors, is_paired, job, &shared);                                      \
        shared.fetcher =                                                                           \
            weight_fetcher_of(job, cut.count * job->segment_count * (job->word_count / 2),         \
                              fetch_count(kind, vectors));                                         \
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
