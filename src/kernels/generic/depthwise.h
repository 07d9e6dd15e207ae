/* Depthwise convolution. A tile is some adjacent outputs of one block of channels; each pixel that
 * it loads serves all of them. The channels are the innermost loop, so that memory is read in
 * order. */

#define DEPTHWISE_TILE_LIMIT 8
#define DEPTHWISE_TAP_LIMIT 7

/* Lists of shuffles' indices, for each 16 bytes of a vector. */
#if LANES == 4
#define EACH_PART(LIST, n) LIST(0, n)
#elif LANES == 8
#define EACH_PART(LIST, n) LIST(0, n), LIST(1, n)
#else
#define EACH_PART(LIST, n) LIST(0, n), LIST(1, n), LIST(2, n), LIST(3, n)
#endif
#define FOUR_PAIRS(a, b) (a), (b), (a) + 1, (b) + 1, (a) + 2, (b) + 2, (a) + 3, (b) + 3
#define ZIPPED_SHORTS(part, n) FOUR_PAIRS(8 * (part) + (n), 2 * LANES + 8 * (part) + (n))
#define FOUR_BYTE_PAIRS(first) FOUR_PAIRS(first, 4 * LANES + (first))
#define ZIPPED_BYTES(part, n)                                                                      \
    FOUR_BYTE_PAIRS(16 * (part) + (n)), FOUR_BYTE_PAIRS(16 * (part) + (n) + 4)
#define FOUR_FROM(first) (first), (first) + 1, (first) + 2, (first) + 3
#define PART_FROM(part, n) FOUR_FROM(4 * (part) + (n))
#define ZIPPED_PARTS(part, n) FOUR_FROM(((part) + (n)) % 2 * LANES + ((part) + (n)) / 2 * 4)

/* Where `pack` leaves word i of the pixels' bytes, as the channels were in depthwise_place. */
#define PACKED_WORD(i, depth)                                                                      \
    (((i) / ((depth)*LANES / 4) * (depth) + (i) % (depth)) * (LANES / 4) +                         \
     (i) % ((depth)*LANES / 4) / (depth))
#define PACKED_WORDS(part, depth)                                                                  \
    PACKED_WORD(4 * (part), depth), PACKED_WORD(4 * (part) + 1, depth),                            \
        PACKED_WORD(4 * (part) + 2, depth), PACKED_WORD(4 * (part) + 3, depth)

/* As `zip`, for the bytes or the shorts within each 16 bytes. */
INLINE words zip_bytes(words a, words b, bool takes_high) {
    const octets first = (octets)a;
    const octets second = (octets)b;
    return (words)(takes_high ? __builtin_shufflevector(first, second, EACH_PART(ZIPPED_BYTES, 8))
                              : __builtin_shufflevector(first, second, EACH_PART(ZIPPED_BYTES, 0)));
}

INLINE words zip_shorts(words a, words b, bool takes_high) {
    const shorts first = (shorts)a;
    const shorts second = (shorts)b;
    return (words)(takes_high
                       ? __builtin_shufflevector(first, second, EACH_PART(ZIPPED_SHORTS, 4))
                       : __builtin_shufflevector(first, second, EACH_PART(ZIPPED_SHORTS, 0)));
}

/* As `zip`, for elements of 16 bytes. */
INLINE words zip_parts(words a, words b, bool takes_high) {
    return takes_high ? __builtin_shufflevector(a, b, EACH_PART(ZIPPED_PARTS, LANES / 4))
                      : __builtin_shufflevector(a, b, EACH_PART(ZIPPED_PARTS, 0));
}

/* The constants that choose a variant. */
typedef struct depthwise_form {
    product_kind kind;
    int taps;
    int stride;
    int width; /* Of a tile. */
} depthwise_form;

/* Vector v of a block's words, from `depth` pixels. */
INLINE words stacked_words(product_kind kind, const words *pixels, int v) {
    if (kind == PRODUCT_BYTES) {
        return zip_shorts(zip_bytes(pixels[0], pixels[1], v / 2),
                          zip_bytes(pixels[2], pixels[3], v / 2), v % 2);
    }
    return kind == PRODUCT_INT16 ? zip_shorts(pixels[0], pixels[1], v) : pixels[0];
}

/* The output of a tile for which word t of the filter starts at this column; -1 for none. */
INLINE int output_at(depthwise_form form, bool is_flat, int column, int t) {
    const int start = column - t * (is_flat ? product_depth(form.kind) : 1);
    return start >= 0 && start % form.stride == 0 && start / form.stride < form.width
               ? start / form.stride
               : -1;
}

