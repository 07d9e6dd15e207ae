/* The two passes of instance and group normalization. */

INLINE void moments(type_mix mix, const char *input, block_size size, float *table, size_t pitch) {
    const number_format raw = {0};
    for (size_t first = 0; first < size.rows; first += STREAM_ROWS) {
        const size_t end = MIN(first + STREAM_ROWS, size.rows);
        for (size_t column = 0; column < size.columns; column += LANES) {
            const floats pivot = load_numbers(mix, raw, input, column);
            floats sum = {0};
            floats squares = {0};
            for (size_t row = first; row < end; row++) {
                const floats x = load_numbers(mix, raw, input, row * size.stride + column) - pivot;
                sum += x;
                squares += x * x;
            }
            float *figures = table + column;
            if (first == 0) {
                store(figures + MOMENT_PIVOTS * pitch, (words)pivot);
            } else {
                sum += (floats)load(figures + MOMENT_SUMS * pitch);
                squares += (floats)load(figures + MOMENT_SQUARES * pitch);
            }
            store(figures + MOMENT_SUMS * pitch, (words)sum);
            store(figures + MOMENT_SQUARES * pitch, (words)squares);
        }
    }
}

static void moments_floats(const void *input, block_size size, float *table, size_t pitch) {
    moments(ALL_FLOATS, input, size, table, pitch);
}

static void moments_bytes(const void *input, block_size size, float *table, size_t pitch) {
    moments(ALL_BYTES, input, size, table, pitch);
}

INLINE floats scaled_column(type_mix mix, bool has_residual, const column_affine *job, size_t index,
                            size_t column) {
    const floats value = load_numbers(mix, (number_format){0}, job->input, index) *
                             (floats)load(job->factors + column) +
                         (floats)load(job->offsets + column);
    if (!has_residual) {
        return value;
    }
    return value + load_numbers(ANY_TYPES, job->residual_format, job->residual, index) *
                       job->residual_format.factor;
}

INLINE void scale_columns_of(type_mix mix, bool has_residual, column_affine job) {
    for (size_t start = 0; start < job.rows * job.columns; start += job.columns) {
        size_t column = 0;
        for (; column + QUARTET_LANES <= job.columns; column += QUARTET_LANES) {
            floats values[QUARTET];
            UNROLL for (size_t v = 0; v < QUARTET; v++) {
                const size_t place = column + v * LANES;
                values[v] = scaled_column(mix, has_residual, &job, start + place, place);
            }
            store_quartet(job.writes_bytes, job.rule, job.output, start + column, values);
        }
        for (; column < job.columns; column += LANES) {
            store_numbers(job.writes_bytes, job.rule, job.output, start + column,
                          scaled_column(mix, has_residual, &job, start + column, column),
                          MIN(job.columns - column, LANES));
        }
    }
}

static void scale_columns(const column_affine *job) {
    const type_mix mix = job->reads_bytes ? ALL_BYTES : ALL_FLOATS;
    if (job->residual != NULL) {
        scale_columns_of(mix, true, *job);
    } else if (job->reads_bytes) {
        scale_columns_of(ALL_BYTES, false, *job);
    } else {
        scale_columns_of(ALL_FLOATS, false, *job);
    }
}
