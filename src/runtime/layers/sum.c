/* Sums and clamps that no convolution could take in. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

typedef struct sum_job {
    const kernel_set *kernels;
    const buffer *terms[2]; /* The second is NULL for a clamp alone. */
    const buffer *output;
    size_t count;
    int32_t a_zero_point;
    quantized_sum sum;
    rounding rule;
} sum_job;

static void float_task(void *state, size_t task, int worker) {
    (void)worker;
    const sum_job *job = state;
    size_t start = task * ELEMENTS_PER_TASK;
    job->kernels->add_floats((float *)job->terms[0]->data + start,
                             job->terms[1] == NULL ? NULL : (float *)job->terms[1]->data + start,
                             MIN(job->count - start, ELEMENTS_PER_TASK), job->rule.low,
                             job->rule.high, (float *)job->output->data + start);
}

static void byte_task(void *state, size_t task, int worker) {
    (void)worker;
    const sum_job *job = state;
    size_t start = task * ELEMENTS_PER_TASK;
    job->kernels->add_bytes((uint8_t *)job->terms[0]->data + start, job->a_zero_point,
                            (uint8_t *)job->terms[1]->data + start,
                            MIN(job->count - start, ELEMENTS_PER_TASK), &job->sum, &job->rule,
                            (uint8_t *)job->output->data + start);
}

static bool sum_match(layer_match *found) {
    chain *fused = &found->chain;
    if (!is_plain_sum(fused->core)) {
        found->inputs[0].value = node_input(found->last, 0);
        return clamp_bounds(found->last, &fused->low, &fused->high);
    }
    bool is_quantized = fused->output.is_quantized;
    for (size_t i = 0; i < 2; i++) {
        const graph_value *term = fused->core->inputs[i];
        found->inputs[i] = is_quantized ? operand_behind(term) : (operand){.value = term};
        if (found->inputs[i].is_quantized != is_quantized) {
            return false;
        }
    }
    return true;
}

static void sum_plan(plan *work, const layer_match *found) {
    const operand *output = &found->chain.output;
    sum_job job = {.kernels = work->kernels,
                   .count = (size_t)shape_count(&output->value->tensor.shape),
                   .a_zero_point = found->inputs[0].zero_point,
                   .rule = chain_rounding(&found->chain)};
    for (size_t i = 0; i < 2 && found->inputs[i].value != NULL; i++) {
        job.terms[i] = plan_read(work, found->inputs[i].value, LAYOUT_CHANNELS_LAST);
    }
    job.output = plan_write(work, output->value, LAYOUT_CHANNELS_LAST);
    if (output->is_quantized) {
        job.sum = quantized_sum_of(&found->inputs[0], &found->inputs[1], output);
    }
    bool is_sum = found->inputs[1].value != NULL;
    plan_add(work,
             (operation){.info = {.name = (is_sum ? found->chain.core : found->last)->name,
                                  .method = is_sum ? "add" : "clamp",
                                  .is_integer = output->is_quantized},
                         .task = output->is_quantized ? byte_task : float_task,
                         .task_count = (size_t)divide_up((int64_t)job.count, ELEMENTS_PER_TASK),
                         .state = arena_copy(&work->memory, &job, 1, sizeof job)});
}

const layer_type sum_layer = {sum_match, sum_plan};
