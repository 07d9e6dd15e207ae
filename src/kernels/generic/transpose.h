/* Copies: of runs, at any strides, interleaved and transposed. */

/* From this length on, the C library's copy is worth its call. */
#define LIBRARY_RUN_BYTES 2048

/* A large block is transposed in squares of this side, of which both forms stay in the first-level
 * cache. */
#define TRANSPOSED_SIDE 64

/* Few instruction sets can move single bytes between the sixteens of a longer vector. */
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

/* For at least `chunk` bytes. The last chunk overlaps the one before it. */
INLINE void copy_in_chunks(size_t chunk, const char *source, size_t count, char *target) {
    for (size_t done = 0; done + chunk < count; done += chunk) {
        memcpy(target + done, source + done, chunk);
        __asm__(""); /* Keeps the compiler from making a call of this loop. */
    }
    memcpy(target + count - chunk, source + count - chunk, chunk);
}

INLINE void copy_few_bytes(const char *source, size_t count, char *target) {
    if (count >= 16) {
        copy_in_chunks(16, source, count, target);
    } else if (count >= 4) {
        copy_in_chunks(4, source, count, target);
    } else {
        copy_in_chunks(1, source, count, target);
    }
}

static void copy_runs(const strided_rows *source, size_t row_count, size_t run_bytes,
                      const strided_rows *target) {
    const strided_rows from = *source;
    const strided_rows to = *target;
    for (ptrdiff_t row = 0; row < (ptrdiff_t)row_count; row++) {
        const char *input = from.data + row * from.row_bytes;
        char *output = to.data + row * to.row_bytes;
        if (run_bytes < VECTOR_BYTES) {
            copy_few_bytes(input, run_bytes, output);
        } else if (run_bytes < LIBRARY_RUN_BYTES) {
            copy_in_chunks(VECTOR_BYTES, input, run_bytes, output);
        } else {
            memcpy(output, input, run_bytes);
        }
    }
}

INLINE void copy_by_steps(ptrdiff_t bytes, const char *restrict source, ptrdiff_t source_step,
                          ptrdiff_t count, char *restrict target, ptrdiff_t target_step) {
    for (ptrdiff_t i = 0; i < count; i++) {
        memcpy(target + i * target_step * bytes, source + i * source_step * bytes, (size_t)bytes);
    }
}

/* With the steps of padding and of halving spelled out, the compiler uses vectors. */
INLINE void copy_strided(ptrdiff_t bytes, strided_rows from, size_t row_count, ptrdiff_t count,
                         strided_rows to) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)row_count; row++) {
        const char *input = from.data + row * from.row_bytes;
        char *output = to.data + row * to.row_bytes;
        if (to.step == 1 && from.step == 0) {
            copy_by_steps(bytes, input, 0, count, output, 1);
        } else if (to.step == 1 && from.step == 2) {
            copy_by_steps(bytes, input, 2, count, output, 1);
        } else {
            copy_by_steps(bytes, input, from.step, count, output, to.step);
        }
    }
}

static void copy_strided_floats(const strided_rows *source, size_t row_count, size_t column_count,
                                const strided_rows *target) {
    copy_strided(sizeof(float), *source, row_count, (ptrdiff_t)column_count, *target);
}

static void copy_strided_bytes(const strided_rows *source, size_t row_count, size_t column_count,
                               const strided_rows *target) {
    copy_strided(1, *source, row_count, (ptrdiff_t)column_count, *target);
}

INLINE sixteen_bytes load_sixteen(const char *source) {
    sixteen_bytes vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

/* `zip` for elements of 1 or 4 bytes. */
INLINE sixteen_bytes zip_sixteens(size_t bytes, sixteen_bytes a, sixteen_bytes b, bool takes_high) {
    if (bytes == 1) {
        return takes_high ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                    29, 14, 30, 15, 31)
                          : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                                    6, 22, 7, 23);
    }
    return takes_high ? __builtin_shufflevector(a, b, 8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15,
                                                28, 29, 30, 31)
                      : __builtin_shufflevector(a, b, 0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20,
                                                21, 22, 23);
}

INLINE void interleave_rows_of(size_t bytes, const strided_rows sources[2], size_t row_count,
                               size_t count, strided_rows to) {
    const strided_rows from[] = {sources[0], sources[1]};
    const size_t length = count * bytes;
    for (ptrdiff_t row = 0; row < (ptrdiff_t)row_count; row++) {
        const char *even = from[0].data + row * from[0].row_bytes;
        const char *odd = from[1].data + row * from[1].row_bytes;
        char *output = to.data + row * to.row_bytes;
        for (size_t done = 0; done < length && length < 16; done += bytes) {
            memcpy(output + 2 * done, even + done, bytes);
            memcpy(output + 2 * done + bytes, odd + done, bytes);
        }
        for (size_t done = 0; done < length && length >= 16; done += 16) {
            const size_t at = MIN(done, length - 16);
            const sixteen_bytes a = load_sixteen(even + at);
            const sixteen_bytes b = load_sixteen(odd + at);
            const sixteen_bytes low = zip_sixteens(bytes, a, b, false);
            const sixteen_bytes high = zip_sixteens(bytes, a, b, true);
            memcpy(output + 2 * at, &low, 16);
            memcpy(output + 2 * at + 16, &high, 16);
        }
    }
}

