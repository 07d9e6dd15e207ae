/* Element-wise arithmetic, quantization and tables. */

static void quantize(const float *input, size_t count, float scale, const rounding *rule,
                     uint8_t *output) {
    rounding copy = *rule;
    for (size_t i = 0; i < count; i += LANES) {
        store_rounded(output + i, (floats)load(input + i) / scale, copy, MIN(count - i, LANES));
    }
}

/* Which types a variant of a kernel is for. */
typedef enum type_mix {
    ALL_FLOATS,
    ALL_BYTES,
    ANY_TYPES,
} type_mix;

INLINE bool holds_bytes(type_mix mix, bool is_bytes) {
    return mix == ANY_TYPES ? is_bytes : mix == ALL_BYTES;
}

/* Without the factor. */
INLINE floats load_numbers(type_mix mix, number_format format, const char *data, size_t index) {
    return holds_bytes(mix, format.is_bytes)
               ? to_floats(load_bytes_as_ints((const uint8_t *)data + index) - format.zero_point)
               : (floats)load(data + index * sizeof(float));
}

INLINE void store_numbers(bool writes_bytes, rounding rule, void *output, size_t index,
                          floats value, size_t count) {
    if (writes_bytes) {
        store_rounded((uint8_t *)output + index, value, rule, count);
    } else {
        store_part((float *)output + index, (words)clamp_floats(value, rule.low, rule.high),
                   count * sizeof(float));
    }
}

INLINE floats load_term(type_mix mix, const term *source, size_t row, size_t column) {
    const char *data = source->data + (ptrdiff_t)row * source->row_bytes;
    floats value = mix == ANY_TYPES && source->is_repeated
                       ? broadcast_float(load_numbers(mix, source->format, data, 0)[0])
                       : load_numbers(mix, source->format, data, column);
    return mix == ALL_FLOATS ? value : value * source->format.factor;
}

INLINE floats combined(combination kind, type_mix mix, const term *terms, size_t row,
                       size_t column) {
    floats a = load_term(mix, &terms[0], row, column);
    floats b = kind == COMBINE_FIRST ? a : load_term(mix, &terms[1], row, column);
    switch (kind) {
    case COMBINE_ADD:
        return a + b;
    case COMBINE_SUBTRACT:
        return a - b;
    case COMBINE_MULTIPLY:
        return a * b;
    case COMBINE_DIVIDE:
        return a / b;
    case COMBINE_MAXIMUM:
        return larger(a, b);
    case COMBINE_MINIMUM:
        return smaller(a, b);
    case COMBINE_SLOPE:
        return (floats)choose((words)(a < 0), (words)(a * b), (words)a);
    case COMBINE_AFFINE:
        return a * b + load_term(mix, &terms[2], row, column);
    default:
        return a;
    }
}

INLINE void combine_rows(combination kind, type_mix mix, combine_block block) {
    for (size_t row = 0; row < block.size.rows; row++) {
        for (size_t column = 0; column < block.size.columns; column += LANES) {
            floats value = combined(kind, mix, block.terms, row, column);
            if (mix == ANY_TYPES && block.divisor != 1) {
                value /= block.divisor;
            }
            store_numbers(holds_bytes(mix, block.writes_bytes), block.rule, block.output,
                          row * block.size.stride + column, value,
                          MIN(block.size.columns - column, LANES));
        }
    }
}

static void combine(const combine_block *block) {
    static const combination common[] = {COMBINE_ADD, COMBINE_MULTIPLY, COMBINE_AFFINE};
    bool is_even = block->divisor == 1;
    for (size_t i = 0; i < TERM_LIMIT && block->terms[i].data != NULL; i++) {
        is_even &=
            block->terms[i].format.is_bytes == block->writes_bytes && !block->terms[i].is_repeated;
    }
    UNROLL for (size_t i = 0; i < ARRAY_COUNT(common); i++) {
        if (block->kind != common[i]) {
            continue;
        }
        if (!is_even) {
            combine_rows(common[i], ANY_TYPES, *block);
        } else if (block->writes_bytes) {
            combine_rows(common[i], ALL_BYTES, *block);
        } else {
            combine_rows(common[i], ALL_FLOATS, *block);
        }
        return;
    }
    combine_rows(block->kind, ANY_TYPES, *block);
}

static void look_up(const uint8_t table[256], const uint8_t *input, block_size size,
                    uint8_t *output) {
    uint8_t copy[256]; /* Which no store can change, so it may stay in registers. */
    memcpy(copy, table, sizeof copy);
    for (size_t start = 0; start < size.rows * size.stride; start += size.stride) {
        for (size_t column = 0; column < size.columns; column += VECTOR_BYTES) {
            const size_t count = MIN(size.columns - column, VECTOR_BYTES);
            store_part(output + start + column,
                       translate(copy, load_part(input + start + column, count)), count);
        }
    }
}
