/* The weights of paired products: their scales, shifts and terms. */
#include "runtime/layers/pairing.h"

#include "base/cpu.h"

#include <math.h>

/* Scales stay within this factor of 1, so that they and their inverses are normal floats. */
#define SCALE_LIMIT 0x1p120F

#define PAIRED_COLUMN_LIMIT (16 * PAIRED_PANEL_VECTORS)

const paired_kernels *pairing_kernels(const plan *work, product_kind kind) {
    const paired_kernels *row = &work->kernels->paired[kind];
    return row->multiply != NULL ? row : NULL;
}

panel_set pairing_panels(const plan *work, size_t filters, size_t word_count) {
    const product_kernels row = {
        .tile = {.lanes = work->kernels->lanes, .panel_vectors = PAIRED_PANEL_VECTORS}};
    return panel_set_of(&row, filters, 1, PANEL_HEADER_WORDS + word_count);
}

/* Over the plain kernel, as timed on Zen 3 for 8 lanes and on Zen 5 for 16. */
static double pairing_speedup(const plan *work) {
    if ((work->features & CPU_SPARE_ADDERS) == 0) {
        return 0.75;
    }
    return work->kernels->lanes == 16 ? 1.4 : 1.12;
}

double pairing_cycles(const plan *work, product_kind kind, double rows, double words,
                      size_t vector_count, double weight_bytes) {
    /* A tile's first and last steps cost about as much as its header's words and as many more. */
    const double products = rows * (words + PANEL_HEADER_WORDS) * (double)vector_count;
    const double vector_cycles = kind == PRODUCT_FLOAT ? 3.5 : 1.5;
    const double row_cycles = kind == PRODUCT_FLOAT ? 10 : 4;
    return product_cycles(products / pairing_speedup(work), weight_bytes) +
           rows * (words / work->kernels->lanes * vector_cycles + row_cycles);
}

/* One panel of a matrix. */
typedef struct paired_panel {
    size_t columns;
    size_t word_count;
    uint32_t *terms;
    uint32_t *scales;
    uint32_t *words;
} paired_panel;

static paired_panel paired_panel_of(const paired_matrix *matrix, size_t index) {
    const panel own = panel_of(matrix->panels, index);
    uint32_t *header = (uint32_t *)(matrix->weights + own.first_filter * matrix->filter_bytes +
                                    own.columns * matrix->filter_start);
    return (paired_panel){own.columns, matrix->panels->word_count - PANEL_HEADER_WORDS,
                          header + PANEL_TERMS * own.columns, header + PANEL_SCALES * own.columns,
                          header + PANEL_HEADER_WORDS * own.columns};
}

/* The power of two next to the root of a mean square, or 0 if that is 0. */
static float power_near_root(double mean_square) {
    if (!(mean_square > 0 && mean_square < INFINITY)) {
        return mean_square == 0 ? 0 : 1;
    }
    return CLAMP(ldexpf(1, (ilogb(mean_square) + 1) >> 1), 1 / SCALE_LIMIT, SCALE_LIMIT);
}

static float inverse_or_zero(float scale) {
    return scale == 0 ? 0 : 1 / scale;
}

/* Brings each column to a mean square near 1, and adds its squares to those of each word. */
static void scale_columns(const paired_panel *part, float *word_squares) {
    float *values = (float *)part->words;
    double squares[PAIRED_COLUMN_LIMIT] = {0};
    float inverses[PAIRED_COLUMN_LIMIT] = {0};
    for (size_t word = 0; word < part->word_count; word++) {
        for (size_t c = 0; c < part->columns; c++) {
            squares[c] +=
                (double)values[word * part->columns + c] * values[word * part->columns + c];
        }
    }
    for (size_t c = 0; c < part->columns; c++) {
        ((float *)part->scales)[c] = power_near_root(squares[c] / (double)part->word_count);
        inverses[c] = inverse_or_zero(((float *)part->scales)[c]);
    }
    for (size_t word = 0; word < part->word_count; word++, values += part->columns) {
        float sums[4] = {0}; /* Several, so that the compiler may use a vector. */
        for (size_t c = 0; c < part->columns; c += 4) {
            for (size_t i = 0; i < 4; i++) {
                values[c + i] *= inverses[c + i];
                sums[i] += values[c + i] * values[c + i];
            }
        }
        word_squares[word] += sums[0] + sums[1] + sums[2] + sums[3];
    }
}

/* A word whose weights are small has inputs that may be large, and the reverse. Moving that factor
 * from the weights to the rows evens out both. */
