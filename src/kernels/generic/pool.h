/* Maxima and sums over pixels. */

/* `vectors` vectors of one output pixel, of which the last has last_bytes. */
INLINE void maximum_of_taps(bool is_bytes, int vectors, const pool_row *job, size_t x,
                            size_t offset, size_t last_bytes, char *output) {
    const pool_tap *first = &job->taps[job->tap_starts[x]];
    const pool_tap *end = &job->taps[job->tap_starts[x + 1]];
    words best[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        best[v] = is_bytes ? (words){0} : (words)broadcast_float(-INFINITY);
    }
    for (const pool_tap *column = first; column != end; column++) {
        for (size_t y = 0; y < job->row_count; y++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                words next = load(job->rows[y] + column->offset + offset + v * VECTOR_BYTES);
                best[v] = is_bytes ? larger_bytes(best[v], next)
                                   : (words)larger((floats)best[v], (floats)next);
            }
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        store_part(output + offset + v * VECTOR_BYTES, best[v],
                   v + 1 < vectors ? VECTOR_BYTES : last_bytes);
    }
}

INLINE void maximum(bool is_bytes, pool_row job) {
    size_t pixel_bytes = job.channel_count * (is_bytes ? 1 : sizeof(float));
    size_t panel_bytes = PANEL_VECTORS * VECTOR_BYTES;
    for (size_t x = 0; x < job.width; x++, job.output += job.output_pixel_bytes) {
        size_t offset = 0;
        for (; offset + panel_bytes <= pixel_bytes; offset += panel_bytes) {
            maximum_of_taps(is_bytes, PANEL_VECTORS, &job, x, offset, VECTOR_BYTES, job.output);
        }
        for (; offset < pixel_bytes; offset += VECTOR_BYTES) {
            maximum_of_taps(is_bytes, 1, &job, x, offset, MIN(pixel_bytes - offset, VECTOR_BYTES),
                            job.output);
        }
    }
}

static void maximum_floats(const pool_row *job) {
    maximum(false, *job);
}

static void maximum_bytes(const pool_row *job) {
    maximum(true, *job);
}

INLINE void blend_vectors(type_mix mix, size_t vectors, const char *const *rows,
                          const float *weights, size_t row_count, number_format format,
                          size_t index, float *output) {
    floats sums[QUARTET] = {{0}};
    for (size_t y = 0; y < row_count; y++) {
        UNROLL for (size_t v = 0; v < vectors; v++) {
            sums[v] += load_numbers(mix, format, rows[y], index + v * LANES) * weights[y];
        }
    }
    UNROLL for (size_t v = 0; v < vectors; v++) {
        store(output + v * LANES, (words)sums[v]);
    }
}

INLINE void blend_rows_of(type_mix mix, const char *const *rows, const float *weights,
                          size_t row_count, number_format format, block_size pixels,
                          float *output) {
    for (size_t x = 0; x < pixels.rows; x++, output += pixels.columns) {
        size_t channel = 0;
        for (; channel + QUARTET_LANES <= pixels.columns; channel += QUARTET_LANES) {
            blend_vectors(mix, QUARTET, rows, weights, row_count, format,
                          x * pixels.stride + channel, output + channel);
        }
        for (; channel < pixels.columns; channel += LANES) {
            blend_vectors(mix, 1, rows, weights, row_count, format, x * pixels.stride + channel,
                          output + channel);
        }
    }
}

static void blend_rows(const char *const *rows, const float *weights, size_t row_count,
                       number_format format, block_size pixels, float *output) {
    if (pixels.stride == pixels.columns) {
        pixels = (block_size){1, pixels.rows * pixels.columns, 0};
    }
    if (format.is_bytes) {
        blend_rows_of(ALL_BYTES, rows, weights, row_count, format, pixels, output);
    } else {
        blend_rows_of(ALL_FLOATS, rows, weights, row_count, format, pixels, output);
    }
}

/* `vectors` vectors of pixel x, from this channel on. */
INLINE void sum_of_taps(size_t vectors, const pool_row *job, const char *row, size_t x,
                        size_t channel, floats *totals) {
    UNROLL for (size_t v = 0; v < vectors; v++) {
        totals[v] = (floats){0};
    }
    const pool_tap *end = &job->taps[job->tap_starts[x + 1]];
    for (const pool_tap *tap = &job->taps[job->tap_starts[x]]; tap != end; tap++) {
        const float *pixel = (const float *)(row + tap->offset) + channel;
        UNROLL for (size_t v = 0; v < vectors; v++) {
            totals[v] += (floats)load(pixel + v * LANES) * tap->weight;
        }
    }
    UNROLL for (size_t v = 0; v < vectors; v++) {
        totals[v] *= job->factor;
    }
}

INLINE void blend_taps_into(bool writes_bytes, pool_row job) {
    const char *row = job.rows[0];
    const size_t channels = job.channel_count;
    for (size_t x = 0; x < job.width; x++, job.output += job.output_pixel_bytes) {
        floats totals[QUARTET];
        size_t channel = 0;
        for (; channel + QUARTET_LANES <= channels; channel += QUARTET_LANES) {
            sum_of_taps(QUARTET, &job, row, x, channel, totals);
            store_quartet(writes_bytes, job.rule, job.output, channel, totals);
        }
        for (; channel < channels; channel += LANES) {
            sum_of_taps(1, &job, row, x, channel, totals);
            store_numbers(writes_bytes, job.rule, job.output, channel, totals[0],
                          MIN(channels - channel, LANES));
        }
    }
}

static void blend_taps(const pool_row *job) {
    if (job->writes_bytes) {
        blend_taps_into(true, *job);
    } else {
        blend_taps_into(false, *job);
    }
}

INLINE words add_sums(bool is_bytes, words a, words b) {
    return is_bytes ? a + b : (words)((floats)a + (floats)b);
}

INLINE void sum_pixels(bool is_bytes, const char *input, block_size size, float factor,
                       char *output) {
    words totals[PANEL_VECTORS] = {{0}};
    for (size_t first = 0; first < size.rows; first += PARTIAL_SUM_TERMS) {
        words sums[PANEL_VECTORS] = {{0}};
        for (size_t row = first; row < MIN(first + PARTIAL_SUM_TERMS, size.rows); row++) {
            UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
                const size_t index = row * size.stride + v * LANES;
                if (v * LANES < size.columns) {
                    sums[v] = add_sums(
                        is_bytes, sums[v],
                        is_bytes ? (words)load_bytes_as_ints((const uint8_t *)input + index)
                                 : load(input + index * sizeof(float)));
                }
            }
        }
        UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
            totals[v] = add_sums(is_bytes, totals[v], sums[v]);
        }
    }
    UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
        store(output + v * VECTOR_BYTES,
              is_bytes ? totals[v] : (words)((floats)totals[v] * factor));
    }
}

static void sum_pixels_floats(const void *input, block_size size, float factor, void *sums) {
    sum_pixels(false, input, size, factor, sums);
}

static void sum_pixels_bytes(const void *input, block_size size, float factor, void *sums) {
    sum_pixels(true, input, size, factor, sums);
}
