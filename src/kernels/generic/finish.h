/* From sums to outputs: bias, rescaling, residual, clamp and rounding. Products and sums are
 * rounded one by one, never fused, so that every instruction set gives the same bytes. */

INLINE floats clamp_floats(floats vector, float low, float high) {
    return smaller(broadcast_float(high), larger(broadcast_float(low), vector));
}

/* Without the zero point. A NaN becomes the lower bound. */
INLINE ints round_clamped(floats vector, rounding rule) {
    return round_to_ints(
        smaller(larger(vector, broadcast_float(rule.low)), broadcast_float(rule.high)));
}

INLINE floats add_quantized(ints centered_a, const uint8_t *b, quantized_sum sum) {
    return to_floats(centered_a) * sum.a_ratio +
           to_floats(load_bytes_as_ints(b) - sum.b_zero_point) * sum.b_ratio;
}

/* One vector of channels, for every row. The rule is a copy, which the stores cannot change. */
INLINE void finish_column(bool is_integer, bool writes_bytes, bool has_residual, epilogue rule,
                          finish_block block, size_t column, size_t count) {
    size_t channel = block.first_channel + column;
    words bias = load((const uint32_t *)rule.biases + channel);
    floats multiplier = is_integer ? (floats)load(rule.multipliers + channel) : (floats){0};
    const uint32_t *sums = (const uint32_t *)block.sums + column;

    for (size_t row = 0; row < block.row_count; row++, sums += block.sum_stride) {
        size_t index = block.pixels[row] * block.pixel_stride + channel;
        floats value = is_integer ? to_floats((ints)(load(sums) + bias)) * multiplier
                                  : (floats)load(sums) + (floats)bias;
        if (writes_bytes) {
            if (has_residual) {
                value = add_quantized(round_clamped(value, rule.inner),
                                      (const uint8_t *)block.residual + index, rule.sum);
            }
            store_narrowed((uint8_t *)block.output + index,
                           round_clamped(value, rule.output) + rule.output.zero_point, count);
        } else {
            if (has_residual) {
                value += (floats)load((const float *)block.residual + index);
            }
            store_part((float *)block.output + index,
                       (words)clamp_floats(value, rule.output.low, rule.output.high),
                       count * sizeof(float));
        }
    }
}

INLINE void finish_columns(bool is_integer, bool writes_bytes, bool has_residual, epilogue rule,
                           finish_block block) {
    size_t column = 0;
    for (; column + LANES <= block.channel_count; column += LANES) {
        finish_column(is_integer, writes_bytes, has_residual, rule, block, column, LANES);
    }
    if (column < block.channel_count) {
        finish_column(is_integer, writes_bytes, has_residual, rule, block, column,
                      block.channel_count - column);
    }
}

INLINE void finish_types(bool is_integer, bool writes_bytes, const epilogue *rule,
                         const finish_block *block) {
    if (rule->has_residual) {
        finish_columns(is_integer, writes_bytes, true, *rule, *block);
    } else {
        finish_columns(is_integer, writes_bytes, false, *rule, *block);
    }
}

static void finish(const epilogue *rule, const finish_block *block) {
    if (rule->writes_bytes) {
        finish_types(true, true, rule, block);
    } else if (rule->multipliers != NULL) {
        finish_types(true, false, rule, block);
    } else {
        finish_types(false, false, rule, block);
    }
}
