/* Winograd's input and output transforms, an axis at a time. */

typedef enum point_type {
    POINT_FLOAT,
    POINT_INT16,
    POINT_INT32,
} point_type;

/* a + factor * b, for a constant factor. */
INLINE words plus(point_type type, words a, int factor, words b) {
    if (type == POINT_INT16) {
        return (words)((shorts)a + (shorts)b * (int16_t)factor);
    }
    if (type == POINT_INT32) {
        return a + b * (uint32_t)factor;
    }
    if (factor == 1 || factor == -1) {
        return (words)(factor == 1 ? (floats)a + (floats)b : (floats)a - (floats)b);
    }
    return multiply_add(PRODUCT_FLOAT, a, b, (words)broadcast_float((float)factor));
}

/* points = B' d */
INLINE void to_points(point_type type, int side, const words *d, words *points) {
    if (side == 3) {
        points[0] = plus(type, d[0], -1, d[1]);
        points[1] = d[1];
        points[2] = plus(type, d[2], -1, d[1]);
        return;
    }
    const words first = plus(type, d[0], -1, d[2]);
    const words odd = plus(type, d[3], -1, d[1]);
    if (side == 4) {
        points[0] = first;
        points[1] = plus(type, d[1], 1, d[2]);
        points[2] = plus(type, d[2], -1, d[1]);
        points[3] = odd;
        return;
    }
    const words even = plus(type, d[4], -1, d[2]);
    if (side == 5) {
        const words rise = plus(type, d[3], -1, d[2]);
        points[0] = plus(type, odd, 2, first);
        points[1] = plus(type, rise, -2, d[1]);
        points[2] = plus(type, rise, 2, plus(type, d[1], -1, d[2]));
        points[3] = odd;
        points[4] = plus(type, even, -2, odd);
        return;
    }
    const words even_four = plus(type, d[4], -4, d[2]);
    const words odd_four = plus(type, d[3], -4, d[1]);
    points[0] = plus(type, even, 4, first);
    points[1] = plus(type, even_four, 1, odd_four);
    points[2] = plus(type, even_four, -1, odd_four);
    points[3] = plus(type, even, 2, odd);
    points[4] = plus(type, even, -2, odd);
    points[5] = plus(type, plus(type, d[5], -1, d[3]), -4, odd);
}

/* y = A' m */
INLINE void from_points(point_type type, int side, int size, const words *m, words *y) {
    if (side == 3) {
        y[0] = plus(type, m[0], 1, m[1]);
        y[1] = plus(type, m[1], 1, m[2]);
        return;
    }
    /* Output i sums each point's product times the point to the power of i. */
    const words near[] = {plus(type, m[1], 1, m[2]), plus(type, m[1], -1, m[2])};
    words far[] = {m[3], m[3]};
    if (side == 6) {
        far[0] = plus(type, m[3], 1, m[4]);
        far[1] = plus(type, m[3], -1, m[4]);
    }
    UNROLL for (int i = 0; i < size; i++) {
        y[i] = side == 4 ? near[i % 2] : plus(type, near[i % 2], 1 << i, far[i % 2]);
    }
    y[0] = plus(type, y[0], 1, m[0]);
    y[size - 1] = plus(type, y[size - 1], side == 6 ? 4 : 1, m[side - 1]);
}

/* The constants that choose a variant of run_pass. */
typedef struct pass_variant {
    point_type type;
    bool is_input;
    bool reads_bytes;
    bool removes_gain;
} pass_variant;

INLINE void run_pass(pass_variant variant, const winograd_form *form, winograd_pass pass) {
    const int side = form->side;
    const int output_count = variant.is_input ? side : form->size;
    const size_t read_bytes = variant.reads_bytes ? VECTOR_BYTES / 2 : VECTOR_BYTES;
    for (size_t start = 0; pass.count > 0; pass.count--, start += pass.input_stride) {
        const size_t end = start + pass.vector_count * read_bytes;
        char *output = pass.output;
        for (size_t offset = start; offset != end; offset += read_bytes, output += VECTOR_BYTES) {
            words before[WINOGRAD_SIDE_LIMIT] = {0};
            words after[WINOGRAD_SIDE_LIMIT] = {0};
            UNROLL for (int i = 0; i < side; i++) {
                const char *source = pass.inputs[i] + offset;
                before[i] = variant.reads_bytes
                                ? (words)load_bytes_as_shorts((const uint8_t *)source)
                                : load(source);
            }
            if (variant.is_input) {
                to_points(variant.type, side, before, after);
            } else {
                from_points(variant.type, side, output_count, before, after);
            }
            UNROLL for (int i = 0; i < output_count; i++) {
                store(output + i * pass.output_step,
                      variant.removes_gain
                          ? (words)((ints)(after[i] * form->odd_inverse) >> form->gain_shift)
                          : after[i]);
            }
        }
        pass.output += pass.output_stride;
    }
}

/* B' depends only on the number of points, so F(3, 4) borrows that of F(4, 3). */
INLINE void run_any_pass(pass_variant variant, const winograd_pass *pass) {
    if (pass->kind == WINOGRAD_2_2) {
        run_pass(variant, winograd_form_of(WINOGRAD_2_2), *pass);
    } else if (pass->kind == WINOGRAD_2_3) {
        run_pass(variant, winograd_form_of(WINOGRAD_2_3), *pass);
    } else if (pass->kind == WINOGRAD_4_2) {
        run_pass(variant, winograd_form_of(WINOGRAD_4_2), *pass);
    } else if (pass->kind == WINOGRAD_4_3 || variant.is_input) {
        run_pass(variant, winograd_form_of(WINOGRAD_4_3), *pass);
    } else {
        run_pass(variant, winograd_form_of(WINOGRAD_3_4), *pass);
    }
}

static void winograd_input_floats(const winograd_pass *pass) {
    run_any_pass((pass_variant){POINT_FLOAT, .is_input = true}, pass);
}

static void winograd_input_bytes(const winograd_pass *pass) {
    if (pass->is_second) {
        run_any_pass((pass_variant){POINT_INT16, .is_input = true}, pass);
    } else {
        run_any_pass((pass_variant){POINT_INT16, .is_input = true, .reads_bytes = true}, pass);
    }
}

static void winograd_output_floats(const winograd_pass *pass) {
    run_any_pass((pass_variant){.type = POINT_FLOAT}, pass);
}

static void winograd_output_bytes(const winograd_pass *pass) {
    if (pass->is_second) {
        run_any_pass((pass_variant){POINT_INT32, .removes_gain = true}, pass);
    } else {
        run_any_pass((pass_variant){.type = POINT_INT32}, pass);
    }
}
