/* The general epilogue. Each of its steps is a short loop over a block of values that stays in the
 * first-level cache, so that any series of steps runs at full speed without a variant of its own.
 */

#define FINISH_BLOCK_ROWS 32

/* Some rows of a destination, on their way from sums to outputs. */
typedef struct finish_block_rows {
    floats *values; /* [row][vector] */
    size_t vectors;
    size_t row_count;
    size_t first_row;
    const uint32_t *pixels; /* Of each row; NULL where row r is pixel r. */
} finish_block_rows;

INLINE size_t pixel_of_row(const finish_block_rows *block, size_t row) {
    return block->pixels == NULL ? block->first_row + row : block->pixels[block->first_row + row];
}

/* One vector of a channel_rounding. */
typedef struct vector_rounding {
    floats factor;
    floats low;
    floats high;
} vector_rounding;

INLINE vector_rounding vector_rounding_of(const channel_rounding *rule, size_t channel) {
    return (vector_rounding){(floats)load(rule->factors + channel),
                             (floats)load(rule->lows + channel),
                             (floats)load(rule->highs + channel)};
}

/* A NaN stays. */
INLINE floats scaled_and_clamped(const vector_rounding *rule, floats value) {
    return smaller(rule->high, larger(rule->low, value * rule->factor));
}

/* A NaN becomes the lower bound. */
INLINE ints scaled_and_rounded(const vector_rounding *rule, floats value) {
    return round_to_ints(smaller(larger(value * rule->factor, rule->low), rule->high));
}

INLINE void scale_sums(const destination *to, const char *sums, const uint32_t *biases,
                       finish_block_rows block) {
    const float *multipliers = to->rule->multipliers;
    const float *offsets = to->rule->general->offsets;
    const size_t end = block.row_count * block.vectors;
    for (size_t v = 0; v < block.vectors; v++) {
        const size_t channel = to->first_channel + v * LANES;
        const words bias = biases == NULL ? (words){0} : load(biases + channel);
        if (multipliers == NULL) {
            for (size_t i = v; i < end; i += block.vectors) {
                block.values[i] = (floats)load(sums + i * VECTOR_BYTES) + (floats)bias;
            }
            continue;
        }
        const floats multiplier = (floats)load(multipliers + channel);
        for (size_t i = v; i < end; i += block.vectors) {
            block.values[i] = to_floats((ints)(load(sums + i * VECTOR_BYTES) + bias)) * multiplier;
        }
        for (size_t i = v; offsets != NULL && i < end; i += block.vectors) {
            block.values[i] += (floats)load(offsets + channel);
        }
    }
}

INLINE void add_other_term(destination to, channel_sum rule, finish_block_rows block) {
    const size_t step = destination_residual_step(&to);
    for (size_t v = 0; v < block.vectors; v++) {
        const size_t channel = to.first_channel + v * LANES;
        const vector_rounding own = vector_rounding_of(&rule.own, channel);
        const floats own_factor = (floats)load(rule.own_factors + channel);
        const floats other_factor = (floats)load(rule.other_factors + channel);
        const ints zero_point =
            rule.zero_points == NULL ? (ints){0} : (ints)load(rule.zero_points + channel);
        floats *value = block.values + v;
        for (size_t row = 0; row < block.row_count; row++, value += block.vectors) {
            floats other = other_factor;
            if (rule.zero_points != NULL) {
                const char *bytes = to.residual + pixel_of_row(&block, row) * step + v * LANES;
                other *= to_floats(load_bytes_as_ints((const uint8_t *)bytes) - zero_point);
            } else if (to.residual != NULL) {
                other =
                    (floats)load(to.residual + pixel_of_row(&block, row) * step + v * VECTOR_BYTES);
            }
            *value =
                other + (rule.rounds_own ? to_floats(scaled_and_rounded(&own, *value)) * own_factor
                                         : scaled_and_clamped(&own, *value));
        }
    }
}

INLINE void write_byte_rows(int vectors, size_t channel_count, destination to,
                            finish_block_rows block) {
    const channel_rounding *rule = &to.rule->general->output;
    vector_rounding roundings[PANEL_VECTORS];
    ints zero_points[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        roundings[v] = vector_rounding_of(rule, to.first_channel + (size_t)v * LANES);
        zero_points[v] = (ints)load(rule->zero_points + to.first_channel + (size_t)v * LANES);
    }
    for (size_t row = 0; row < block.row_count; row++, block.values += vectors) {
        ints rounded[PANEL_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            rounded[v] = scaled_and_rounded(&roundings[v], block.values[v]) + zero_points[v];
        }
        store_packed(to.output + pixel_of_row(&block, row) * to.pixel_bytes,
                     pack(rounded, vectors, (shorts){0}), 0, vectors, channel_count);
    }
}

INLINE void write_bytes(const destination *to, finish_block_rows block) {
    if (!HAS_MASKED_STORES && to->channel_count == (size_t)PANEL_VECTORS * LANES) {
        write_byte_rows(PANEL_VECTORS, (size_t)PANEL_VECTORS * LANES, *to, block);
        return;
    }
    UNROLL for (int vectors = PANEL_VECTORS; vectors > 0; vectors--) {
        if (block.vectors == (size_t)vectors) {
            write_byte_rows(vectors, to->channel_count, *to, block);
        }
    }
}

INLINE void write_floats(destination to, finish_block_rows block) {
    for (size_t v = 0; v < block.vectors; v++) {
        const vector_rounding rule =
            vector_rounding_of(&to.rule->general->output, to.first_channel + v * LANES);
        const size_t bytes = MIN(to.channel_count - v * LANES, LANES) * sizeof(float);
        const floats *value = block.values + v;
        for (size_t row = 0; row < block.row_count; row++, value += block.vectors) {
            store_part(to.output + pixel_of_row(&block, row) * to.pixel_bytes + v * VECTOR_BYTES,
                       (words)scaled_and_clamped(&rule, *value), bytes);
        }
    }
}

INLINE void activate_block(const activation *rule, finish_block_rows block) {
    if (rule->kind != ACTIVATION_NONE) {
        activate_vectors(rule, (const float *)block.values, block.row_count * block.vectors,
                         (float *)block.values);
    }
}

/* As `finish`, for a rule that is general. `biases` is the rule's, or NULL if the sums hold them.
 */
__attribute__((unused)) OUT_OF_LINE void finish_general(const destination *to, const void *sums,
                                                        const uint32_t *pixels, size_t row_count,
                                                        const void *biases) {
    const general_epilogue *rule = to->rule->general;
    floats values[FINISH_BLOCK_ROWS * PANEL_VECTORS];
    finish_block_rows block = {
        .values = values, .vectors = (to->channel_count + LANES - 1) / LANES, .pixels = pixels};
    for (; block.first_row < row_count; block.first_row += FINISH_BLOCK_ROWS) {
        block.row_count = MIN(row_count - block.first_row, FINISH_BLOCK_ROWS);
        scale_sums(to, (const char *)sums + block.first_row * block.vectors * VECTOR_BYTES, biases,
                   block);
        activate_block(&rule->activation, block);
        if (rule->has_sum) {
            add_other_term(*to, rule->sum, block);
            activate_block(&rule->sum.activation, block);
        }
        if (to->rule->writes_bytes) {
            write_bytes(to, block);
        } else {
            write_floats(*to, block);
        }
    }
}
