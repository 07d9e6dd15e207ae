/* 3 x 3 depthwise convolution of 64 byte channels at a time, all in registers. A word holds one
 * channel of a column of three pixels, so an output takes three products, and a column serves every
 * output that it belongs to.
 *
 * Unpacking works within quarters of a vector: vector v gets channels 4v .. 4v + 3 of each sixteen.
 * Packing the results puts them back. A last block of 32 channels or fewer is doubled: the upper
 * halves of its vectors work on the next row. */

#define BLOCK_CHANNELS 64

typedef struct square_block {
    words weights[3][4];
    words biases[4];
    floats multipliers[4];
    words padding;
    byte_rounding bytes;
    size_t channel;
    uint64_t mask;
} square_block;

INLINE void unpack_column(const __m512i rows[3], __m512i fourth, words column[4]) {
    __m512i upper[] = {_mm512_unpacklo_epi8(rows[0], rows[1]),
                       _mm512_unpackhi_epi8(rows[0], rows[1])};
    __m512i lower[] = {_mm512_unpacklo_epi8(rows[2], fourth),
                       _mm512_unpackhi_epi8(rows[2], fourth)};
    UNROLL for (int i = 0; i < 2; i++) {
        column[2 * i] = (words)_mm512_unpacklo_epi16(upper[i], lower[i]);
        column[2 * i + 1] = (words)_mm512_unpackhi_epi16(upper[i], lower[i]);
    }
}

INLINE __m512i load_block(bool is_doubled, const char *first, const char *second) {
    if (!is_doubled) {
        return (__m512i)load(first);
    }
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const __m256i_u *)first)),
                              _mm256_loadu_si256((const __m256i_u *)second), 1);
}

/* One word for each channel of a block, in the order of its vectors. */
INLINE void load_channel_words(bool is_doubled, const uint32_t *source, uint64_t mask,
                               void *target) {
    __m512i parts[4];
    UNROLL for (int i = 0; i < 4; i++) {
        int part = is_doubled ? i % 2 : i;
        parts[i] =
            _mm512_maskz_loadu_epi32((__mmask16)(mask >> part * LANES), source + part * LANES);
    }
    __m512i fronts[] = {_mm512_shuffle_i32x4(parts[0], parts[1], 0x44),
                        _mm512_shuffle_i32x4(parts[2], parts[3], 0x44)};
    __m512i backs[] = {_mm512_shuffle_i32x4(parts[0], parts[1], 0xEE),
                       _mm512_shuffle_i32x4(parts[2], parts[3], 0xEE)};
    __m512i ordered[] = {_mm512_shuffle_i32x4(fronts[0], fronts[1], 0x88),
                         _mm512_shuffle_i32x4(fronts[0], fronts[1], 0xDD),
                         _mm512_shuffle_i32x4(backs[0], backs[1], 0x88),
                         _mm512_shuffle_i32x4(backs[0], backs[1], 0xDD)};
    memcpy(target, ordered, sizeof ordered);
}

INLINE void load_column(bool is_doubled, const depthwise_square *job, const square_block *block,
                        const char *const rows[2][3], int x, words column[4]) {
    __m512i pixels[3] = {(__m512i)block->padding, (__m512i)block->padding, (__m512i)block->padding};
    if (__builtin_expect((unsigned)x < (unsigned)job->pixel_limit, true)) {
        size_t offset = (size_t)x * job->input_pixel_bytes;
        UNROLL for (int i = 0; i < 3; i++) {
            pixels[i] = load_block(is_doubled, rows[0][i] + offset, rows[1][i] + offset);
        }
    }
    unpack_column(pixels, pixels[2], column);
}

