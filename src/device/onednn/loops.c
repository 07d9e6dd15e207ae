/* The inner loops, written for the compiler to vectorize. The build sets LOOP_TABLE to the name of
 * the table, and LOOP_BF16 to 1 or 0. Arithmetic is in float32 either way. */
#include "device/onednn/loops.h"

#include "graph/activation_math.h"
#include "ops/half.h"

#include <string.h>

#define SPECIALIZED static inline __attribute__((always_inline))

/* Before a loop whose passes do not depend on each other. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#if LOOP_BF16

typedef uint16_t element;

static inline float widen(element value) {
    return bfloat16_widen(value);
}

static inline element narrow(float value) {
    return bfloat16_narrow(value);
}

#else

typedef float element;

static inline float widen(element value) {
    return value;
}

static inline element narrow(float value) {
    return value;
}

#endif

static void moments(const void *data, const float *centres, span part, float *sums,
                    float *squares) {
    for (int64_t start = part.begin; start < part.end; start += part.period) {
        const element *x = (const element *)data + start;
        int64_t count = MIN(part.period, part.end - start);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float deviation = widen(x[i]) - centres[i];
            sums[i] += deviation;
            squares[i] += deviation * deviation;
        }
    }
}

SPECIALIZED void blend_case(blend_operands job, blend_tables tables, span part, bool adds) {
    const element *x = job.x;
    const element *addend = job.addend;
    element *y = job.y;
    for (int64_t start = part.begin; start < part.end; start += part.period) {
        int64_t count = MIN(part.period, part.end - start);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float value = widen(x[start + i]) * tables.x_factors[i] + tables.offsets[i];
            if (adds) {
                value += widen(addend[start + i]) * tables.addend_factors[i];
            }
            /* In this form a NaN passes, and so reaches the loss. */
            value = value < job.low ? job.low : value;
            y[start + i] = narrow(value > job.high ? job.high : value);
        }
    }
}

static void blend(const blend_operands *job, blend_tables tables, span part) {
    if (job->addend != NULL) {
        blend_case(*job, tables, part, true);
    } else {
        blend_case(*job, tables, part, false);
    }
}

SPECIALIZED void gate_case(gate_operands job, span part, float *sums, float *products, bool adds,
                           bool gates) {
    const element *dy = job.dy;
    const element *addend = job.addend;
    const element *y = job.y;
    const element *x = job.x;
    element *dx = job.dx;
    for (int64_t start = part.begin; start < part.end; start += part.period) {
        int64_t count = MIN(part.period, part.end - start);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float deviation = widen(x[start + i]) - job.mean[i];
            float gradient = widen(dy[start + i]);
            if (adds) {
                gradient += widen(addend[start + i]);
            }
            if (gates) {
                float output = widen(y[start + i]);
                gradient = output <= job.low ? 0 : gradient;
                gradient = output >= job.high ? 0 : gradient;
                dx[start + i] = narrow(gradient);
            }
            sums[i] += gradient;
            products[i] += gradient * deviation;
        }
    }
}

static void gate(const gate_operands *job, span part, float *sums, float *products) {
    if (job->addend != NULL) {
        gate_case(*job, part, sums, products, true, true);
    } else if (job->dx != NULL) {
        gate_case(*job, part, sums, products, false, true);
    } else {
        gate_case(*job, part, sums, products, false, false);
    }
}

SPECIALIZED void map_case(map_operands job, activation_kind kind, int64_t begin, int64_t end) {
    const activation rule = {kind, job.activation.alpha, job.activation.beta};
    const element *x = job.x;
    const element *dy = job.dy;
    element *output = job.output;
    const byte_grid grid =
        kind == ACTIVATION_NONE ? byte_grid_of(job.range[0], job.range[1]) : (byte_grid){0};
    if (dy == NULL) {
        INDEPENDENT
        for (int64_t i = begin; i < end; i++) {
            output[i] = narrow(kind == ACTIVATION_NONE ? byte_grid_round(grid, widen(x[i]))
                                                       : activation_at(rule, widen(x[i])).value);
        }
        return;
    }
    INDEPENDENT
    for (int64_t i = begin; i < end; i++) {
        output[i] =
            narrow(kind == ACTIVATION_NONE ? byte_grid_gradient(grid, widen(x[i]), widen(dy[i]))
                                           : activation_at(rule, widen(x[i])).slope * widen(dy[i]));
    }
}

