/* The inner loops of our own kernels. Each runs on one thread, over part of a tensor. loops.c is
 * compiled once for each instruction set and element type; `void` pointers are to that type. */
#ifndef PARE_DEVICE_ONEDNN_LOOPS_H
#define PARE_DEVICE_ONEDNN_LOOPS_H

#include "device/calls.h"
#include "device/kernel_math.h"
#include "graph/rounding_math.h"

/* Elements begin .. end - 1 of a channels-last tensor. Tables over the channels are repeated to
 * `period` entries, so that whole vectors serve any channel count; `begin` is a multiple of it. */
typedef struct span {
    int64_t begin;
    int64_t end;
    int64_t period;
} span;

/* The constants of a blend, as tables over the channels. */
typedef struct blend_tables {
    const float *x_factors, *addend_factors, *offsets;
} blend_tables;

/* For one image. Forward reads `input` and writes `output`; a gradient goes the other way. */
typedef struct pool_job {
    window window;
    int64_t channels;
    bool counts_padding;
    bool is_sum;
    void *input;
    void *output;
    uint8_t *taps;
} pool_job;

/* Writes one row. `scratch` has room for two floats for each of its elements. */
typedef void pool_loop(const pool_job *job, int row, float *scratch);
typedef void update_loop(const update_job *job, int64_t begin, int64_t end);

typedef struct loop_table {
    /* sums += x - centres; squares += (x - centres)^2 */
    void (*moments)(const void *x, const float *centres, span part, float *sums, float *squares);
    void (*blend)(const blend_operands *job, blend_tables tables, span part);

    /* sums += dx; products += dx * (x - mean), where the mean is a table, and y and x are there. */
    void (*gate)(const gate_operands *job, span part, float *sums, float *products);

    void (*map)(const map_operands *job, int64_t begin, int64_t end);

    /* Widens the range to hold the elements. */
    void (*extremes)(const void *x, int64_t count, float range[2]);

    /* Multiplies each of row_count rows by the same row of factors. */
    void (*multiply)(const void *x, const void *factors, int64_t row_count, int64_t length,
                     void *y);

    pool_loop *max_pool;
    pool_loop *max_pool_gradient;
    pool_loop *average_pool;
    pool_loop *average_pool_gradient;

    /* One image of `plane` pixels, between planes of floats and interleaved channels. */
    void (*interleave)(const float *planes, int64_t plane, int64_t channels, void *interleaved);
    void (*separate)(const void *interleaved, int64_t plane, int64_t channels, float *planes);

    update_loop *sgd;
    update_loop *adamw;
} loop_table;

extern const loop_table loops_f32_baseline, loops_f32_avx2, loops_f32_avx512;
extern const loop_table loops_bf16_baseline, loops_bf16_avx2, loops_bf16_avx512;

#endif
