/* Statistics of each channel, for calibration and dynamic quantization. */

/* Few enough that the CPU sees each as a stream to fetch. */
#define STATISTIC_ROWS 16

INLINE void statistics_vector(floats value, floats figures[STATISTIC_COUNT]) {
    figures[STATISTIC_LOWS] = smaller(value, figures[STATISTIC_LOWS]);
    figures[STATISTIC_HIGHS] = larger(value, figures[STATISTIC_HIGHS]);
    figures[STATISTIC_SUMS] += value;
    figures[STATISTIC_SQUARES] += value * value;
    figures[STATISTIC_ACTIVES] += (floats)((words)(value != 0) & (words)broadcast_float(1));
}

static void statistics(const float *input, block_size size, float *table) {
    for (size_t first = 0; first < size.rows; first += STATISTIC_ROWS) {
        const size_t end = MIN(first + STATISTIC_ROWS, size.rows);
        for (size_t column = 0; column < size.columns; column += LANES) {
            floats figures[STATISTIC_COUNT];
            UNROLL for (size_t k = 0; k < STATISTIC_COUNT; k++) {
                figures[k] = (floats)load(table + k * size.columns + column);
            }
            size_t row = first;
            for (; row + 1 < end; row += 2) {
                const floats a = (floats)load(input + row * size.stride + column);
                const floats b = (floats)load(input + (row + 1) * size.stride + column);
                statistics_vector(a, figures);
                statistics_vector(b, figures);
                figures[STATISTIC_STEPS] += (a - b) * (a - b);
            }
            if (row < end) {
                statistics_vector((floats)load(input + row * size.stride + column), figures);
            }
            UNROLL for (size_t k = 0; k < STATISTIC_COUNT; k++) {
                store_part(table + k * size.columns + column, (words)figures[k],
                           MIN(size.columns - column, LANES) * sizeof(float));
            }
        }
    }
}
