/* DynamicQuantizeLinear: one operation finds each part's extremes, and the next one rounds. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

#include <math.h>

/* The tensor is scanned as rows of this length. */
#define ROW_LENGTH 32

typedef struct extremes {
    float low;
    float high;
} extremes;

typedef struct dynamic_job {
    const kernel_set *kernels;
    const buffer *input;
    const buffer *outputs[3]; /* The bytes, their scale and their zero point. */
    extremes *parts;
    size_t count;
    size_t task_count;
} dynamic_job;

static extremes widened(extremes range, float low, float high) {
    return (extremes){MIN(low, range.low), MAX(high, range.high)};
}

static void statistics_task(void *state, size_t task, int worker) {
    (void)worker;
    const dynamic_job *job = state;
    const span part = span_of(job->count, job->task_count, task);
    const float *values = job->input->data;
    const size_t rows = (part.end - part.first) / ROW_LENGTH;
    float table[STATISTIC_COUNT + 1][ROW_LENGTH] = {{0}};
    job->kernels->statistics(values + part.first, (block_size){rows, ROW_LENGTH, ROW_LENGTH},
                             table[0]);
    extremes range = {0, 0};
    for (size_t i = 0; i < ROW_LENGTH; i++) {
        range = widened(range, table[STATISTIC_LOWS][i], table[STATISTIC_HIGHS][i]);
    }
    for (size_t i = part.first + rows * ROW_LENGTH; i < part.end; i++) {
        range = widened(range, values[i], values[i]);
    }
    job->parts[task] = range;
}

static void round_task(void *state, size_t task, int worker) {
    (void)worker;
    const dynamic_job *job = state;
    const span part = span_of(job->count, job->task_count, task);
    extremes range = {0, 0};
    for (size_t i = 0; i < job->task_count; i++) {
        range = widened(range, job->parts[i].low, job->parts[i].high);
    }
    const float scale = range.high > range.low ? (range.high - range.low) / UINT8_MAX : 1;
    const float zero_point = fminf(fmaxf(rintf(-range.low / scale), 0), UINT8_MAX);
    const rounding rule = {-zero_point, UINT8_MAX - zero_point, (int32_t)zero_point};
    job->kernels->quantize((const float *)job->input->data + part.first, part.end - part.first,
                           scale, &rule, (uint8_t *)job->outputs[0]->data + part.first);
    if (task == 0) {
        *(float *)job->outputs[1]->data = scale;
        *(uint8_t *)job->outputs[2]->data = (uint8_t)zero_point;
    }
}

static bool dynamic_match(graph_match *found) {
    return found->last->op == &op_dynamic_quantize_linear;
}

static void dynamic_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    dynamic_job job = {.kernels = work->kernels,
                       .input = self->inputs[0].memory,
                       .count = (size_t)shape_count(&op_output(node)->shape)};
    job.task_count = plan_task_count(work, job.count, job.count);
    job.parts = arena_allocate(&work->memory, job.task_count, sizeof *job.parts);
    for (size_t i = 0; i < ARRAY_COUNT(job.outputs); i++) {
        job.outputs[i] = self->outputs[i].memory;
    }
    operation_info info = {.name = node->name, .method = "extremes"};
    plan_add_tasks(work, info, statistics_task, job.task_count, &job, sizeof job);
    info.method = "quantize";
    plan_add_tasks(work, info, round_task, job.task_count, &job, sizeof job);
}

const layer_type dynamic_layer = {"dynamic", dynamic_match, assign_layout_at_hand, dynamic_emit};
