/* Element-wise kernels, conversions and transposition. */

static void widen(const uint8_t *input, size_t count, int16_t *output) {
    for (size_t i = 0; i < count; i += (size_t)2 * LANES) {
        store_part(output + i, (words)load_bytes_as_shorts(input + i),
                   MIN((count - i) * sizeof *output, VECTOR_BYTES));
    }
}

static void quantize(const float *input, size_t count, float scale, const rounding *rule,
                     uint8_t *output) {
    rounding copy = *rule;
    for (size_t i = 0; i < count; i += LANES) {
        ints rounded = round_clamped((floats)load(input + i) / scale, copy);
        store_narrowed(output + i, rounded + copy.zero_point, MIN(count - i, LANES));
    }
}

static void dequantize(const uint8_t *input, size_t count, float scale, int32_t zero_point,
                       float *output) {
    for (size_t i = 0; i < count; i += LANES) {
        floats value = to_floats(load_bytes_as_ints(input + i) - zero_point) * scale;
        store_part(output + i, (words)value, MIN(count - i, LANES) * sizeof *output);
    }
}

static void add_floats(const float *a, const float *b, size_t count, float low, float high,
                       float *output) {
    for (size_t i = 0; i < count; i += LANES) {
        floats value = b == NULL ? (floats)load(a + i) : (floats)load(a + i) + (floats)load(b + i);
        store_part(output + i, (words)clamp_floats(value, low, high),
                   MIN(count - i, LANES) * sizeof *output);
    }
}

static void add_bytes(const uint8_t *a, int32_t a_zero_point, const uint8_t *b, size_t count,
                      const quantized_sum *sum, const rounding *rule, uint8_t *output) {
    quantized_sum ratios = *sum;
    rounding copy = *rule;
    for (size_t i = 0; i < count; i += LANES) {
        floats value = add_quantized(load_bytes_as_ints(a + i) - a_zero_point, b + i, ratios);
        store_narrowed(output + i, round_clamped(value, copy) + copy.zero_point,
                       MIN(count - i, LANES));
    }
}

INLINE void transpose_block(size_t bytes, const char *restrict input, size_t input_stride,
                            size_t rows, size_t columns, char *restrict output,
                            size_t output_stride) {
    for (size_t column = 0; column < columns; column++) {
        for (size_t row = 0; row < rows; row++) {
            memcpy(output + (column * output_stride + row) * bytes,
                   input + (row * input_stride + column) * bytes, bytes);
        }
    }
}

INLINE void transpose(size_t bytes, const char *input, size_t input_stride, size_t rows,
                      size_t columns, char *output, size_t output_stride) {
    /* With the three planes of a colour image spelled out, the compiler uses shuffles. */
    if (rows == 3 && output_stride == 3) {
        transpose_block(bytes, input, input_stride, 3, columns, output, 3);
        return;
    }
    /* Few rows at a time, so that their cache lines stay while the columns go by. */
    for (size_t row = 0; row < rows; row += 8) {
        transpose_block(bytes, input + row * input_stride * bytes, input_stride, MIN(rows - row, 8),
                        columns, output + row * bytes, output_stride);
    }
}

static void transpose_floats(const void *input, size_t input_stride, size_t rows, size_t columns,
                             void *output, size_t output_stride) {
    transpose(sizeof(float), input, input_stride, rows, columns, output, output_stride);
}

static void transpose_bytes(const void *input, size_t input_stride, size_t rows, size_t columns,
                            void *output, size_t output_stride) {
    transpose(1, input, input_stride, rows, columns, output, output_stride);
}
