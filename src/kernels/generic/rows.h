/* Softmax, layer normalization, and what goes before and after a product of computed matrices. */

INLINE floats times_plus(floats a, floats b, floats addend) {
    return (floats)multiply_add(PRODUCT_FLOAT, (words)addend, (words)a, (words)b);
}

INLINE ints load_centered(const stored_numbers *source, size_t index) {
    return load_bytes_as_ints((const uint8_t *)source->data + index) - source->zero_point;
}

INLINE floats load_stored(bool is_bytes, const stored_numbers *source, size_t index) {
    return is_bytes ? to_floats(load_centered(source, index))
                    : (floats)load(source->data + index * sizeof(float));
}

/* Packing. */

typedef uint16_t half_words __attribute__((vector_size(VECTOR_BYTES / 2)));

/* The constants that choose a variant. */
typedef struct packing_form {
    product_kind kind;
    bool is_bytes;
    bool rounds;
} packing_form;

/* Flipping it takes 128 off a uint8, and makes an int8 of it. */
INLINE int32_t sign_bit(const word_packing *job) {
    return job->is_signed ? 0x80 : 0;
}

/* Half to even, in the low half of each word. */
INLINE words round_to_bfloat16(floats vector) {
    const words bits = (words)vector;
    const words is_nan = (words)((ints)(bits & INT32_MAX) > 0x7F800000);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 | is_nan >> 17;
}

/* One element of the form's kind in each word. Integers still lack their zero point. */
INLINE words load_elements(packing_form form, const word_packing *job, size_t index,
                           floats factors) {
    floats value = load_stored(form.is_bytes, &job->input, index);
    if (form.rounds) {
        const ints whole = round_to_ints(clamp_for_rounding(value * factors, job->step.rule));
        if (product_is_integer(form.kind)) {
            return (words)whole;
        }
        value = to_floats(whole);
    } else if (product_is_integer(form.kind)) {
        return (words)load_centered(&job->input, index);
    }
    return form.kind == PRODUCT_BFLOAT16 ? round_to_bfloat16(value) : (words)value;
}

INLINE void store_elements(product_kind kind, const word_packing *job, char *row, size_t column,
                           words elements, size_t count) {
    if (kind == PRODUCT_FLOAT) {
        store_part(row + column * sizeof(float), elements, count * sizeof(float));
    } else if (kind == PRODUCT_BYTES) {
        store_narrowed((uint8_t *)row + column, ((ints)elements + job->zero_point) ^ sign_bit(job),
                       count);
    } else {
        const half_words low_halves = __builtin_convertvector(elements, half_words);
        memcpy(row + column * sizeof(uint16_t), &low_halves, count * sizeof(uint16_t));
    }
}

/* Bytes that stay whole numbers go a full vector at a time. Returns how many went so. */
INLINE size_t pack_whole_vectors(packing_form form, const word_packing *job, size_t first,
                                 char *row) {
    const uint8_t *bytes = (const uint8_t *)job->input.data + first;
    const size_t width = (size_t)LANES * (size_t)product_depth(form.kind);
    size_t column = 0;
    for (; !form.rounds && product_is_integer(form.kind) && column + width <= job->size.columns;
         column += width, row += VECTOR_BYTES) {
        if (form.kind == PRODUCT_BYTES) {
            const uint8_t shift =
                (uint8_t)(job->zero_point - job->input.zero_point + sign_bit(job));
            store(row, (words)((octets)load(bytes + column) + shift));
        } else {
            const int16_t zero_point = (int16_t)job->input.zero_point;
            store(row, (words)(load_bytes_as_shorts(bytes + column) - zero_point));
        }
    }
    return column;
}

INLINE void pack_along_as(packing_form form, word_packing job) {
    const floats factors = broadcast_float(job.step.factor);
    const size_t columns = job.size.columns;
    const size_t written =
        job.fills_words ? (size_t)round_up((int64_t)columns, product_depth(form.kind)) : columns;
    for (size_t row = 0; row < job.size.rows; row++) {
        char *target = job.output + row * job.output_row_bytes;
        const size_t first = row * job.size.stride;
        size_t column = pack_whole_vectors(form, &job, first, target);
        for (; column + LANES <= columns; column += LANES) {
            store_elements(form.kind, &job, target, column,
                           load_elements(form, &job, first + column, factors), LANES);
        }
        if (column < columns) {
            const floats last = (floats)load_elements(form, &job, first + column, factors);
            store_elements(form.kind, &job, target, column,
                           (words)first_lanes(last, columns - column), written - column);
        }
    }
}

/* The word of `count` rows. Bytes are added up as signed numbers: once it has the zero point, none
 * borrows from the next. */
INLINE words word_of_rows(packing_form form, const word_packing *job, size_t first, size_t count,
                          floats factors) {
    const int depth = product_depth(form.kind);
    words word = {0};
    UNROLL for (int i = 0; i < depth; i++) {
        if ((size_t)i < count) {
            const words part = load_elements(form, job, first + i * job->size.stride, factors);
            word += (depth == 2 && i == 0 ? part & UINT16_MAX : part) << (32 / depth * i);
        }
    }
    if (form.kind == PRODUCT_BYTES) {
        word += (uint32_t)job->zero_point * 0x01010101U;
        word ^= (uint32_t)sign_bit(job) * 0x01010101U;
    }
    return word;
}