static void map(const map_operands *job, int64_t begin, int64_t end) {
#pragma GCC unroll 16
    for (int kind = ACTIVATION_NONE; kind <= ACTIVATION_LEVELS; kind++) {
        if ((int)job->activation.kind == kind) {
            map_case(*job, (activation_kind)kind, begin, end);
        }
    }
}

static void extremes(const void *data, int64_t count, float range[2]) {
    const element *x = data;
    float low = range[0];
    float high = range[1];
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int64_t i = 0; i < count; i++) {
        low = widen(x[i]) < low ? widen(x[i]) : low;
        high = widen(x[i]) > high ? widen(x[i]) : high;
    }
    range[0] = low;
    range[1] = high;
}

static void multiply(const void *x, const void *factors, int64_t row_count, int64_t length,
                     void *y) {
    for (int64_t start = 0; start < row_count * length; start += length) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++) {
            ((element *)y)[start + i] = narrow(widen(((const element *)x)[start + i]) *
                                               widen(((const element *)factors)[i]));
        }
    }
}

static inline void store_row(element *row, const float *values, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        row[i] = narrow(values[i]);
    }
}

static void max_pool(const pool_job *job, int row, float *scratch) {
    const window sliding = job->window;
    const int64_t channels = job->channels;
    const int64_t count = sliding.x.output * channels;
    float *best = scratch;
    float *best_taps = scratch + count;
    for (int64_t i = 0; i < count; i++) {
        best[i] = -INFINITY;
        best_taps[i] = 0;
    }
    for (int tap_y = 0; tap_y < sliding.y.kernel; tap_y++) {
        int64_t y = window_tap(&sliding.y, row, tap_y);
        for (int tap_x = 0; window_holds(&sliding.y, (int)y) && tap_x < sliding.x.kernel; tap_x++) {
            float tap = (float)(tap_y * sliding.x.kernel + tap_x);
            for (int column = 0; column < sliding.x.output; column++) {
                int x = window_tap(&sliding.x, column, tap_x);
                if (!window_holds(&sliding.x, x)) {
                    continue;
                }
                const element *pixel = (element *)job->input + (y * sliding.x.input + x) * channels;
                float *values = best + column * channels;
                float *taps = best_taps + column * channels;
#pragma omp simd
                for (int64_t c = 0; c < channels; c++) {
                    float value = widen(pixel[c]);
                    float leader = values[c];
                    /* Taps count up, so the greater number is the later winner. Written as a
                     * choice, this would become a masked store, which is slow on AMD. */
                    float winner = value > leader ? tap : 0;
                    taps[c] = winner > taps[c] ? winner : taps[c];
                    values[c] = value > leader ? value : leader;
                }
            }
        }
    }
    store_row((element *)job->output + row * count, best, count);
    uint8_t *taps = job->taps + row * count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        taps[i] = (uint8_t)(int32_t)best_taps[i];
    }
}

static inline float average_weight(const pool_job *job, int row, int column) {
    return job->is_sum
               ? 1
               : 1.0F / (float)window_divisor(&job->window, row, column, job->counts_padding);
}

static void average_pool(const pool_job *job, int row, float *scratch) {
    const window sliding = job->window;
    const int64_t channels = job->channels;
    const int64_t count = sliding.x.output * channels;
    memset(scratch, 0, (size_t)count * sizeof *scratch);
    for (int column = 0; column < sliding.x.output; column++) {
        float weight = average_weight(job, row, column);
        float *sums = scratch + column * channels;
        for (int tap = 0; tap < sliding.y.kernel * sliding.x.kernel; tap++) {
            int64_t y = window_tap(&sliding.y, row, tap / sliding.x.kernel);
            int x = window_tap(&sliding.x, column, tap % sliding.x.kernel);
            if (!window_holds(&sliding.y, (int)y) || !window_holds(&sliding.x, x)) {
                continue;
            }
            const element *pixel = (element *)job->input + (y * sliding.x.input + x) * channels;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) {
                sums[c] += widen(pixel[c]) * weight;
            }
        }
    }
    store_row((element *)job->output + row * count, scratch, count);
}

