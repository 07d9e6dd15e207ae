/* Transposition. */

INLINE void transpose_plainly(size_t bytes, const char *restrict input, block_size size,
                              char *restrict output, size_t output_stride) {
    for (size_t column = 0; column < size.columns; column++) {
        for (size_t row = 0; row < size.rows; row++) {
            memcpy(output + (column * output_stride + row) * bytes,
                   input + (row * size.stride + column) * bytes, bytes);
        }
    }
}

/* With the planes of a colour image or the halves of a channel shuffle spelled out, the compiler
 * uses shuffles. */
INLINE bool transpose_few_rows(size_t bytes, const char *input, block_size size, char *output,
                               size_t output_stride) {
    UNROLL for (size_t rows = 2; rows <= 3; rows++) {
        if (size.rows == rows && output_stride == rows) {
            transpose_plainly(bytes, input, (block_size){rows, size.columns, size.stride}, output,
                              rows);
            return true;
        }
    }
    return false;
}

/* Zipping the first half of the rows with the second rotates the bits of each element's index by
 * one, so after log2(LANES) rounds its row and column have changed places. */
INLINE void transpose_square(const float *input, block_size size, float *output,
                             size_t output_stride) {
    words rows[LANES];
    UNROLL for (size_t i = 0; i < LANES; i++) {
        rows[i] = i < size.rows ? load(input + i * size.stride) : (words){0};
    }
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        words zipped[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            zipped[i] = zip(rows[i / 2], rows[i / 2 + LANES / 2], i % 2 == 1);
        }
        UNROLL for (int i = 0; i < LANES; i++) {
            rows[i] = zipped[i];
        }
    }
    UNROLL for (size_t i = 0; i < LANES; i++) {
        if (i < size.columns) {
            store_part(output + i * output_stride, rows[i], size.rows * sizeof(float));
        }
    }
}

static void transpose_floats(const void *input, block_size size, void *output,
                             size_t output_stride) {
    if (transpose_few_rows(sizeof(float), input, size, output, output_stride)) {
        return;
    }
    for (size_t column = 0; column < size.columns; column += LANES) {
        for (size_t row = 0; row < size.rows; row += LANES) {
            const float *from = (const float *)input + row * size.stride + column;
            float *to = (float *)output + column * output_stride + row;
            block_size square = {MIN(size.rows - row, LANES), MIN(size.columns - column, LANES),
                                 size.stride};
            if (square.rows == LANES && square.columns == LANES) {
                transpose_square(from, (block_size){LANES, LANES, size.stride}, to, output_stride);
            } else {
                transpose_square(from, square, to, output_stride);
            }
        }
    }
}

static void transpose_bytes(const void *input, block_size size, void *output,
                            size_t output_stride) {
    if (transpose_few_rows(1, input, size, output, output_stride)) {
        return;
    }
    /* Few rows at a time, so that their cache lines stay while the columns go by. */
    for (size_t row = 0; row < size.rows; row += 8) {
        transpose_plainly(1, (const char *)input + row * size.stride,
                          (block_size){MIN(size.rows - row, 8), size.columns, size.stride},
                          (char *)output + row, output_stride);
    }
}
