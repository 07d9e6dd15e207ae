/* With H = L L' for the inputs' covariance, a filter's errors e cost |L' e|^2, in which term j
 * holds only the errors from j on. So the weights are rounded from the last to the first, each to
 * bring its own term nearest to zero (Babai's nearest plane, known for networks as GPTQ). */
#include "quant/adaptive.h"

#include <string.h>

#define BLOCK 64

/* The covariance comes from a sample, whose weakest directions look weaker than they are. */
#define DAMPING 0.05F

/* In steps. The weights of an input that hardly varied would otherwise be moved without bound. */
#define MOVE_LIMIT 1.5F

typedef struct solver {
    const kernel_set *kernels;
    size_t size;
    float *factor; /* L on and below the diagonal, and its mirror image above. */
    float *sums;   /* Rows of up to BLOCK. */
    float *errors; /* For each filter and weight, in steps. */
} solver;

static matrix part_of(float *values, size_t stride, size_t rows, size_t columns) {
    return (matrix){values, rows, columns, stride};
}

static void factor_block(const solver *job, size_t first, size_t width) {
    const size_t size = job->size;
    float *top = job->factor + first * size;
    memset(job->sums, 0, (size - first) * width * sizeof(float));
    matrix_add_product(job->kernels, part_of(top, size, size - first, first),
                       part_of(top, size, width, first), job->sums);
    for (size_t i = 0; i < size - first; i++) {
        float *row = top + i * size + first;
        float *restrict known = job->sums + i * width;
        const size_t count = MIN(i + 1, width);
        for (size_t j = 0; j < count; j++) {
            float *mirror = top + j * size + first;
            const float rest = row[j] - known[j];
            const float value =
                i == j ? sqrtf(fmaxf(rest, row[j] * DAMPING / 2)) : rest / mirror[j];
            mirror[i] = value;
            row[j] = value;
            for (size_t k = j + 1; k < count; k++) {
                known[k] += value * mirror[k];
            }
        }
    }
}

static void factorize(const solver *job, const double *means) {
    const size_t size = job->size;
    double total = 0;
    for (size_t i = 0; i < size; i++) {
        for (size_t k = 0; k <= i && means != NULL; k++) {
            job->factor[i * size + k] += (float)(means[i] * means[k]);
        }
        total += fabsf(job->factor[i * size + i]);
    }
    for (size_t i = 0; i < size; i++) {
        float *diagonal = &job->factor[i * size + i];
        *diagonal = fabsf(*diagonal) * (1 + DAMPING) + (float)(1e-6 * total / (double)size + 1e-30);
    }
    for (size_t first = 0; first < size; first += BLOCK) {
        factor_block(job, first, MIN(size - first, BLOCK));
    }
}

/* Returns the block's share of the cost. */
static double round_block(const solver *job, const layer_view *layer, size_t first,
                          integer_bounds bounds, const rounded_layer *result) {
    const size_t size = job->size;
    const size_t width = MIN(size - first, BLOCK);
    const size_t end = first + width;
    memset(job->sums, 0, layer->filters * width * sizeof(float));
    matrix_add_product(job->kernels, part_of(job->errors + end, size, layer->filters, size - end),
                       part_of(job->factor + first * size + end, size, width, size - end),
                       job->sums);
    double cost = 0;
    for (size_t filter = 0; filter < layer->filters; filter++) {
        float *restrict terms = job->sums + filter * width;
        const float scale = result->scales[filter];
        for (size_t j = width; j-- > 0;) {
            const size_t element = first + j;
            const size_t at =
                layer_kernel_at(layer, filter, element / layer->taps) + element % layer->taps;
            const float *restrict row = job->factor + element * size + first;
            const float exact = layer->weights[at] / scale;
            const float wanted = exact + CLAMP(terms[j] / row[j], -MOVE_LIMIT, MOVE_LIMIT);
            const float rounded =
                exact == 0 ? 0 : round_within(isfinite(wanted) ? wanted : exact, bounds);
            const float error = exact - rounded;
            result->integers[at] = (int16_t)rounded;
            job->errors[filter * size + element] = error;
            for (size_t k = 0; k <= j; k++) {
                terms[k] += error * row[k];
            }
            cost += (double)(terms[j] * scale) * (terms[j] * scale);
        }
    }
    return cost;
}

bool adaptive_round(const layer_view *layer, const window_statistics *windows,
                    integer_bounds bounds, bool ignores_means, rounded_layer *result) {
    arena memory = {0};
    const size_t size = windows->covariance.rows;
    solver job = {.size = size,
                  .factor = windows->covariance.values,
                  .sums = arena_allocate(&memory, MAX(size, layer->filters) * BLOCK, sizeof(float)),
                  .errors = arena_allocate(
                      &memory, layer->filters * size * sizeof(float) + KERNEL_SLACK_BYTES, 1)};
    const bool is_ready = !memory.failed && kernel_set_select(&job.kernels, NULL) == PARE_OK;
    if (is_ready) {
        factorize(&job, ignores_means ? NULL : windows->means);
        result->noise = 0;
        for (size_t block = (size + BLOCK - 1) / BLOCK; block-- > 0;) {
            result->noise +=
                round_block(&job, layer, block * BLOCK, bounds, result) / (double)layer->filters;
        }
    }
    arena_release(&memory);
    return is_ready;
}
