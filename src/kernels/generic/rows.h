/* Softmax and layer normalization. */

static void softmax(const float *input, block_size size, float *output) {
    size_t end = size.rows * size.stride;
    for (size_t column = 0; column < size.columns; column += LANES) {
        size_t count = MIN(size.columns - column, LANES);
        floats largest = broadcast_float(-INFINITY);
        for (size_t i = column; i < end + column; i += size.stride) {
            largest = larger(largest, (floats)load(input + i));
        }
        floats sum = {0};
        for (size_t i = column; i < end + column; i += size.stride) {
            /* Shares too small to matter become zero: denormal ones would be slow to use. */
            floats gap = (floats)load(input + i) - largest;
            floats power = (floats)((words)exponential(gap) & ~(words)(gap < -70));
            store_part(output + i, (words)power, count * sizeof(float));
            sum += power;
        }
        floats factor = 1 / sum;
        for (size_t i = column; i < end + column; i += size.stride) {
            store_part(output + i, (words)((floats)load(output + i) * factor),
                       count * sizeof(float));
        }
    }
}

static void normalize(const float *input, block_size size, float epsilon, const float *scales,
                      const float *biases, float *output) {
    size_t count = size.columns;
    for (size_t row = 0; row < size.rows; row++, input += size.stride, output += size.stride) {
        floats sums = {0};
        for (size_t i = 0; i < count; i += LANES) {
            sums += first_lanes((floats)load(input + i), count - i);
        }
        float mean = sum_of_lanes(sums) / (float)count;
        floats squares = {0};
        for (size_t i = 0; i < count; i += LANES) {
            floats centered = first_lanes((floats)load(input + i) - mean, count - i);
            squares += centered * centered;
        }
        float factor = 1 / sqrtf(sum_of_lanes(squares) / (float)count + epsilon);
        for (size_t i = 0; i < count; i += LANES) {
            floats value = ((floats)load(input + i) - mean) * factor * (floats)load(scales + i) +
                           (floats)load(biases + i);
            store_part(output + i, (words)value, MIN(count - i, LANES) * sizeof(float));
        }
    }
}