static const float *scale_floats(plan *work, const paired_matrix *matrix) {
    const size_t word_count = matrix->panels->word_count - PANEL_HEADER_WORDS;
    float *word_scales =
        arena_allocate(&work->memory, word_count + matrix->panels->lanes, sizeof(float));
    if (word_scales == NULL) {
        return NULL;
    }
    for (size_t index = 0; index < matrix->panels->count; index++) {
        const paired_panel part = paired_panel_of(matrix, index);
        scale_columns(&part, word_scales);
    }
    for (size_t word = 0; word < word_count; word++) {
        word_scales[word] =
            power_near_root((double)word_scales[word] / (double)matrix->panels->filters);
    }
    for (size_t index = 0; index < matrix->panels->count; index++) {
        const paired_panel part = paired_panel_of(matrix, index);
        float *values = (float *)part.words;
        for (size_t word = 0; word < word_count; word++, values += part.columns) {
            const float inverse = inverse_or_zero(word_scales[word]);
            for (size_t c = 0; c < part.columns; c++) {
                values[c] *= inverse;
            }
        }
    }
    return word_scales;
}

/* Of the products of two words, for each column or for each of its elements. */
typedef union pair_totals {
    double floats[PAIRED_COLUMN_LIMIT];
    uint32_t integers[PAIRED_COLUMN_LIMIT * WORD_BYTES];
} pair_totals;

static void add_weight_pair(const paired_matrix *matrix, size_t columns, void *restrict first,
                            void *restrict second, pair_totals *restrict sums) {
    const byte_shifts shifts = matrix->shifts;
    for (size_t i = 0; i < columns && matrix->kind == PRODUCT_FLOAT; i++) {
        sums->floats[i] += (double)((float *)first)[i] * ((float *)second)[i];
    }
    if (matrix->kind == PRODUCT_INT16) {
        for (size_t i = 0; i < 2 * columns; i++) {
            sums->integers[i] += (uint32_t)(((int16_t *)first)[i] * ((int16_t *)second)[i]);
        }
    } else if (matrix->kind == PRODUCT_BYTES) {
        for (size_t i = 0; i < 4 * columns; i++) {
            const int8_t lowered = (int8_t)(((int8_t *)first)[i] + shifts.first);
            const uint8_t raised = (uint8_t)(((int8_t *)second)[i] + shifts.second);
            ((int8_t *)first)[i] = lowered;
            ((uint8_t *)second)[i] = raised;
            sums->integers[i] += (uint32_t)(int16_t)(lowered * raised);
        }
    }
}

static void set_terms(const plan *work, const paired_matrix *matrix, const paired_panel *part) {
    const size_t run_words = matrix->panels->lanes / QUAD_ROWS;
    const size_t group_words = run_words * (size_t)work->kernels->paired[matrix->kind].group_runs;
    const size_t depth = (size_t)product_depth(matrix->kind);
    pair_totals sums = {.integers = {0}};
    for (size_t group = 0; group + group_words <= part->word_count; group += group_words) {
        for (size_t word = group; word < group + run_words; word++) {
            add_weight_pair(matrix, part->columns, part->words + word * part->columns,
                            part->words + (word + run_words) * part->columns, &sums);
        }
    }
    for (size_t c = 0; c < part->columns && matrix->kind == PRODUCT_FLOAT; c++) {
        ((float *)part->terms)[c] = (float)-sums.floats[c];
    }
    for (size_t i = 0; i < part->columns * depth && matrix->kind != PRODUCT_FLOAT; i++) {
        part->terms[i / depth] -= sums.integers[i];
    }
}

static bool leaves_room(const paired_panel *part, int largest_input) {
    const int16_t *values = (const int16_t *)part->words;
    int16_t least = 0;
    int16_t most = 0;
    for (size_t i = 0; i < 2 * part->word_count * part->columns; i++) {
        least = MIN(least, values[i]);
        most = MAX(most, values[i]);
    }
    return MAX(most, -least) + largest_input <= INT16_MAX;
}

const float *pairing_prepare(plan *work, const paired_matrix *matrix) {
    const float *word_scales = matrix->kind == PRODUCT_FLOAT ? scale_floats(work, matrix) : NULL;
    for (size_t index = 0; index < matrix->panels->count; index++) {
        const paired_panel part = paired_panel_of(matrix, index);
        set_terms(work, matrix, &part);
        if (matrix->kind == PRODUCT_INT16) {
            part.scales[0] = leaves_room(&part, matrix->largest_input);
        }
    }
    return word_scales;
}
