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
    for (size_t x = 0; x < job.width; x++, job.output += pixel_bytes) {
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

INLINE void blend_rows(type_mix mix, size_t row_count, pool_row job) {
    for (size_t x = 0; x < job.width; x++) {
        const pool_tap *first = &job.taps[job.tap_starts[x]];
        const pool_tap *end = &job.taps[job.tap_starts[x + 1]];
        for (size_t channel = 0; channel < job.channel_count; channel += LANES) {
            floats total = {0};
            for (const pool_tap *column = first; column != end; column++) {
                floats sum = {0};
                for (size_t y = 0; y < row_count; y++) {
                    sum += load_numbers(mix, job.format, job.rows[y] + column->offset, channel) *
                           job.row_weights[y];
                }
                total += sum * column->weight;
            }
            store_numbers(holds_bytes(mix, job.writes_bytes), job.rule, job.output,
                          x * job.channel_count + channel, total * job.format.factor,
                          MIN(job.channel_count - channel, LANES));
        }
    }
}

static void blend(const pool_row *job) {
    if (job->format.is_bytes || job->writes_bytes) {
        blend_rows(ANY_TYPES, job->row_count, *job);
    } else if (job->row_count == 2) {
        blend_rows(ALL_FLOATS, 2, *job);
    } else {
        blend_rows(ALL_FLOATS, job->row_count, *job);
    }
}

INLINE void sum_pixels(bool is_bytes, const char *input, block_size size, float factor,
                       char *output) {
    words sums[PANEL_VECTORS] = {{0}};
    for (size_t start = 0; start < size.rows * size.stride; start += size.stride) {
        UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
            size_t index = start + v * LANES;
            if (v * LANES < size.columns && is_bytes) {
                sums[v] += (words)load_bytes_as_ints((const uint8_t *)input + index);
            } else if (v * LANES < size.columns) {
                sums[v] = (words)((floats)sums[v] + (floats)load(input + index * sizeof(float)));
            }
        }
    }
    UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
        store(output + v * VECTOR_BYTES, is_bytes ? sums[v] : (words)((floats)sums[v] * factor));
    }
}

static void sum_pixels_floats(const void *input, block_size size, float factor, void *sums) {
    sum_pixels(false, input, size, factor, sums);
}

static void sum_pixels_bytes(const void *input, block_size size, float factor, void *sums) {
    sum_pixels(true, input, size, factor, sums);
}