INLINE void pack_across_as(packing_form form, word_packing job) {
    const size_t depth = (size_t)product_depth(form.kind);
    for (size_t column = 0; column < job.size.columns; column += LANES) {
        floats factors = broadcast_float(job.step.factor);
        if (job.column_factors != NULL) {
            factors *= (floats)load(job.column_factors + column);
        }
        char *target = job.output + column * WORD_BYTES;
        size_t row = 0;
        for (; row + depth <= job.size.rows; row += depth, target += job.output_row_bytes) {
            store(target, word_of_rows(form, &job, row * job.size.stride + column, depth, factors));
        }
        if (row < job.size.rows) {
            store(target, word_of_rows(form, &job, row * job.size.stride + column,
                                       job.size.rows - row, factors));
        }
    }
}

INLINE void pack_as(bool is_across, packing_form form, const word_packing *block) {
    if (is_across) {
        pack_across_as(form, *block);
    } else {
        pack_along_as(form, *block);
    }
}

INLINE void pack_words(bool is_across, const word_packing *block) {
    UNROLL for (product_kind kind = PRODUCT_FLOAT; kind <= PRODUCT_BYTES; kind++) {
        if (block->kind != kind) {
            continue;
        }
        if (block->input.is_bytes && block->step.rounds) {
            pack_as(is_across, (packing_form){kind, true, true}, block);
        } else if (block->input.is_bytes) {
            pack_as(is_across, (packing_form){kind, true, false}, block);
        } else if (block->step.rounds) {
            pack_as(is_across, (packing_form){kind, false, true}, block);
        } else if (!product_is_integer(kind)) {
            pack_as(is_across, (packing_form){kind, false, false}, block);
        }
    }
}

static void pack_along(const word_packing *block) {
    pack_words(false, block);
}

static void pack_across(const word_packing *block) {
    pack_words(true, block);
}

/* Rescaling. */

INLINE floats apply_term(const rescale_block *job, floats value, size_t row, size_t column) {
    const float *terms = job->terms + (ptrdiff_t)row * job->term_row_step;
    const floats other =
        job->is_term_repeated ? broadcast_float(*terms) : (floats)load(terms + column);
    return job->kind == COMBINE_ADD ? value + other * job->term_factor : value * other;
}

INLINE void rescale_as(bool is_integer, bool has_term, rescale_block job) {
    for (size_t column = 0; column < job.size.columns; column += LANES) {
        floats factors = broadcast_float(job.step.factor);
        if (job.column_factors != NULL) {
            factors *= (floats)load(job.column_factors + column);
        }
        words zeros = job.column_zeros == NULL ? (words){0} : load(job.column_zeros + column);
        if (job.row_zeros != NULL) {
            zeros -= load(job.row_zeros + job.size.rows * LANES);
        }

        /* The two take turns, so that no row waits for the one before it. */
        floats largest = broadcast_float(-INFINITY);
        floats other_largest = largest;
        float *place = (float *)job.data + column;
        for (size_t row = 0; row < job.size.rows; row++, place += job.size.stride) {
            words bits = load(place);
            if (is_integer && job.row_zeros != NULL) {
                bits -= load(job.row_zeros + row * LANES);
            }
            floats value = (is_integer ? to_floats((ints)(bits - zeros)) : (floats)bits) * factors;
            if (has_term) {
                value = apply_term(&job, value, row, column);
            }
            if (job.step.rounds) {
                value = to_floats(round_to_ints(clamp_for_rounding(value, job.step.rule)));
            }
            store(place, (words)value);
            const floats latest = larger(other_largest, value);
            other_largest = largest;
            largest = latest;
        }
        if (job.largest != NULL) {
            store(job.largest + column, (words)larger(largest, other_largest));
        }
    }
}

static void rescale(const rescale_block *block) {
    if (block->kind != COMBINE_FIRST) {
        rescale_as(block->is_integer, true, *block);
    } else if (block->is_integer) {
        rescale_as(true, false, *block);
    } else {
        rescale_as(false, false, *block);
    }
}

/* Softmax. */

/* Shares below e to this power become zero: denormal ones would be slow to use. */
#define LEAST_EXPONENT (-70)

/* 2^(x * rate) for -126 <= x * rate <= 0, as 2^n 2^r with |r| at most 1/2. The polynomial is a
 * minimax fit, with a relative error of 1e-7. Adding `magic` rounds to n, and leaves n + 127 in the
 * low bits, ready to become an exponent. */
INLINE floats two_to_the(floats x, floats rate) {
    static const float series[] = {0.00967151305F, 0.0555073375F, 0.240222421F, 0.693146978F, 1};
    const floats magic = broadcast_float(0x1.8p23F + 127);
    const floats shifted = times_plus(x, rate, magic);
    const floats r = times_plus(x, rate, magic - shifted);
    floats sum = broadcast_float(0.00132647273F);
    UNROLL for (size_t i = 0; i < ARRAY_COUNT(series); i++) {
        sum = times_plus(sum, r, broadcast_float(series[i]));
    }
    return sum * (floats)((words)shifted << 23);
}

