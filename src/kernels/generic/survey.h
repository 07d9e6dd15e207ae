/* Statistics of each channel, for calibration and dynamic quantization. */

/* Few enough that the CPU sees each as a stream to fetch. */
#define SURVEY_ROWS 16

INLINE void survey_vector(floats value, floats figures[SURVEY_FIGURE_COUNT]) {
    figures[SURVEY_LOWS] = smaller(value, figures[SURVEY_LOWS]);
    figures[SURVEY_HIGHS] = larger(value, figures[SURVEY_HIGHS]);
    figures[SURVEY_SUMS] += value;
    figures[SURVEY_SQUARES] += value * value;
    figures[SURVEY_ACTIVES] += (floats)((words)(value != 0) & (words)broadcast_float(1));
}

static void survey(const float *input, block_size size, float *table) {
    for (size_t first = 0; first < size.rows; first += SURVEY_ROWS) {
        const size_t end = MIN(first + SURVEY_ROWS, size.rows);
        for (size_t column = 0; column < size.columns; column += LANES) {
            floats figures[SURVEY_FIGURE_COUNT];
            UNROLL for (size_t k = 0; k < SURVEY_FIGURE_COUNT; k++) {
                figures[k] = (floats)load(table + k * size.columns + column);
            }
            size_t row = first;
            for (; row + 1 < end; row += 2) {
                const floats a = (floats)load(input + row * size.stride + column);
                const floats b = (floats)load(input + (row + 1) * size.stride + column);
                survey_vector(a, figures);
                survey_vector(b, figures);
                figures[SURVEY_STEPS] += (a - b) * (a - b);
            }
            if (row < end) {
                survey_vector((floats)load(input + row * size.stride + column), figures);
            }
            UNROLL for (size_t k = 0; k < SURVEY_FIGURE_COUNT; k++) {
                store_part(table + k * size.columns + column, (words)figures[k],
                           MIN(size.columns - column, LANES) * sizeof(float));
            }
        }
    }
}
