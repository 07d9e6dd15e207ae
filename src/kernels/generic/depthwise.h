/* Depthwise convolution. Each word of input is loaded once for all the outputs of a run that it
 * belongs to. */

#define LONG_RUN (2 * DEPTHWISE_RUN)

/* The constants that choose a variant. */
typedef struct depthwise_form {
    product_kind kind;
    int taps;
    int stride;
} depthwise_form;

/* One vector of channels. */
typedef struct depthwise_column {
    const char *weights;
    size_t input_offset;
    bool is_finished_here;
    words initial_sum;
    floats multiplier;
    byte_rounding bytes;
    rounding bounds;
    destination to;
} depthwise_column;

INLINE void add_segment(depthwise_form form, int run, const char *row, int first_word,
                        size_t word_bytes, int word_limit, const char *weights, words *sums) {
    int depth = product_depth(form.kind);
    int place_words = depthwise_words(form.kind, form.taps);
    int word_count = ((run - 1) * form.stride + form.taps - 1) / depth + 1;
    words factors[12]; /* Four places of three words, at most. */
    UNROLL for (int i = 0; i < depth * place_words; i++) {
        factors[i] = load(weights + i * VECTOR_BYTES);
    }
    ptrdiff_t offset = first_word * (ptrdiff_t)word_bytes;
    uint32_t is_inside =
        ~0U << CLAMP(-first_word, 0, 31) & ~(~0U << CLAMP(word_limit - first_word, 0, 31));
    UNROLL for (int word = 0; word < word_count; word++) {
        if (form.kind != PRODUCT_FLOAT || __builtin_expect((is_inside >> word & 1) != 0, true)) {
            words input = load(row + offset);
            UNROLL for (int x = 0; x < run; x++) {
                int start = x * form.stride;
                if (word >= start / depth && word <= (start + form.taps - 1) / depth) {
                    words factor = factors[start % depth * place_words + word - start / depth];
                    sums[x] = multiply_add(form.kind, sums[x], input, factor);
                }
            }
        }
        offset += (ptrdiff_t)word_bytes;
    }
}

INLINE void finish_run(product_kind kind, int run, const depthwise_column *column, words *sums,
                       char *output, size_t count) {
    size_t channels = HAS_MASKED_STORES ? column->to.channel_count : LANES;
    words bytes = {0};
    UNROLL for (int x = 0; x < run; x++) {
        if (kind != PRODUCT_FLOAT && x % 4 == 0) {
            ints rounded[4];
            UNROLL for (int i = 0; i < 4; i++) {
                rounded[i] = round_to_ints(to_floats((ints)sums[x + i]) * column->multiplier);
            }
            bytes = pack_clamped(rounded, 4, &column->bytes);
        }
        if (x > run - DEPTHWISE_RUN && (size_t)x >= count) {
            return;
        }
        if (kind == PRODUCT_FLOAT) {
            floats value = clamp_floats((floats)sums[x], column->bounds.low, column->bounds.high);
            store_part(output, (words)value, channels * sizeof(float));
        } else {
            store_packed(output, bytes, x % 4, 1, channels);
        }
        output += column->to.pixel_bytes;
    }
}

INLINE void depthwise_run(depthwise_form form, int run, const depthwise_product *job,
                          const depthwise_column *column, size_t y, size_t x) {
    words sums[LONG_RUN];
    UNROLL for (int i = 0; i < run; i++) {
        sums[i] = column->initial_sum;
    }
    const char *const *rows = job->inputs + y * job->segment_count;
    const char *weights = column->weights;
    int first_word = (int)(x * form.stride / product_depth(form.kind));
    for (size_t segment = 0; segment < job->segment_count; segment++) {
        if (form.kind != PRODUCT_FLOAT) {
            add_segment(form, run, rows[segment], first_word + job->origins[segment], VECTOR_BYTES,
                        0, weights, sums);
        } else if (rows[segment] != NULL) {
            add_segment(form, run, rows[segment] + column->input_offset,
                        first_word + job->origins[segment], job->word_bytes, job->word_limit,
                        weights, sums);
        }
        weights += VECTOR_BYTES * product_depth(form.kind) * depthwise_words(form.kind, form.taps);
    }

    size_t offset = y * job->output_row_bytes + x * column->to.pixel_bytes;
    if (column->is_finished_here) {
        finish_run(form.kind, run, column, sums, column->to.output + offset, job->width - x);
        return;
    }
    words spare[LONG_RUN];
    UNROLL for (int i = 0; i < run; i++) {
        spare[i] = sums[i];
    }
    destination to = destination_from(&column->to, offset);
    finish(&to, spare, NULL, MIN(job->width - x, (size_t)run));
}

