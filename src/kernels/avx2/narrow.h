/* Products of bytes by vpmaddubsw, which does twice the work of vpmaddwd but adds in 16 bits. Sums
 * stay in those for as many words as the weights are known to allow, and then join 32-bit ones in
 * memory. */

INLINE void narrow_word(int rows, int vectors, const char *const *inputs, size_t offset,
                        const char *weights, words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    words columns[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        columns[v] = load(weights + v * VECTOR_BYTES);
    }
    UNROLL for (int r = 0; r < rows; r++) {
        words input = broadcast_word(inputs[r] + offset);
        words pairs;
        if (vectors == 1) {
            __asm__("vpmaddubsw %2, %1, %1\n\tvpaddw %1, %0, %0"
                    : "+&x"(sums[r][0]), "+&x"(input)
                    : "x"(columns[0]));
            continue;
        }
        /* On Zen 3, this order is 7% faster than taking turns. */
        __asm__("vpmaddubsw %4, %2, %3\n\tvpmaddubsw %5, %2, %2\n\tvpaddw %3, %0, %0\n\tvpaddw %2, "
                "%1, %1"
                : "+&x"(sums[r][0]), "+&x"(sums[r][1]), "+&x"(input), "=&x"(pairs)
                : "x"(columns[0]), "x"(columns[1]));
    }
}

/* The total plus the two halves of each of the sum's words. As C, GCC keeps the totals in registers
 * that it does not have. */
INLINE words widened(words sum, const words *total) {
    __asm__("vpmaddwd %2, %0, %0\n\tvpaddd %1, %0, %0"
            : "+&x"(sum)
            : "m"(*total), "x"(_mm256_set1_epi16(1)));
    return sum;
}

INLINE void narrow_tile(int rows, int vectors, size_t first_row, tiling *shared) {
    const product *job = shared->job;
    words *totals = (words *)batch_start_rows(&shared->batch, vectors, first_row, rows);

    /* Only the commonest tiles are worth the code of an epilogue. */
    const bool finishes = vectors == PANEL_VECTORS && rows + 1 >= TILE_ROWS(vectors) &&
                          finishes_here(PRODUCT_BYTES, shared) &&
                          first_row == shared->batch.first_row;
    const char *inputs[TILE_ROW_LIMIT];
    words sums[TILE_ROW_LIMIT][PANEL_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = job->input + job->row_offsets[first_row + r];
        UNROLL for (int v = 0; v < vectors; v++) {
            totals[r * vectors + v] = finishes ? shared->initial_sums[v] : (words){0};
            sums[r][v] = (words){0};
        }
    }
    const char *weights = job->weights;
    for (const narrow_piece *piece = job->pieces;; piece++) {
        fetch_step(&shared->fetcher);
        size_t offset = piece->offset;
        const size_t end = offset + piece->word_count * WORD_BYTES;
        do {
            narrow_word(rows, vectors, inputs, offset, weights, sums);
            weights += vectors * VECTOR_BYTES;
        } while ((offset += WORD_BYTES) != end);
        if (piece->ending == NARROW_ENDS) {
            break;
        }
        if (piece->ending == NARROW_WIDENS) {
            UNROLL for (int i = 0; i < rows * vectors; i++) {
                totals[i] = widened(sums[i / vectors][i % vectors], &totals[i]);
                sums[i / vectors][i % vectors] = (words){0};
            }
        }
    }
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        sums[i / vectors][i % vectors] = widened(sums[i / vectors][i % vectors], &totals[i]);
    }
    if (finishes) {
        finish_tile(PRODUCT_BYTES, rows, vectors, shared, first_row, sums);
        return;
    }
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        totals[i] = sums[i / vectors][i % vectors];
    }
    batch_end_rows(&shared->batch, first_row + rows);
}

INLINE void narrow_tiles(int vectors, const product *job) {
    const tile_cut cut = tile_cut_of(job->row_count, TILE_ROWS(PANEL_VECTORS));
    tiling shared;
    start_tiling(PRODUCT_BYTES, vectors, false, job, &shared);
    shared.fetcher = weight_fetcher_of(job, cut.count * job->piece_count, 8);
    size_t row = 0;
    UNROLL for (int rows = TILE_ROWS(PANEL_VECTORS); rows > 0; rows--) {
        for (size_t left = count_tiles(UINT8_MAX, rows, cut, 0); left > 0; left--, row += rows) {
            narrow_tile(rows, vectors, row, &shared);
        }
    }
}

static void multiply_narrow(const product *job) {
    if (job->vector_count == PANEL_VECTORS) {
        narrow_tiles(PANEL_VECTORS, job);
    } else {
        narrow_tiles(1, job);
    }
}