static void interleave_floats(const strided_rows sources[2], size_t row_count, size_t column_count,
                              const strided_rows *target) {
    interleave_rows_of(sizeof(float), sources, row_count, column_count, *target);
}

static void interleave_bytes(const strided_rows sources[2], size_t row_count, size_t column_count,
                             const strided_rows *target) {
    interleave_rows_of(1, sources, row_count, column_count, *target);
}

INLINE void transpose_plainly(size_t bytes, const char *restrict input, block_size size,
                              char *restrict output, size_t output_stride) {
    for (size_t column = 0; column < size.columns; column++) {
        for (size_t row = 0; row < size.rows; row++) {
            memcpy(output + (column * output_stride + row) * bytes,
                   input + (row * size.stride + column) * bytes, bytes);
        }
    }
}

INLINE void separate_colours(size_t bytes, const char *restrict input, size_t count,
                             char *restrict red, char *restrict green, char *restrict blue) {
    for (size_t i = 0; i < count; i++) {
        memcpy(red + i * bytes, input + 3 * i * bytes, bytes);
        memcpy(green + i * bytes, input + (3 * i + 1) * bytes, bytes);
        memcpy(blue + i * bytes, input + (3 * i + 2) * bytes, bytes);
    }
}

/* With the three channels of a colour image spelled out, the compiler uses shuffles. */
INLINE bool transpose_colours(size_t bytes, const char *input, block_size size, char *output,
                              size_t output_stride) {
    if (size.rows == 3 && output_stride == 3) {
        transpose_plainly(bytes, input, (block_size){3, size.columns, size.stride}, output, 3);
        return true;
    }
    if (size.columns == 3 && size.stride == 3) {
        separate_colours(bytes, input, size.rows, output, output + output_stride * bytes,
                         output + 2 * output_stride * bytes);
        return true;
    }
    return false;
}

/* A square of 16 bytes a side, or a part of one. Zipping the first half of the rows with the second
 * rotates the bits of each element's index by one, so after log2(side) rounds its row and column
 * have changed places. */
INLINE void transpose_square(size_t bytes, const char *input, block_size size, char *output,
                             size_t output_stride) {
    const size_t side = 16 / bytes;
    sixteen_bytes rows[16];
    UNROLL for (size_t i = 0; i < side; i++) {
        rows[i] =
            i < size.rows ? load_sixteen(input + i * size.stride * bytes) : (sixteen_bytes){0};
    }
    UNROLL for (size_t width = side; width > 1; width /= 2) {
        sixteen_bytes zipped[16];
        UNROLL for (size_t i = 0; i < side; i++) {
            zipped[i] = zip_sixteens(bytes, rows[i / 2], rows[i / 2 + side / 2], i % 2 == 1);
        }
        UNROLL for (size_t i = 0; i < side; i++) {
            rows[i] = zipped[i];
        }
    }
    if (size.rows == side && size.columns == side) {
        UNROLL for (size_t i = 0; i < side; i++) {
            memcpy(output + i * output_stride * bytes, &rows[i], 16);
        }
        return;
    }
    for (size_t i = 0; i < size.columns; i++) {
        copy_few_bytes((const char *)&rows[i], size.rows * bytes,
                       output + i * output_stride * bytes);
    }
}

/* The last squares overlap those before them, so all are whole unless the block is narrower. */
INLINE void transpose_squares(size_t bytes, const char *input, block_size size, char *output,
                              size_t output_stride, block_size square) {
    for (size_t top = 0; top < size.rows; top += TRANSPOSED_SIDE) {
        const size_t bottom = MIN(top + TRANSPOSED_SIDE, size.rows);
        for (size_t left = 0; left < size.columns; left += square.columns) {
            const size_t column = MIN(left, size.columns - square.columns);
            for (size_t next = top; next < bottom; next += square.rows) {
                const size_t row = MIN(next, size.rows - square.rows);
                transpose_square(bytes, input + (row * size.stride + column) * bytes, square,
                                 output + (column * output_stride + row) * bytes, output_stride);
            }
        }
    }
}

INLINE void transpose(size_t bytes, const char *input, block_size size, char *output,
                      size_t output_stride) {
    const size_t side = 16 / bytes;
    if (size.rows >= side && size.columns >= side) {
        transpose_squares(bytes, input, size, output, output_stride,
                          (block_size){side, side, size.stride});
    } else if (!transpose_colours(bytes, input, size, output, output_stride)) {
        transpose_squares(bytes, input, size, output, output_stride,
                          (block_size){MIN(size.rows, side), MIN(size.columns, side), size.stride});
    }
}

static void transpose_floats(const void *input, block_size size, void *output,
                             size_t output_stride) {
    transpose(sizeof(float), input, size, output, output_stride);
}

static void transpose_bytes(const void *input, block_size size, void *output,
                            size_t output_stride) {
    transpose(1, input, size, output, output_stride);
}
