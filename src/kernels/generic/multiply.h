/* The matrix product that every convolution and dense layer runs on. The including file defines
 * PANEL_VECTORS, and TILE_ROWS(vectors): how many rows of sums fit its registers. */

#define TILE_ROW_LIMIT 10
#define CACHE_LINE_BYTES 64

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

/* One tile of rows x vectors sums, held in registers. Every two words it asks for the line at
 * `upcoming` and moves that on by `stride`. */
INLINE void multiply_tile(product_kind kind, int rows, int vectors, const product *job,
                          size_t first_row, const char *upcoming, size_t stride) {
    words sums[TILE_ROW_LIMIT][PANEL_VECTORS];
    const char *inputs[TILE_ROW_LIMIT];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = job->input + job->row_offsets[first_row + r];
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = (words){0};
        }
    }

    const char *weights = job->weights;
    size_t step = vectors * VECTOR_BYTES;
    for (size_t segment = 0; segment < job->segment_count; segment++) {
        size_t offset = job->segment_offsets[segment];
        size_t end = offset + job->word_count * WORD_BYTES;
        if (job->word_count % 2 == 1) {
            multiply_word(kind, rows, vectors, inputs, offset, weights, sums);
            offset += WORD_BYTES;
            weights += step;
        }
        for (; offset != end; offset += 2 * WORD_BYTES, weights += 2 * step) {
            __builtin_prefetch(upcoming, 0, 2);
            upcoming += stride;
            multiply_word(kind, rows, vectors, inputs, offset, weights, sums);
            multiply_word(kind, rows, vectors, inputs, offset + WORD_BYTES, weights + step, sums);
        }
    }

    char *output = (char *)job->sums + first_row * step;
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            store(output + r * step + v * VECTOR_BYTES, sums[r][v]);
        }
    }
}

INLINE void multiply_rows(product_kind kind, int vectors, const product *job) {
    /* Tiles of even height: a last tile of one row would leave the multipliers idle. */
    size_t limit = TILE_ROWS(vectors);
    size_t tile_count = (job->row_count + limit - 1) / limit;
    size_t height = (uint32_t)job->row_count / (uint32_t)tile_count;
    size_t taller_count = job->row_count - height * tile_count;

    /* Spreads the fetching of the upcoming weights evenly over all tiles. */
    size_t fetches = job->segment_count * (job->word_count / 2);
    size_t stride = MIN(job->upcoming_bytes / (tile_count * fetches + 1), CACHE_LINE_BYTES);
    const char *upcoming = job->upcoming;

    for (size_t tile = 0, row = 0; tile < tile_count; tile++) {
        size_t rows = height + (tile < taller_count);
        UNROLL for (int variant = TILE_ROWS(vectors); variant > 0; variant--) {
            if (rows == (size_t)variant) {
                multiply_tile(kind, variant, vectors, job, row, upcoming, stride);
            }
        }
        row += rows;
        upcoming += fetches * stride;
    }
}

INLINE void multiply(product_kind kind, const product *job) {
    UNROLL for (int vectors = PANEL_VECTORS; vectors > 0; vectors--) {
        if (job->vector_count == vectors) {
            multiply_rows(kind, vectors, job);
        }
    }
}

static void multiply_floats(const product *job) {
    multiply(PRODUCT_FLOAT, job);
}

static void multiply_shorts(const product *job) {
    multiply(PRODUCT_INT16, job);
}
