/* From sums to outputs: bias, rescaling, residual, clamp and rounding. Products and sums are
 * rounded one by one, never fused, so that every instruction set gives the same bytes. */
#include "kernels/generic/activation.h"
#include "kernels/generic/general_finish.h"

/* A NaN becomes the lower bound. */
INLINE floats clamp_for_rounding(floats vector, rounding rule) {
    return smaller(larger(vector, broadcast_float(rule.low)), broadcast_float(rule.high));
}

INLINE void store_rounded(uint8_t *target, floats vector, rounding rule, size_t count) {
    store_narrowed(target, round_to_ints(clamp_for_rounding(vector, rule)) + rule.zero_point,
                   count);
}

/* Rounding never changes the order of values, so the bounds can be rounded instead, and applied to
 * four times as many elements at once. */
typedef struct byte_rounding {
    shorts zero_point;
    words low;
    words high;
    bool only_saturates; /* As after a ReLU. */
} byte_rounding;

INLINE byte_rounding byte_rounding_of(const epilogue *rule) {
    ints bounds = round_to_ints((floats){rule->output.low, rule->output.high});
    return (byte_rounding){(int16_t)rule->output.zero_point + (shorts){0},
                           broadcast_byte(bounds[0] + rule->output.zero_point),
                           broadcast_byte(bounds[1] + rule->output.zero_point),
                           rule->output.zero_point == 0 && bounds[0] == 0 &&
                               bounds[1] == UINT8_MAX};
}

INLINE words pack_clamped(const ints *vectors, int count, const byte_rounding *rule) {
    if (rule->only_saturates) {
        return pack(vectors, count, (shorts){0});
    }
    return smaller_bytes(larger_bytes(pack(vectors, count, rule->zero_point), rule->low),
                         rule->high);
}

/* The constants that choose a variant of finish_row. */
typedef struct finish_form {
    int vectors;
    bool is_integer;
    bool writes_bytes;
    bool has_residual;
    bool is_bounded;
} finish_form;

/* Copies of all that finish_row reads, which its stores therefore cannot change. */
typedef struct finisher {
    byte_rounding bytes;
    floats multipliers[PANEL_VECTORS];
    epilogue rule;
    size_t channel_count;
} finisher;

INLINE finisher finisher_of(finish_form form, const destination *to, const byte_rounding *bytes,
                            size_t channel_count) {
    finisher state = {.rule = *to->rule, .bytes = *bytes, .channel_count = channel_count};
    UNROLL for (int v = 0; v < form.vectors; v++) {
        if (form.is_integer) {
            state.multipliers[v] =
                (floats)load(state.rule.multipliers + to->first_channel + (size_t)v * LANES);
        }
    }
    return state;
}

INLINE words load_biases(const destination *to, size_t vector) {
    return load((const uint32_t *)to->rule->biases + to->first_channel + vector * LANES);
}

INLINE floats add_residual(const epilogue *rule, floats value, ints bytes) {
    const floats own = clamp_for_rounding(value, rule->inner) + rule->sum.a_rounder;
    return (own - rule->sum.a_rounder) * rule->sum.a_ratio +
           to_floats(bytes - rule->sum.b_zero_point) * rule->sum.b_ratio;
}

/* One pixel, from sums that hold their biases. */
INLINE void finish_row(finish_form form, const finisher *state, const words *sums, char *output,
                       const char *residual) {
    const epilogue *rule = &state->rule;
    ints rounded[PANEL_VECTORS];
    UNROLL for (int v = 0; v < form.vectors; v++) {
        floats value =
            form.is_integer ? to_floats((ints)sums[v]) * state->multipliers[v] : (floats)sums[v];
        if (form.writes_bytes) {
            if (form.has_residual) {
                ints other = load_bytes_as_ints((const uint8_t *)residual + (size_t)v * LANES);
                value = add_residual(rule, value, other);
            }
            rounded[v] =
                round_to_ints(form.is_bounded ? value : clamp_for_rounding(value, rule->output));
            continue;
        }
        if (form.has_residual) {
            value = clamp_floats(value, rule->inner.low, rule->inner.high) +
                    (floats)load(residual + v * VECTOR_BYTES);
        }
        size_t count = v + 1 < form.vectors ? LANES : state->channel_count - (size_t)v * LANES;
        store_part(output + v * VECTOR_BYTES,
                   (words)clamp_floats(value, rule->output.low, rule->output.high),
                   count * sizeof(float));
    }
    if (form.writes_bytes) {
        store_packed(output, pack_clamped(rounded, form.vectors, &state->bytes), 0, form.vectors,
                     state->channel_count);
    }
}

