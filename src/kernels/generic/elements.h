/* Element-wise arithmetic, quantization and tables. */

/* Floats that are still to be divided, unless `divides` is false, to bytes. Four vectors make one.
 */
INLINE void round_to_bytes(bool divides, const float *input, size_t count, float divisor,
                           rounding rule, uint8_t *output) {
    const shorts zero_point = (int16_t)rule.zero_point + (shorts){0};
    size_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        ints rounded[4];
        UNROLL for (size_t v = 0; v < 4; v++) {
            const floats value = (floats)load(input + i + v * LANES);
            rounded[v] = round_to_ints(clamp_for_rounding(divides ? value / divisor : value, rule));
        }
        store(output + i, pack(rounded, 4, zero_point));
    }
    for (; i < count; i += LANES) {
        const floats value = (floats)load(input + i);
        store_rounded(output + i, divides ? value / divisor : value, rule, MIN(count - i, LANES));
    }
}

static void quantize(const float *input, size_t count, float scale, const rounding *rule,
                     uint8_t *output) {
    round_to_bytes(true, input, count, scale, *rule, output);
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

/* The part of a block that a program's slots hold. In a slot, each row is whole vectors. */
typedef struct slot_part {
    size_t first_row;
    size_t first_column;
    size_t rows;
    size_t columns;
    size_t row_floats;
} slot_part;

/* Whether the part is one run of elements, without gaps, in a tensor with rows so far apart. */
INLINE bool is_one_run(const slot_part *part, ptrdiff_t row_bytes, size_t element_bytes) {
    return part->rows == 1 || (part->columns == part->row_floats &&
                               (size_t)row_bytes == part->columns * element_bytes);
}

/* `count` vectors, each so far from the last in the source and in the slot. */
INLINE void fill_vectors(type_mix mix, number_format format, const char *data, ptrdiff_t data_bytes,
                         size_t count, float *slot, size_t slot_floats) {
    _Pragma("GCC unroll 2") for (size_t i = 0; i < count;
                                 i++, data += data_bytes, slot += slot_floats) {
        const floats value = load_numbers(mix, format, data, 0);
        store(slot, (words)(mix == ALL_BYTES ? value * format.factor : value));
    }
}

INLINE void fill_slot(type_mix mix, program_term source, const char *data, size_t rows,
                      size_t row_floats, float *slot) {
    const ptrdiff_t vector_bytes = mix == ALL_BYTES ? LANES : VECTOR_BYTES;

    /* The inner loop takes the longer way. */
    if (!source.is_repeated && rows > row_floats / LANES) {
        for (size_t i = 0; i < row_floats; i += LANES, data += vector_bytes) {
            fill_vectors(mix, source.format, data, source.row_bytes, rows, slot + i, row_floats);
        }
        return;
    }
    for (size_t row = 0; row < rows; row++, data += source.row_bytes, slot += row_floats) {
        if (!source.is_repeated) {
            fill_vectors(mix, source.format, data, vector_bytes, row_floats / LANES, slot, LANES);
            continue;
        }
        const floats value =
            broadcast_float(load_numbers(mix, source.format, data, 0)[0] * source.format.factor);
        for (size_t i = 0; i < row_floats; i += LANES) {
            store(slot + i, (words)value);
        }
    }
}

/* Yields the part's floats: where they lie if that will do, or else in the slot. */
INLINE const float *read_term(const program_term *source, const char *data, const slot_part *part,
                              float *slot) {
    const size_t element_bytes = source->format.is_bytes ? 1 : sizeof(float);
    data += (ptrdiff_t)part->first_row * source->row_bytes;
    data += source->is_repeated ? 0 : part->first_column * element_bytes;
    const bool is_run = !source->is_repeated && is_one_run(part, source->row_bytes, element_bytes);
    const size_t rows = is_run ? 1 : part->rows;
    const size_t row_floats = is_run ? part->rows * part->row_floats : part->row_floats;
    if (source->format.is_bytes) {
        fill_slot(ALL_BYTES, *source, data, rows, row_floats, slot);
    } else if (is_run) {
        return (const float *)data;
    } else {
        fill_slot(ALL_FLOATS, *source, data, rows, row_floats, slot);
    }
    return slot;
}

INLINE floats combined(combination kind, floats a, floats b, const float *c) {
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
    case COMBINE_EQUAL:
        return to_floats(-(a == b));
    case COMBINE_GREATER:
        return to_floats(-(a > b));
    case COMBINE_GREATER_OR_EQUAL:
        return to_floats(-(a >= b));
    case COMBINE_LESS:
        return to_floats(-(a < b));
    case COMBINE_LESS_OR_EQUAL:
        return to_floats(-(a <= b));
    case COMBINE_CHOOSE:
        return (floats)choose((words)(a != 0), (words)b, load(c));
    case COMBINE_AFFINE:
        return a * b + (floats)load(c);
    default:
        return a;
    }
}

/* `count` floats, which are whole vectors. */
INLINE void run_step(program_step step, const float *const *slots, size_t count, float *result) {
    const float *a = slots[step.operands[0]];
    const float *b = slots[step.operands[1]];
    const float *c = slots[step.operands[2]];
    if (step.kind == STEP_ACTIVATE) {
        activate_vectors(&step.activation, a, count / LANES, result);
    }
    for (size_t i = 0; i < count && step.kind == STEP_CLAMP; i += LANES) {
        store(result + i, (words)clamp_floats((floats)load(a + i), step.low, step.high));
    }
    for (size_t i = 0; i < count && step.kind == STEP_ROUND; i += LANES) {
        store(result + i, (words)((floats)load(a + i) + ROUNDER - ROUNDER));
    }
    UNROLL for (combination kind = COMBINE_ADD; kind <= COMBINE_AFFINE; kind++) {
        if (step.kind != STEP_COMBINE || step.combination != kind) {
            continue;
        }
        _Pragma("GCC unroll 2") for (size_t i = 0; i < count; i += LANES) {
            store(result + i,
                  (words)combined(kind, (floats)load(a + i), (floats)load(b + i), c + i));
        }
    }
}

