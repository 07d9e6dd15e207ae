/* Products of bytes by vpmaddubsw, which does twice the work of vpmaddwd but adds in 16 bits. Sums
 * stay in those for a run of words, which the weights are known to allow, and then join 32-bit ones
 * in memory. */

INLINE void narrow_word(int rows, int vectors, bool starts_run, const char *const *inputs,
                        size_t offset, const char *weights,
                        words sums[TILE_ROW_LIMIT][PANEL_VECTORS]) {
    words columns[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        columns[v] = load(weights + v * VECTOR_BYTES);
    }
    UNROLL for (int r = 0; r < rows; r++) {
        const words input = broadcast_word(inputs[r] + offset);
        UNROLL for (int v = 0; v < vectors; v++) {
            words pairs;
            if (starts_run) {
                sums[r][v] = (words)_mm256_maddubs_epi16((__m256i)input, (__m256i)columns[v]);
            } else {
                __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                        : "+x"(sums[r][v]), "=&x"(pairs)
                        : "x"(input), "x"(columns[v]));
            }
        }
    }
}

INLINE void narrow_tile(int rows, int vectors, size_t first_row, weight_fetcher *fetcher,
                        sum_batch *batch) {
    const product *job = batch->job;
    words *totals = (words *)batch_start_rows(batch, vectors, first_row, rows);
    const char *inputs[TILE_ROW_LIMIT];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = job->input + job->row_offsets[first_row + r];
    }
    UNROLL for (int i = 0; i < rows * vectors; i++) {
        totals[i] = (words){0};
    }
    const size_t run_bytes = job->run_words * WORD_BYTES;
    const char *weights = job->weights;
    weight_fetcher ahead = *fetcher;
    for (size_t segment = 0; segment < job->segment_count; segment++) {
        size_t offset = job->segment_offsets[segment];
        const size_t end = offset + job->word_count * WORD_BYTES;
        while (offset != end) {
            const size_t run_end = MIN(offset + run_bytes, end);
            words sums[TILE_ROW_LIMIT][PANEL_VECTORS];
            fetch_weights(&ahead, 1);
            narrow_word(rows, vectors, true, inputs, offset, weights, sums);
            while (weights += vectors * VECTOR_BYTES, (offset += WORD_BYTES) != run_end) {
                narrow_word(rows, vectors, false, inputs, offset, weights, sums);
            }
            UNROLL for (int i = 0; i < rows * vectors; i++) {
                /* As C, GCC keeps the totals in registers that it does not have. */
                __asm__("vpmaddwd %2, %1, %1\n\tvpaddd %0, %1, %1\n\tvmovdqu %1, %0"
                        : "+m"(totals[i]), "+&x"(sums[i / vectors][i % vectors])
                        : "x"(_mm256_set1_epi16(1)));
            }
        }
    }
    *fetcher = ahead;
    batch_end_rows(batch, first_row + rows);
}

INLINE void narrow_tiles(int vectors, const product *job) {
    const tile_cut cut = tile_cut_of(job->row_count, TILE_ROWS(PANEL_VECTORS));
    const size_t run_count = job->segment_count * ((job->word_count - 1) / job->run_words + 1);
    weight_fetcher fetcher = weight_fetcher_of(job, cut.count * run_count, 1);
    sum_batch batch;
    batch_init(&batch, job);
    size_t row = 0;
    UNROLL for (int rows = TILE_ROWS(PANEL_VECTORS); rows > 0; rows--) {
        for (size_t left = count_tiles(UINT8_MAX, rows, cut, 0); left > 0; left--, row += rows) {
            narrow_tile(rows, vectors, row, &fetcher, &batch);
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