/* Adds one row of the output's gradient to the sums of the input row that tap_y reads. */
SPECIALIZED void spread_row(const pool_job *job, int row, int tap_y, float *scratch, bool is_max) {
    const window_axis across = job->window.x;
    const int64_t channels = job->channels;
    for (int column = 0; column < across.output; column++) {
        int64_t start = ((int64_t)row * across.output + column) * channels;
        const element *dy = (element *)job->output + start;
        const uint8_t *taps = is_max ? job->taps + start : NULL;
        float weight = is_max ? 1 : average_weight(job, row, column);
        for (int tap_x = 0; tap_x < across.kernel; tap_x++) {
            int x = window_tap(&across, column, tap_x);
            if (!window_holds(&across, x)) {
                continue;
            }
            int32_t tap = tap_y * across.kernel + tap_x;
            float *sums = scratch + x * channels;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) {
                sums[c] += widen(dy[c]) * (is_max ? (float)(taps[c] == tap) : weight);
            }
        }
    }
}

SPECIALIZED void pool_gradient(const pool_job *job, int row, float *scratch, bool is_max) {
    const int64_t count = job->window.x.input * job->channels;
    memset(scratch, 0, (size_t)count * sizeof *scratch);
    for (int tap_y = 0; tap_y < job->window.y.kernel; tap_y++) {
        int output_row = window_position_reading(&job->window.y, row, tap_y);
        if (output_row >= 0) {
            spread_row(job, output_row, tap_y, scratch, is_max);
        }
    }
    store_row((element *)job->input + row * count, scratch, count);
}

static void max_pool_gradient(const pool_job *job, int row, float *scratch) {
    pool_gradient(job, row, scratch, true);
}

static void average_pool_gradient(const pool_job *job, int row, float *scratch) {
    pool_gradient(job, row, scratch, false);
}

SPECIALIZED void interleave_case(const float *planes, int64_t plane, int64_t channels,
                                 element *interleaved) {
    for (int64_t i = 0; i < plane; i++) {
        for (int64_t c = 0; c < channels; c++) {
            interleaved[i * channels + c] = narrow(planes[c * plane + i]);
        }
    }
}

/* Every step's images come through here, and only a constant channel count vectorizes. */
static void interleave(const float *planes, int64_t plane, int64_t channels, void *interleaved) {
    if (channels == 1) {
        interleave_case(planes, plane, 1, interleaved);
    } else if (channels == 3) {
        interleave_case(planes, plane, 3, interleaved);
    } else {
        interleave_case(planes, plane, channels, interleaved);
    }
}

static void separate(const void *interleaved, int64_t plane, int64_t channels, float *planes) {
    for (int64_t i = 0; i < plane; i++) {
        for (int64_t c = 0; c < channels; c++) {
            planes[c * plane + i] = widen(((const element *)interleaved)[i * channels + c]);
        }
    }
}

SPECIALIZED void update_case(update_job job, bool is_adamw, bool has_mask, int64_t begin,
                             int64_t end) {
    const update_rates rates = update_rates_for(job.rates, job.is_regularized, job.rate_factor);
#pragma omp simd
    for (int64_t i = begin; i < end; i++) {
        const float pruned = has_mask ? job.pruned[i] : 0;
        const float given = job.gradient[i];
        const float gradient = pruned != 0 ? 0 : given;
        if (is_adamw) {
            update_adamw(&rates, gradient, &job.weights[i], &job.momentum[i], &job.squares[i]);
        } else {
            update_sgd(&rates, gradient, &job.weights[i], &job.momentum[i]);
        }
        const float weight = job.weights[i];
        job.weights[i] = pruned != 0 ? 0 : weight;
    }
}

static void sgd(const update_job *job, int64_t begin, int64_t end) {
    if (job->pruned != NULL) {
        update_case(*job, false, true, begin, end);
    } else {
        update_case(*job, false, false, begin, end);
    }
}

static void adamw(const update_job *job, int64_t begin, int64_t end) {
    if (job->pruned != NULL) {
        update_case(*job, true, true, begin, end);
    } else {
        update_case(*job, true, false, begin, end);
    }
}

const loop_table LOOP_TABLE = {
    .moments = moments,
    .blend = blend,
    .gate = gate,
    .map = map,
    .extremes = extremes,
    .multiply = multiply,
    .max_pool = max_pool,
    .max_pool_gradient = max_pool_gradient,
    .average_pool = average_pool,
    .average_pool_gradient = average_pool_gradient,
    .interleave = interleave,
    .separate = separate,
    .sgd = sgd,
    .adamw = adamw,
};
