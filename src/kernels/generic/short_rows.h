/* Rows that fill no whole vector, as slices and the ends of rows do. Gathering many of them first
 * is several times faster than a part of a vector for each. */

#define GATHERED_VECTORS 32

/* Rows of size.columns bytes, whose stride is the source's. It touches no byte outside them, so
 * other threads may be working on what lies between. */
__attribute__((unused)) OUT_OF_LINE void copy_short_rows(const char *source, block_size size,
                                                         char *target, size_t target_stride) {
    size_t done = 0;
    UNROLL for (size_t piece = VECTOR_BYTES; piece > 0; piece /= 2) {
        for (; size.columns - done >= piece; done += piece) {
            _Pragma("GCC unroll 2") for (size_t row = 0; row < size.rows; row++) {
                memcpy(target + row * target_stride + done, source + row * size.stride + done,
                       piece);
            }
        }
    }
}

/* Changes vectors in place. */
typedef void vector_map(const void *rule, words *vectors, size_t count);

/* Rows of less than a vector, with sizes in bytes. The output may be the input. */
INLINE void map_short_rows(vector_map *map, const void *rule, const char *input, block_size size,
                           char *output, size_t output_stride) {
    words gathered[GATHERED_VECTORS];
    for (size_t row = 0, rows = 0; row < size.rows && size.columns > 0; row += rows) {
        rows = MIN(size.rows - row, sizeof gathered / size.columns);
        const size_t count = (rows * size.columns + VECTOR_BYTES - 1) / VECTOR_BYTES;
        gathered[count - 1] = (words){0};
        copy_short_rows(input + row * size.stride, (block_size){rows, size.columns, size.stride},
                        (char *)gathered, size.columns);
        map(rule, gathered, count);
        copy_short_rows((const char *)gathered, (block_size){rows, size.columns, size.columns},
                        output + row * output_stride, output_stride);
    }
}