/* Adds one stack, or the flat line. Returns the weights after it. */
INLINE const words *add_lines(depthwise_form form, bool is_flat, const pixel_line *lines,
                              size_t first_pixel, size_t step, size_t offset, const words *weights,
                              words (*sums)[4]) {
    const int depth = product_depth(form.kind);
    const int word_count = is_flat ? (form.taps + depth - 1) / depth : form.taps;
    pixel_line starts[4];
    UNROLL for (int i = 0; i < depth; i++) {
        starts[i] = is_flat ? lines[0] + first_pixel + i : lines[i] + first_pixel;
    }
    UNROLL for (int column = 0; column < (form.width - 1) * form.stride + form.taps; column++) {
        words pixels[4];
        UNROLL for (int i = 0; i < depth; i++) {
            const char *pixel = starts[i][column * (form.taps == 1 ? step : 1)] + offset;
            pixels[i] = form.kind == PRODUCT_INT16
                            ? (words)load_bytes_as_shorts((const uint8_t *)pixel)
                            : load(pixel);
        }
        UNROLL for (int v = 0; v < depth; v++) {
            const words input = stacked_words(form.kind, pixels, v);
            UNROLL for (int t = 0; t < word_count; t++) {
                const int x = output_at(form, is_flat, column, t);
                if (x >= 0) {
                    sums[x][v] = multiply_add(form.kind, sums[x][v], input, weights[t * depth + v]);
                }
            }
        }
    }
    return weights + (ptrdiff_t)word_count * depth;
}

/* The first `vector_count` vectors of one pixel, with the channels in their own order. */
INLINE void store_block_sums(int depth, const words sums[4], size_t vector_count, words *target) {
    UNROLL for (int v = 0; v < depth; v++) {
        if ((size_t)v < vector_count) {
            target[v] = depth == 1   ? sums[0]
                        : depth == 2 ? zip_parts(sums[0], sums[1], v)
                                     : zip_parts(zip_parts(sums[0], sums[2], v / 2),
                                                 zip_parts(sums[1], sums[3], v / 2), v % 2);
        }
    }
}

/* What a kernel reads of its destination, where its stores cannot change it. */
typedef struct depthwise_output {
    byte_rounding bytes;
    floats low;
    floats high;
    size_t pixel_bytes;
} depthwise_output;

/* One vector of output, from pixel x on: one pixel's floats, or the bytes of 4 / depth pixels. */
INLINE words rounded_block(depthwise_form form, const depthwise_output *to, words (*sums)[4], int x,
                           const floats *multipliers) {
    const int depth = product_depth(form.kind);
    if (form.kind == PRODUCT_FLOAT) {
        return (words)smaller(to->high, larger(to->low, (floats)sums[x][0]));
    }
    ints rounded[4];
    UNROLL for (int i = 0; i < 4; i++) {
        rounded[i] =
            round_to_ints(to_floats((ints)sums[x + i / depth][i % depth]) * multipliers[i % depth]);
    }
    const words bytes = pack_clamped(rounded, 4, &to->bytes);
    return depth == 2 ? __builtin_shufflevector(bytes, bytes, EACH_PART(PACKED_WORDS, 2))
                      : __builtin_shufflevector(bytes, bytes, EACH_PART(PACKED_WORDS, 4));
}

/* Writes `count` pixels of `bytes` each, or of a whole block if that is less. */
INLINE void store_block(depthwise_form form, const depthwise_output *to, words (*sums)[4],
                        const floats *multipliers, size_t count, size_t bytes, char *output) {
    const int together = form.kind == PRODUCT_INT16 ? 2 : 1;
    const size_t block_bytes = VECTOR_BYTES / together;
    if (__builtin_expect(bytes >= block_bytes && count == (size_t)form.width, true)) {
        UNROLL for (int x = 0; x < form.width; x += together) {
            const words result = rounded_block(form, to, sums, x, multipliers);
            UNROLL for (int i = 0; i < together; i++, output += to->pixel_bytes) {
                memcpy(output, (const char *)&result + i * block_bytes, block_bytes);
            }
        }
        return;
    }
    words results[DEPTHWISE_TILE_LIMIT];
    UNROLL for (int x = 0; x < form.width; x++) {
        results[x] = x % together == 0 ? rounded_block(form, to, sums, x, multipliers)
                                       : __builtin_shufflevector(results[x - 1], results[x - 1],
                                                                 EACH_PART(PART_FROM, LANES / 2));
    }
    for (size_t x = 0; x < count; x++, output += to->pixel_bytes) {
        if (bytes >= block_bytes) {
            memcpy(output, &results[x], block_bytes);
        } else if (bytes == block_bytes / 2) {
            memcpy(output, &results[x], block_bytes / 2);
        } else {
            store_part(output, results[x], bytes);
        }
    }
}

