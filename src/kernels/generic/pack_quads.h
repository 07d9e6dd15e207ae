/* Packs rows as quads for paired products, with their scales and terms. */

/* The words of each row that one vector of a quad holds. */
#define RUN_WORDS (LANES / QUAD_ROWS)

#if LANES == 8
#define REPEATED_QUAD 0, 1, 2, 3, 0, 1, 2, 3
#else
#define REPEATED_QUAD 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3
#endif

/* One element for each row of a quad. */
typedef float row_floats __attribute__((vector_size(QUAD_WORD_BYTES)));
typedef uint32_t row_words __attribute__((vector_size(QUAD_WORD_BYTES)));

/* A row is taken for an outlier when its largest element is about this many times the others'
 * mean size. Paired, it would leave their products with four digits. */
#define OUTLIER_RATIO 1024

/* Mean squares within this factor of 1 can be scaled without overflow or denormals. */
#define SQUARE_RANGE 1e30F

/* From a vector of each row to [word][row]. */
INLINE void interleave_rows(words rows[QUAD_ROWS]) {
#if LANES == 8
    /* AVX2 shuffles cheaply only within halves, so those are put in order last. */
    words pairs[QUAD_ROWS];
    words quads[QUAD_ROWS];
    UNROLL for (int i = 0; i < QUAD_ROWS; i += 2) {
        pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        quads[2 * i] = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        quads[2 * i + 1] =
            __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        rows[i] = __builtin_shufflevector(quads[2 * i], quads[2 * i + 1], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 2] =
            __builtin_shufflevector(quads[2 * i], quads[2 * i + 1], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#else
    UNROLL for (int round = 0; round < 2; round++) {
        const words zipped[] = {zip(rows[0], rows[2], false), zip(rows[0], rows[2], true),
                                zip(rows[1], rows[3], false), zip(rows[1], rows[3], true)};
        UNROLL for (int i = 0; i < QUAD_ROWS; i++) {
            rows[i] = zipped[i];
        }
    }
#endif
}

/* Each row's sum over the words of a vector. */
INLINE row_words sum_rows(product_kind kind, words vector) {
    row_words parts[RUN_WORDS];
    memcpy(parts, &vector, sizeof parts);
    UNROLL for (int i = 1; i < RUN_WORDS; i++) {
        parts[0] = kind == PRODUCT_FLOAT ? (row_words)((row_floats)parts[0] + (row_floats)parts[i])
                                         : parts[0] + parts[i];
    }
    return parts[0];
}

INLINE words add_elements(product_kind kind, words a, words b) {
    return kind == PRODUCT_FLOAT   ? (words)((floats)a + (floats)b)
           : kind == PRODUCT_INT16 ? (words)((shorts)a + (shorts)b)
                                   : (words)((octets)a + (octets)b);
}

/* Sums over the words of a quad of floats. */
typedef struct row_sizes {
    floats squares;
    floats magnitudes;
} row_sizes;

/* One vector of each row, of which only the first `count` bytes are kept. */
INLINE void pack_vectors(product_kind kind, bool widens, const char *const *rows, size_t offset,
                         size_t count, const float *scales, char *output, row_sizes *sizes) {
    static const uint8_t ones_then_zeros[2 * VECTOR_BYTES] = {[0 ... VECTOR_BYTES - 1] = UINT8_MAX};
    words vectors[QUAD_ROWS];
    UNROLL for (int r = 0; r < QUAD_ROWS; r++) {
        vectors[r] = widens ? (words)load_bytes_as_shorts((const uint8_t *)rows[r] + offset)
                            : load(rows[r] + offset);
        if (count < VECTOR_BYTES) {
            vectors[r] &= load(ones_then_zeros + VECTOR_BYTES - count);
        }
        if (kind == PRODUCT_FLOAT) {
            vectors[r] = (words)((floats)vectors[r] * (floats)load(scales));
        }
    }
    interleave_rows(vectors);
    words squares = {0};
    floats magnitudes = {0};
    UNROLL for (int i = 0; i < QUAD_ROWS; i++) {
        store(output + i * VECTOR_BYTES, vectors[i]);
        if (kind == PRODUCT_FLOAT) {
            squares = multiply_add(kind, squares, vectors[i], vectors[i]);
            magnitudes = i == 0 ? (floats)(vectors[i] & INT32_MAX)
                                : magnitudes + (floats)(vectors[i] & INT32_MAX);
        }
    }
    sizes->squares += (floats)squares;
    sizes->magnitudes += magnitudes;
}

/* Sets the header's scales, and returns the powers of two that bring each row's mean square to
 * between 1/8 and 1/2. That of the weights is about 1. The rows are kept smaller, since after a
 * ReLU their terms are all positive, and would come to outweigh the sums. */
INLINE floats choose_row_scales(const row_sizes *sizes, size_t word_count, quad_header *header) {
    const row_floats squares = (row_floats)sum_rows(PRODUCT_FLOAT, (words)sizes->squares);
    const row_floats magnitudes = (row_floats)sum_rows(PRODUCT_FLOAT, (words)sizes->magnitudes);
    const row_floats mean = squares * (1 / (float)word_count);
    const float least_spread = 1 + (float)word_count * (1.0F / OUTLIER_RATIO);
    const row_words is_tame =
        (row_words)((mean > 1 / SQUARE_RANGE) & (mean < SQUARE_RANGE) &
                    (magnitudes * magnitudes > squares * (least_spread * least_spread)));
    const row_words is_plain = ~is_tame & (row_words)(magnitudes != 0);

    /* Half the biased exponent of the mean square is 63 more than that of its root. */
    const row_words half_exponent = (((row_words)mean >> 23) + 2) >> 1;
    const row_words one = (row_words)(1 + (row_floats){0});
    const row_words scales = (is_tame & (190 - half_exponent) << 23) | (~is_tame & one);
    const row_words inverses = (is_tame & (64 + half_exponent) << 23) | (is_plain & one);
    memcpy(header->scales, &inverses, sizeof inverses);
    memcpy(header->is_plain, &is_plain, sizeof is_plain);
    return (floats)__builtin_shufflevector(scales, scales, REPEATED_QUAD);
}

/* Scales a packed quad of floats, and sets the terms of a quad of any kind. */
INLINE void complete_quad(product_kind kind, const row_sizes *sizes, byte_shifts shifts,
                          size_t word_count, quad_header *header) {
    const floats scales =
        kind == PRODUCT_FLOAT ? choose_row_scales(sizes, word_count, header) : (floats){0};
    words *next = (words *)(header + 1);
    const words *end = next + (word_count + RUN_WORDS - 1) / RUN_WORDS;
    const int scaled_runs = kind == PRODUCT_FLOAT ? GROUP_RUNS(kind) : 0;
    words terms = {0};
    words shifted = {0};
    for (size_t left = word_count / ((size_t)GROUP_RUNS(kind) * RUN_WORDS); left > 0; left--) {
        UNROLL for (int i = 0; i < scaled_runs; i++) {
            next[i] = (words)((floats)next[i] * scales);
        }
        if (kind == PRODUCT_BYTES) {
            terms = multiply_add(kind, terms, next[0],
                                 add_elements(kind, next[1], broadcast_byte(shifts.first)));
            shifted = multiply_add(kind, shifted, next[1], broadcast_byte(shifts.second));
        } else {
            terms = multiply_add(kind, terms, next[0], next[1]);
        }
        next += GROUP_RUNS(kind);
    }
    for (; kind == PRODUCT_FLOAT && next != end; next++) {
        *next = (words)((floats)*next * scales);
    }
    const row_words sums = sum_rows(kind, terms + shifted);
    const row_words negated = kind == PRODUCT_FLOAT ? (row_words) - (row_floats)sums : -sums;
    memcpy(header->terms, &negated, sizeof negated);
}

INLINE void pack_quads_of(product_kind kind, bool widens, row_packing job) {
    const size_t segment_words = (job.segment_bytes + WORD_BYTES - 1) / WORD_BYTES;
    const size_t word_count = job.segment_count * segment_words;
    for (size_t row = 0; row < job.row_count; row += QUAD_ROWS) {
        const char *rows[QUAD_ROWS];
        UNROLL for (int r = 0; r < QUAD_ROWS; r++) {
            rows[r] = job.input + job.row_offsets[MIN(row + r, job.row_count - 1)];
        }
        row_sizes sizes = {0};
        for (size_t segment = 0; segment < job.segment_count; segment++) {
            size_t word = segment * segment_words;
            size_t offset = job.segment_offsets[segment];
            size_t left = job.segment_bytes;
            char *packed = job.output + sizeof(quad_header);
            for (; left >= VECTOR_BYTES; left -= VECTOR_BYTES, word += LANES) {
                pack_vectors(kind, widens, rows, offset, VECTOR_BYTES,
                             kind == PRODUCT_FLOAT ? job.word_scales + word : NULL,
                             packed + word * QUAD_WORD_BYTES, &sizes);
                offset += widens ? VECTOR_BYTES / 2 : VECTOR_BYTES;
            }
            if (left > 0) {
                pack_vectors(kind, widens, rows, offset, left,
                             kind == PRODUCT_FLOAT ? job.word_scales + word : NULL,
                             packed + word * QUAD_WORD_BYTES, &sizes);
            }
        }
        complete_quad(kind, &sizes, job.shifts, word_count, (quad_header *)job.output);
        job.output += quad_bytes(word_count);
    }
}
