/* Sums, products and extremes along one axis. */

/* A row is folded in this many lanes on every instruction set, and then by halves. */
#define FOLDED_LANES 16
#define FOLDED_VECTORS (FOLDED_LANES / LANES)

INLINE floats neutral_result(reduction_kind kind) {
    switch (kind) {
    case REDUCTION_PRODUCT:
        return broadcast_float(1);
    case REDUCTION_MAXIMUM:
        return broadcast_float(-INFINITY);
    case REDUCTION_MINIMUM:
        return broadcast_float(INFINITY);
    default:
        return (floats){0};
    }
}

INLINE floats join_results(reduction_kind kind, floats result, floats next) {
    switch (kind) {
    case REDUCTION_PRODUCT:
        return result * next;
    case REDUCTION_MAXIMUM:
        return larger(next, result);
    case REDUCTION_MINIMUM:
        return smaller(next, result);
    default:
        return result + next;
    }
}

INLINE floats load_reduced(reduction_kind kind, number_format format, const char *input,
                           size_t index) {
    const floats x = format.is_bytes ? load_numbers(ALL_BYTES, format, input, index) * format.factor
                                     : load_numbers(ALL_FLOATS, format, input, index);
    return kind == REDUCTION_SQUARES ? x * x : kind == REDUCTION_MAGNITUDES ? magnitude_of(x) : x;
}

INLINE void reduce_columns_by(reduction_kind kind, reduction_rule rule, const char *input,
                              block_size size, float *output) {
    for (size_t first = 0; first < size.rows; first += STREAM_ROWS) {
        const size_t end = MIN(first + STREAM_ROWS, size.rows);
        const float factor = end == size.rows ? rule.factor : 1;
        for (size_t column = 0; column < size.columns; column += LANES) {
            const size_t bytes = MIN(size.columns - column, LANES) * sizeof(float);
            floats result = neutral_result(kind);
            for (size_t row = first; row < end; row++) {
                const size_t index = row * size.stride + column;
                result = join_results(kind, result, load_reduced(kind, rule.format, input, index));
            }
            if (first > 0) {
                result = join_results(kind, result, (floats)load_part(output + column, bytes));
            }
            store_part(output + column, (words)(result * factor), bytes);
        }
    }
}

static void reduce_columns(const reduction_rule *rule, const char *input, block_size size,
                           float *output) {
    UNROLL for (reduction_kind kind = 0; kind < REDUCTION_KIND_COUNT; kind++) {
        if (rule->kind == kind) {
            reduce_columns_by(kind, *rule, input, size, output);
        }
    }
}

INLINE float join_lanes(reduction_kind kind, floats vector) {
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        vector = join_results(kind, (floats)zip((words)vector, (words)vector, false),
                              (floats)zip((words)vector, (words)vector, true));
    }
    return vector[0];
}

/* The neutral result in all but the first `count` lanes. */
INLINE floats keep_lanes(reduction_kind kind, floats vector, size_t count) {
    return choose_floats((ints){LANE_NUMBERS} < (int32_t)MIN(count, LANES), vector,
                         neutral_result(kind));
}

INLINE float reduce_row(reduction_kind kind, number_format format, const char *input, size_t first,
                        size_t end) {
    floats results[FOLDED_VECTORS];
    UNROLL for (size_t v = 0; v < FOLDED_VECTORS; v++) {
        results[v] = neutral_result(kind);
    }
    size_t index = first;
    for (; index + FOLDED_LANES <= end; index += FOLDED_LANES) {
        UNROLL for (size_t v = 0; v < FOLDED_VECTORS; v++) {
            const floats x = load_reduced(kind, format, input, index + v * LANES);
            results[v] = join_results(kind, results[v], x);
        }
    }
    UNROLL for (size_t v = 0; v < FOLDED_VECTORS; v++, index += LANES) {
        if (index < end) {
            const floats x = load_reduced(kind, format, input, index);
            results[v] = join_results(kind, results[v], keep_lanes(kind, x, end - index));
        }
    }
    UNROLL for (size_t half = FOLDED_VECTORS / 2; half > 0; half /= 2) {
        UNROLL for (size_t v = 0; v < half; v++) {
            results[v] = join_results(kind, results[v], results[v + half]);
        }
    }
    return join_lanes(kind, results[0]);
}

static void reduce_rows(const reduction_rule *rule, const char *input, block_size size,
                        float *output) {
    const reduction_rule copy = *rule;
    UNROLL for (reduction_kind kind = 0; kind < REDUCTION_KIND_COUNT; kind++) {
        for (size_t row = 0; row < size.rows && copy.kind == kind; row++) {
            const size_t first = row * size.stride;
            output[row] =
                reduce_row(kind, copy.format, input, first, first + size.columns) * copy.factor;
        }
    }
}

static void find_best_rows(const float *input, block_size size, float sign, bool takes_last,
                           int64_t *output) {
    const floats least = broadcast_float(-INFINITY);
    for (size_t column = 0; column < size.columns; column += LANES) {
        floats best = least;
        words best_rows = {0};
        for (size_t row = 0; row < size.rows; row++) {
            const floats key =
                larger((floats)load(input + row * size.stride + column) * sign, least);
            const ints wins = takes_last ? key >= best : key > best;
            best_rows = choose((words)wins, (uint32_t)row + (words){0}, best_rows);
            best = larger(key, best);
        }
        for (size_t i = 0; i < MIN(size.columns - column, LANES); i++) {
            output[column + i] = best_rows[i];
        }
    }
}