/* The tiles at one place, for all the blocks. */
INLINE void depthwise_tiles(depthwise_form form, const depthwise_product *job,
                            const depthwise_output *to, const pixel_line *lines, size_t y,
                            size_t x) {
    const int depth = product_depth(form.kind);
    const size_t block_channels = (size_t)depth * LANES;
    const size_t element_bytes = form.kind == PRODUCT_FLOAT ? sizeof(float) : 1;
    const size_t first_pixel = (job->first_x + x) * job->step;
    const size_t count = MIN(job->width - x, (size_t)form.width);
    const size_t pixel = y * job->width + x;
    const size_t vector_count = (job->to.channel_count + LANES - 1) / LANES;
    const words *weights = (const words *)job->weights +
                           job->to.first_channel / LANES * depthwise_block_words(form.kind, job);
    for (size_t channel = 0; channel < job->to.channel_count; channel += block_channels) {
        const size_t offset = (job->to.first_channel + channel) * element_bytes;
        const floats *multipliers = (const floats *)weights + depth;
        words sums[DEPTHWISE_TILE_LIMIT][4];
        UNROLL for (int i = 0; i < form.width * depth; i++) {
            sums[i / depth][i % depth] = weights[i % depth];
        }
        weights += form.kind == PRODUCT_FLOAT ? depth : 2 * depth;
        const pixel_line *stack = lines;
        for (size_t i = 0; i < job->stack_count; i++, stack += depth) {
            weights =
                form.kind == PRODUCT_FLOAT && *stack == NULL
                    ? weights + form.taps
                    : add_lines(form, false, stack, first_pixel, job->step, offset, weights, sums);
        }
        if (depth > 1 && form.taps > 1 && job->has_flat_line) {
            weights = add_lines(form, true, stack, first_pixel, 1, offset, weights, sums);
        }

        if (job->sums == NULL) {
            store_block(form, to, sums, multipliers, count,
                        (job->to.channel_count - channel) * element_bytes,
                        job->to.output + pixel * to->pixel_bytes + channel * element_bytes);
            continue;
        }
        words *target = (words *)job->sums + pixel * vector_count + channel / LANES;
        UNROLL for (size_t i = 0; i < (size_t)form.width; i++) {
            if (i < count) {
                store_block_sums(depth, sums[i], vector_count - channel / LANES,
                                 target + i * vector_count);
            }
        }
    }
}

/* The widths of classifiers' images are multiples of 7. Integers have sums in half of 16 registers,
 * or of 32. */
INLINE int depthwise_tile_width(product_kind kind) {
    return kind == PRODUCT_FLOAT ? 7 : PANEL_VECTORS * 4 / product_depth(kind);
}

INLINE void depthwise_variant(product_kind kind, int taps, int stride, depthwise_product job) {
    const depthwise_form wide = {kind, taps, stride, depthwise_tile_width(kind)};
    const depthwise_form narrow = {kind, taps, stride, (wide.width + 1) / 2};
    const epilogue *rule = job.to.rule;
    depthwise_output to = {.low = broadcast_float(rule->output.low),
                           .high = broadcast_float(rule->output.high),
                           .pixel_bytes = job.to.pixel_bytes};
    if (kind != PRODUCT_FLOAT) {
        to.bytes = byte_rounding_of(rule);
    }
    const pixel_line *lines = job.lines;
    for (size_t y = 0; y < job.height; y++) {
        for (size_t x = 0; x < job.width;) {
            const size_t left = job.width - x;
            if (left <= (size_t)narrow.width || (kind == PRODUCT_FLOAT && left == 8)) {
                depthwise_tiles(narrow, &job, &to, lines, y, x);
                x += (size_t)narrow.width;
            } else {
                depthwise_tiles(wide, &job, &to, lines, y, x);
                x += (size_t)wide.width;
            }
        }
        lines += job.stack_count * product_depth(kind) + job.has_flat_line;
    }
}

INLINE void depthwise(product_kind kind, const depthwise_product *job) {
    UNROLL for (int taps = 1; taps <= DEPTHWISE_TAP_LIMIT; taps += 2) {
        UNROLL for (int stride = 1; stride <= 2; stride++) {
            if ((KEPT_DEPTHWISE & depthwise_bit(kind, taps, stride)) != 0 && stride <= taps &&
                job->taps == taps && job->stride == stride) {
                depthwise_variant(kind, taps, stride, *job);
            }
        }
    }
}

static void depthwise_floats(const depthwise_product *job) {
    depthwise(PRODUCT_FLOAT, job);
}

static void depthwise_shorts(const depthwise_product *job) {
    depthwise(PRODUCT_INT16, job);
}
