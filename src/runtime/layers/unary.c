/* Mathematical functions of one float tensor, in the layout at hand. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

#include <math.h>

typedef struct unary_job {
    const kernel_set *kernels;
    unary_kind kind;
    float setting;
    const buffer *input;
    const buffer *output;
    size_t count;
    size_t task_count;
} unary_job;

static void unary_task(void *state, size_t task, int worker) {
    (void)worker;
    const unary_job *job = state;
    const span part = span_of(job->count, job->task_count, task);
    job->kernels->map_unary(job->kind, job->setting, (float *)job->input->data + part.first,
                            part.end - part.first, (float *)job->output->data + part.first);
}

/* Pow needs one known exponent. */
static bool read_power(const graph_node *node, unary_job *job) {
    const tensor *exponent = op_input(node, 1);
    if (exponent->data == NULL || shape_count(&exponent->shape) != 1 ||
        exponent->shape.rank > op_input(node, 0)->shape.rank) {
        return false;
    }
    job->setting = (float)tensor_get(exponent, 0);
    job->kind = job->setting == rintf(job->setting) ? UNARY_WHOLE_POWER : UNARY_POWER;
    return fabsf(job->setting) <= WHOLE_POWER_LIMIT;
}

/* Sets the kind and the setting. False for a node that the kernel does not know. */
static bool read_function(const graph_node *node, unary_job *job) {
    static const op_def *const operators[UNARY_KIND_COUNT] = {
        [UNARY_ABS] = &op_abs,     [UNARY_CEIL] = &op_ceil,
        [UNARY_COS] = &op_cos,     [UNARY_ELU] = &op_elu,
        [UNARY_ERF] = &op_erf,     [UNARY_EXP] = &op_exp,
        [UNARY_FLOOR] = &op_floor, [UNARY_LOG] = &op_log,
        [UNARY_NEG] = &op_neg,     [UNARY_RECIPROCAL] = &op_reciprocal,
        [UNARY_ROUND] = &op_round, [UNARY_SIGN] = &op_sign,
        [UNARY_SIN] = &op_sin,     [UNARY_SOFTPLUS] = &op_softplus,
        [UNARY_SQRT] = &op_sqrt};
    if (node->op == &op_pow) {
        return read_power(node, job);
    }
    job->setting = node_float(node, "alpha", 1);
    job->kind = 0;
    while (job->kind < UNARY_KIND_COUNT && operators[job->kind] != node->op) {
        job->kind++;
    }
    return job->kind < UNARY_KIND_COUNT;
}

static bool unary_match(graph_match *found) {
    found->inputs[0].value = found->last->inputs[0];
    return op_output(found->last)->type == PARE_FLOAT32 &&
           read_function(found->last, &(unary_job){0});
}

static void unary_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    unary_job job = {.kernels = work->kernels,
                     .input = self->inputs[0].memory,
                     .output = self->outputs[0].memory,
                     .count = (size_t)shape_count(&op_output(node)->shape)};
    read_function(node, &job);
    job.task_count = plan_task_count(work, job.count, job.count);
    const operation_info info = {.name = node->name, .method = "unary"};
    plan_add_tasks(work, info, unary_task, job.task_count, &job, sizeof job);
}

const layer_type unary_layer = {"unary", unary_match, assign_layout_at_hand, unary_emit};