static void exponentiate(const float *input, block_size size, const float *largest, float factor,
                         float *output, float *inverse_sums) {
    const floats rate = broadcast_float(factor * (float)M_LOG2E);
    const floats least_gap = broadcast_float(LEAST_EXPONENT / factor);
    for (size_t column = 0; column < size.columns; column += LANES) {
        const floats top = (floats)load(largest + column);
        floats total = {0};
        for (size_t first = 0; first < size.rows; first += PARTIAL_SUM_TERMS) {
            const size_t end = MIN(first + PARTIAL_SUM_TERMS, size.rows) * size.stride;
            floats sum = {0};
            for (size_t i = first * size.stride + column; i < end; i += size.stride) {
                const floats gap = (floats)load(input + i) - top;
                const words power = (words)two_to_the(gap, rate) & ~(words)(gap < least_gap);
                store(output + i, power);
                sum += (floats)power;
            }
            total += sum;
        }
        store(inverse_sums + column, (words)(1 / total));
    }
}

/* Layer normalization. */

/* Lane i of the result is the sum of vector i. */
INLINE floats sums_of_vectors(floats vectors[LANES]) {
    UNROLL for (int count = LANES / 2; count > 0; count /= 2) {
        UNROLL for (int i = 0; i < count; i++) {
            const words a = (words)vectors[i];
            const words b = (words)vectors[i + count];
            vectors[i] = (floats)zip(a, b, false) + (floats)zip(a, b, true);
        }
    }
    return vectors[0];
}

/* For up to LANES rows, a lane each: the mean of the elements, or of their squared distances from
 * the centers. */
INLINE floats row_means(bool is_bytes, const stored_numbers *input, block_size size,
                        const float *centers) {
    floats sums[LANES] = {0};
    for (size_t row = 0; row < size.rows; row++) {
        const floats center = broadcast_float(centers == NULL ? 0 : centers[row]);
        floats sum = {0};
        floats other_sum = {0};
        size_t i = 0;
        for (; i + (size_t)2 * LANES <= size.columns; i += (size_t)2 * LANES) {
            const floats a = load_stored(is_bytes, input, row * size.stride + i) - center;
            const floats b = load_stored(is_bytes, input, row * size.stride + i + LANES) - center;
            sum = centers == NULL ? sum + a : times_plus(a, a, sum);
            other_sum = centers == NULL ? other_sum + b : times_plus(b, b, other_sum);
        }
        for (; i < size.columns; i += LANES) {
            const floats a = first_lanes(
                load_stored(is_bytes, input, row * size.stride + i) - center, size.columns - i);
            sum += centers == NULL ? a : a * a;
        }
        sums[row] = sum + other_sum;
    }
    return sums_of_vectors(sums) / (float)size.columns;
}

INLINE void normalize_vector(bool is_bytes, const normalize_block *job, size_t first, size_t column,
                             float mean, float factor, size_t count) {
    const floats standard = (load_stored(is_bytes, &job->input, first + column) - mean) * factor;
    const floats value = times_plus(standard, (floats)load(job->scales + column),
                                    (floats)load(job->biases + column));
    if (job->writes_bytes) {
        store_rounded((uint8_t *)job->output + first + column, value, job->rule, count);
    } else {
        store_part((float *)job->output + first + column,
                   (words)clamp_floats(value, job->rule.low, job->rule.high),
                   count * sizeof(float));
    }
}

/* Takes LANES rows at a time, which share the work of adding up lanes. */
INLINE void normalize_as(bool is_bytes, normalize_block job) {
    const size_t columns = job.size.columns;
    for (size_t top = 0; top < job.size.rows; top += LANES) {
        const block_size size = {MIN(job.size.rows - top, LANES), columns, job.size.stride};
        stored_numbers rows = job.input;
        rows.data += top * size.stride * (is_bytes ? 1 : sizeof(float));
        float means[LANES];
        float factors[LANES];
        store(means, job.centers ? (words)row_means(is_bytes, &rows, size, NULL) : (words){0});
        store(factors, (words)(row_means(is_bytes, &rows, size, means) + job.epsilon));
        for (size_t row = 0; row < LANES; row++) {
            factors[row] = 1 / sqrtf(factors[row]);
        }
        for (size_t row = 0; row < size.rows; row++) {
            const size_t first = (top + row) * size.stride;
            size_t i = 0;
            for (; i + LANES <= columns; i += LANES) {
                normalize_vector(is_bytes, &job, first, i, means[row], factors[row], LANES);
            }
            if (i < columns) {
                normalize_vector(is_bytes, &job, first, i, means[row], factors[row], columns - i);
            }
        }
    }
}

static void normalize(const normalize_block *block) {
    if (block->input.is_bytes) {
        normalize_as(true, *block);
    } else {
        normalize_as(false, *block);
    }
}