INLINE void finish_rows(finish_form form, destination to, const char *sums, const uint32_t *pixels,
                        size_t row_count) {
    byte_rounding bytes = form.writes_bytes ? byte_rounding_of(to.rule) : (byte_rounding){0};
    finisher state = finisher_of(form, &to, &bytes, to.channel_count);
    words biases[PANEL_VECTORS];
    UNROLL for (int v = 0; v < form.vectors; v++) {
        biases[v] = load_biases(&to, v);
    }
    for (size_t row = 0; row < row_count; row++, sums += form.vectors * VECTOR_BYTES) {
        words biased[PANEL_VECTORS];
        UNROLL for (int v = 0; v < form.vectors; v++) {
            words sum = load(sums + v * VECTOR_BYTES);
            biased[v] =
                form.is_integer ? sum + biases[v] : (words)((floats)sum + (floats)biases[v]);
        }
        const size_t pixel = pixels == NULL ? row : pixels[row];
        char *output = to.output + pixel * to.pixel_bytes;
        if (to.residual == NULL) {
            finish_row(form, &state, biased, output, NULL);
        } else {
            finish_form with_residual = form;
            with_residual.has_residual = true;
            finish_row(with_residual, &state, biased, output,
                       to.residual + pixel * destination_residual_step(&to));
        }
    }
}

__attribute__((unused)) OUT_OF_LINE void finish(const destination *to, const void *sums,
                                                const uint32_t *pixels, size_t row_count) {
    if (to->rule->general != NULL) {
        finish_general(to, sums, pixels, row_count, to->rule->biases);
        return;
    }

    /* By far the commonest case has no clamp before its rounding, and no store of a part. */
    if (to->rule->writes_bytes && to->rule->is_bounded &&
        to->channel_count == (size_t)PANEL_VECTORS * LANES) {
        destination whole = *to;
        whole.channel_count = (size_t)PANEL_VECTORS * LANES;
        finish_rows((finish_form){PANEL_VECTORS, .is_integer = true, .writes_bytes = true,
                                  .is_bounded = true},
                    whole, sums, pixels, row_count);
        return;
    }
    UNROLL for (int vectors = PANEL_VECTORS; vectors > 0; vectors--) {
        if ((to->channel_count + LANES - 1) / LANES != (size_t)vectors) {
            continue;
        }
        if (to->rule->writes_bytes) {
            finish_rows((finish_form){vectors, .is_integer = true, .writes_bytes = true}, *to, sums,
                        pixels, row_count);
        } else if (to->rule->multipliers != NULL) {
            finish_rows((finish_form){vectors, .is_integer = true}, *to, sums, pixels, row_count);
        } else {
            finish_rows((finish_form){.vectors = vectors}, *to, sums, pixels, row_count);
        }
    }
}

/* So many bytes of output on. Unless the residual lies as the output does, those are whole pixels.
 */
INLINE destination destination_from(const destination *to, size_t offset) {
    if (__builtin_expect(to->residual_pixel_bytes != 0, false)) {
        return destination_at(to, offset / to->pixel_bytes, 0);
    }
    destination moved = *to;
    moved.output += offset;
    moved.residual = to->residual == NULL ? NULL : to->residual + offset;
    return moved;
}

/* Whether a kernel may finish its sums in their registers. The rarer cases go through `finish`, so
 * that they need not be compiled for every shape of tile. */
INLINE bool finishes_in_registers(product_kind kind, const epilogue *rule, size_t channel_count) {
    return rule->general == NULL &&
           (!product_is_integer(kind) || (rule->writes_bytes && rule->is_bounded)) &&
           (HAS_MASKED_STORES || channel_count % LANES == 0);
}