INLINE __m512i square_output(const square_block *block, words columns[3][4], int first_column) {
    __m512i rounded[4];
    UNROLL for (int v = 0; v < 4; v++) {
        words sum = block->biases[v];
        UNROLL for (int i = 0; i < 3; i++) {
            sum = multiply_add(PRODUCT_BYTES, sum, columns[(first_column + i) % 3][v],
                               block->weights[i][v]);
        }
        rounded[v] = (__m512i)round_to_ints(to_floats((ints)sum) * block->multipliers[v]);
    }
    __m512i low = _mm512_packs_epi32(rounded[0], rounded[1]);
    __m512i high = _mm512_packs_epi32(rounded[2], rounded[3]);
    if (block->bytes.only_saturates) {
        return _mm512_packus_epi16(low, high);
    }
    __m512i zero_point = (__m512i)block->bytes.zero_point;
    words bytes = (words)_mm512_packus_epi16(_mm512_adds_epi16(low, zero_point),
                                             _mm512_adds_epi16(high, zero_point));
    return (__m512i)smaller_bytes(larger_bytes(bytes, block->bytes.low), block->bytes.high);
}

/* Three outputs at a time, after which the ring of columns is back where it began. */
INLINE void square_row(int stride, bool is_doubled, const depthwise_square *job,
                       const square_block *block, size_t y) {
    size_t second_y = MIN(y + 1, job->height - 1);
    size_t row_bytes = job->width * job->to.pixel_bytes;
    const char *rows[2][3];
    UNROLL for (int i = 0; i < 3; i++) {
        rows[0][i] = job->inputs[3 * y + i] + block->channel;
        rows[1][i] = job->inputs[3 * second_y + i] + block->channel;
    }
    char *output = job->to.output + y * row_bytes + block->channel;
    const char *end = output + row_bytes;
    words columns[3][4];
    int x = job->first_pixel;
    UNROLL for (int i = 0; i < 3 - stride; i++) {
        load_column(is_doubled, job, block, rows, x++, columns[i]);
    }
    for (;;) {
        UNROLL for (int phase = 0; phase < 3; phase++) {
            UNROLL for (int i = 3 - stride; i < 3; i++) {
                load_column(is_doubled, job, block, rows, x++, columns[(phase * stride + i) % 3]);
            }
            __m512i bytes = square_output(block, columns, phase * stride);
            if (is_doubled) {
                _mm256_mask_storeu_epi8(output, (__mmask32)block->mask,
                                        _mm512_castsi512_si256(bytes));
                _mm256_mask_storeu_epi8(output + (second_y - y) * row_bytes, (__mmask32)block->mask,
                                        _mm512_extracti64x4_epi64(bytes, 1));
            } else {
                _mm512_mask_storeu_epi8(output, block->mask, bytes);
            }
            output += job->to.pixel_bytes;
            if (output == end) {
                return;
            }
        }
    }
}

INLINE void square_rows(int stride, bool is_doubled, depthwise_square job, size_t channel) {
    size_t channels = job.to.channel_count;
    square_block block = {.padding = broadcast_byte(job.padding),
                          .bytes = byte_rounding_of(job.to.rule),
                          .channel = channel,
                          .mask = mask_of(MIN(channels - channel, BLOCK_CHANNELS))};
    UNROLL for (size_t x = 0; x < 3; x++) {
        __m512i rows[3];
        UNROLL for (size_t y = 0; y < 3; y++) {
            const char *source = (const char *)job.weights + (3 * y + x) * channels + channel;
            rows[y] = load_block(is_doubled, source, source);
        }
        unpack_column(rows, _mm512_setzero_si512(), block.weights[x]);
    }
    load_channel_words(is_doubled, (const uint32_t *)job.to.rule->biases + channel, block.mask,
                       block.biases);
    load_channel_words(is_doubled, (const uint32_t *)job.to.rule->multipliers + channel, block.mask,
                       block.multipliers);
    for (size_t y = 0; y < job.height; y += is_doubled ? 2 : 1) {
        square_row(stride, is_doubled, &job, &block, y);
    }
}

static void depthwise_square_bytes(const depthwise_square *job) {
    for (size_t channel = 0; channel < job->to.channel_count; channel += BLOCK_CHANNELS) {
        bool is_doubled = job->to.channel_count - channel <= BLOCK_CHANNELS / 2;
        UNROLL for (int variant = 0; variant < 4; variant++) {
            if (job->stride == 1 + variant / 2 && is_doubled == variant % 2) {
                square_rows(1 + variant / 2, variant % 2, *job, channel);
            }
        }
    }
}