INLINE void depthwise_columns(depthwise_form form, depthwise_product job) {
    const epilogue *rule = job.to.rule;
    depthwise_column column = {.weights = job.weights, .bounds = rule->output};
    if (rule->writes_bytes) {
        column.bytes = byte_rounding_of(rule);
    }
    for (size_t channel = 0; channel < job.to.channel_count; channel += LANES) {
        column.input_offset = channel * sizeof(float);
        column.to = destination_from(&job.to, rule->writes_bytes ? channel : column.input_offset);
        column.to.first_channel += channel;
        column.to.channel_count = MIN(job.to.channel_count - channel, LANES);
        column.is_finished_here = job.to.residual == NULL &&
                                  finishes_in_registers(form.kind, rule, column.to.channel_count);
        column.initial_sum = column.is_finished_here ? load_biases(&column.to, 0) : (words){0};
        if (form.kind != PRODUCT_FLOAT) {
            column.multiplier = (floats)load(rule->multipliers + column.to.first_channel);
        }
        for (size_t y = 0; y < job.height; y++) {
            size_t x = 0;
            for (; x + DEPTHWISE_RUN < job.width; x += (size_t)LONG_RUN) {
                depthwise_run(form, LONG_RUN, &job, &column, y, x);
            }
            if (x < job.width) {
                depthwise_run(form, DEPTHWISE_RUN, &job, &column, y, x);
            }
        }
        column.weights += job.segment_count * VECTOR_BYTES * product_depth(form.kind) *
                          depthwise_words(form.kind, form.taps);
    }
}

INLINE void depthwise_taps(product_kind kind, int taps, const depthwise_product *job) {
    if ((KEPT_DEPTHWISE & depthwise_bit(kind, taps, 1)) != 0 && job->taps == taps &&
        job->stride == 1) {
        depthwise_columns((depthwise_form){kind, taps, 1}, *job);
    }
    if ((KEPT_DEPTHWISE & depthwise_bit(kind, taps, 2)) != 0 && job->taps == taps &&
        job->stride == 2) {
        depthwise_columns((depthwise_form){kind, taps, 2}, *job);
    }
}

INLINE void depthwise(product_kind kind, const depthwise_product *job) {
    depthwise_taps(kind, 3, job);
    depthwise_taps(kind, 5, job);
    depthwise_taps(kind, 7, job);
}

INLINE words interleave(product_kind kind, const uint8_t *const sources[4]) {
#ifdef HAS_BYTE_PRODUCTS
    if (kind == PRODUCT_BYTES) {
        return load_interleaved(sources);
    }
#endif
    (void)kind;
    return (words)(load_bytes_as_ints(sources[0]) | load_bytes_as_ints(sources[1]) << 16);
}

INLINE void spread(product_kind kind, spread_block block) {
    int depth = product_depth(kind);
    words padding = broadcast_byte(block.padding);
    char *output = block.output;
    for (size_t y = 0; y < block.row_count; y++) {
        bool is_inside = block.rows[y] != NULL;
        const uint8_t *row = is_inside ? (const uint8_t *)block.rows[y] + block.channel : NULL;
        int limit = is_inside ? block.pixel_limit : 0;
        int pixel = block.first_pixel;
        for (size_t word = 0; word < block.word_count; word++, pixel += depth) {
            const uint8_t *sources[4];
            if (pixel >= 0 && pixel + depth <= limit) {
                UNROLL for (int i = 0; i < depth; i++) {
                    sources[i] = row + (size_t)(pixel + i) * block.pixel_bytes;
                }
            } else {
                UNROLL for (int i = 0; i < depth; i++) {
                    sources[i] = (unsigned)(pixel + i) < (unsigned)limit
                                     ? row + (size_t)(pixel + i) * block.pixel_bytes
                                     : (const uint8_t *)&padding;
                }
            }
            store(output, interleave(kind, sources));
            output += VECTOR_BYTES;
        }
    }
}

static void depthwise_floats(const depthwise_product *job) {
    depthwise(PRODUCT_FLOAT, job);
}

static void depthwise_shorts(const depthwise_product *job) {
    depthwise(PRODUCT_INT16, job);
}

static void spread_shorts(const spread_block *block) {
    spread(PRODUCT_INT16, *block);
}