/* Where the output has gaps, bytes are first rounded as the slot holds them, and then copied. */
INLINE void write_result(const element_program *program, const float *result, const slot_part *part,
                         bool is_run, char *output) {
    const size_t element_bytes = program->writes_bytes ? 1 : sizeof(float);
    const size_t count = (part->rows - 1) * part->row_floats + part->columns;
    uint8_t rounded[SLOT_FLOATS];
    uint8_t *bytes = is_run ? (uint8_t *)output : rounded;
    if (program->writes_bytes && program->divisor == 1) {
        round_to_bytes(false, result, count, 1, program->rule, bytes);
    } else if (program->writes_bytes) {
        round_to_bytes(true, result, count, program->divisor, program->rule, bytes);
    }
    if (!is_run || !program->writes_bytes) {
        copy_short_rows(program->writes_bytes ? (const char *)rounded : (const char *)result,
                        (block_size){part->rows, part->columns * element_bytes,
                                     part->row_floats * element_bytes},
                        output, (size_t)program->output_row_bytes);
    }
}

/* `slots` keeps, from the part before, the terms that are the same in this one. */
INLINE void run_program_part(const element_program *program, const program_block *block,
                             const slot_part *part, const float **slots) {
    const bool is_first = part->first_row == 0 && part->first_column == 0;
    float *scratch = block->scratch;
    for (size_t i = 0; i < program->term_count; i++, scratch += SLOT_FLOATS) {
        const program_term *source = &program->terms[i];
        const bool stays =
            source->row_bytes == 0 && (source->is_repeated || block->columns <= SLOT_FLOATS);
        if (is_first || !stays) {
            slots[i] = read_term(source, block->terms[i], part, scratch);
        }
    }

    const size_t element_bytes = program->writes_bytes ? 1 : sizeof(float);
    char *output = block->output + (ptrdiff_t)part->first_row * program->output_row_bytes +
                   part->first_column * element_bytes;
    const bool is_run = is_one_run(part, program->output_row_bytes, element_bytes);
    const bool ends_in_output = is_run && !program->writes_bytes && program->step_count > 0 &&
                                part->columns == part->row_floats;
    for (size_t i = 0; i < program->step_count; i++, scratch += SLOT_FLOATS) {
        float *result = ends_in_output && i + 1 == program->step_count ? (float *)output : scratch;
        run_step(program->steps[i], slots, part->rows * part->row_floats, result);
        slots[PROGRAM_TERM_LIMIT + i] = result;
    }
    if (!ends_in_output) {
        write_result(program, slots[program->result], part, is_run, output);
    }
}

/* Each step is a short loop of its own over a part of the block, so every program runs at full
 * speed without a variant of its own. */
__attribute__((unused)) static void run_program(const element_program *program,
                                                const program_block *block) {
    const float *slots[PROGRAM_TERM_LIMIT + PROGRAM_STEP_LIMIT] = {0};
    const size_t vectors = (block->columns + LANES - 1) / LANES;
    const size_t row_limit = MAX(SLOT_FLOATS / LANES / vectors, 1);
    for (size_t row = 0; row < block->rows; row += row_limit) {
        for (size_t column = 0; column < block->columns; column += SLOT_FLOATS) {
            const size_t columns = MIN(block->columns - column, SLOT_FLOATS);
            const slot_part part = {row, column, MIN(block->rows - row, row_limit), columns,
                                    (columns + LANES - 1) / LANES * LANES};
            run_program_part(program, block, &part, slots);
        }
    }
}

/* Rows of whole vectors. */
OUT_OF_LINE void look_up_rows(const uint8_t table[256], const uint8_t *input, block_size size,
                              uint8_t *output, size_t output_stride) {
    uint8_t copy[256]; /* Which no store can change, so it may stay in registers. */
    memcpy(copy, table, sizeof copy);
    for (size_t row = 0; row < size.rows; row++, input += size.stride, output += output_stride) {
        for (size_t column = 0; column < size.columns; column += VECTOR_BYTES) {
            store(output + column, translate(copy, load(input + column)));
        }
    }
}

INLINE void look_up_gathered(const void *table, words *vectors, size_t count) {
    look_up_rows(table, (const uint8_t *)vectors, (block_size){1, count * VECTOR_BYTES, 0},
                 (uint8_t *)vectors, 0);
}

OUT_OF_LINE void look_up_apart(const uint8_t table[256], const uint8_t *input, block_size size,
                               uint8_t *output, size_t output_stride) {
    const size_t whole = size.columns / VECTOR_BYTES * VECTOR_BYTES;
    if (whole > 0) {
        look_up_rows(table, input, (block_size){size.rows, whole, size.stride}, output,
                     output_stride);
    }
    map_short_rows(look_up_gathered, table, (const char *)input + whole,
                   (block_size){size.rows, size.columns - whole, size.stride},
                   (char *)output + whole, output_stride);
}

static void look_up(const uint8_t table[256], const uint8_t *input, block_size size,
                    uint8_t *output) {
    look_up_apart(table, input, size, output, size.stride);
}
