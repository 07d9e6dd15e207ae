/* Softmax and layer normalization. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

/* Softmax works on this many elements at a time, or on one vector of its rows if that is more. */
#define BLOCK_ELEMENTS 4096
#define SOFTMAX_LENGTH_LIMIT 65536

/* The tensor as it lies in memory is [outer][length][inner]. */
typedef struct axis_job {
    const plan *work;
    const buffer *input;
    const buffer *output;
    size_t outer;
    size_t length;
    size_t inner;
    size_t task_count;
    const buffer *scales;
    const buffer *biases;
    float epsilon;
} axis_job;

static size_t block_rows(const axis_job *job) {
    return (size_t)round_up((int64_t)(BLOCK_ELEMENTS / job->length) + 1, job->work->kernels->lanes);
}

/* The kernel works down columns, so rows are turned first. */
static void softmax_rows_task(void *state, size_t task, int worker) {
    const axis_job *job = state;
    const kernel_set *kernels = job->work->kernels;
    float *turned = (float *)plan_scratch(job->work, worker);
    size_t limit = block_rows(job);
    span rows = span_of(job->outer, job->task_count, task);
    for (size_t row = rows.first; row < rows.end; row += limit) {
        block_size size = {job->length, MIN(rows.end - row, limit), limit};
        kernels->floats.transpose((float *)job->input->data + row * job->length,
                                  (block_size){size.columns, job->length, job->length}, turned,
                                  limit);
        kernels->softmax(turned,
                         (block_size){job->length,
                                      (size_t)round_up((int64_t)size.columns, kernels->lanes),
                                      limit},
                         turned);
        kernels->floats.transpose(turned, size, (float *)job->output->data + row * job->length,
                                  job->length);
    }
}

static void softmax_columns_task(void *state, size_t task, int worker) {
    (void)worker;
    const axis_job *job = state;
    span part = span_of(job->outer * job->inner, job->task_count, task);
    for (size_t next = part.first; next < part.end;) {
        size_t first = next / job->inner * job->length * job->inner + next % job->inner;
        size_t count = MIN(part.end - next, job->inner - next % job->inner);
        job->work->kernels->softmax((float *)job->input->data + first,
                                    (block_size){job->length, count, job->inner},
                                    (float *)job->output->data + first);
        next += count;
    }
}

static int64_t length_along_axis(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    return dims->dims[op_axis(node, -1, dims->rank)];
}

static bool softmax_match(graph_match *found) {
    return found->last->op == &op_softmax && length_along_axis(found->last) <= SOFTMAX_LENGTH_LIMIT;
}

static void softmax_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const shape *dims = &op_output(node)->shape;
    int64_t step =
        layout_strides(dims, self->inputs[0].layout).steps[op_axis(node, -1, dims->rank)];
    axis_job job = {.work = work,
                    .input = self->inputs[0].memory,
                    .output = self->outputs[0].memory,
                    .length = (size_t)length_along_axis(node),
                    .inner = (size_t)MAX(step, 1)};
    job.outer = (size_t)shape_count(dims) / (job.length * job.inner);
    job.task_count = plan_task_count(work, 4 * (size_t)shape_count(dims), job.outer * job.inner);
    plan_reserve_scratch(work, block_rows(&job) * job.length * sizeof(float));
    const operation_info info = {.name = node->name, .method = "softmax"};
    plan_add_tasks(work, info, job.inner == 1 ? softmax_rows_task : softmax_columns_task,
                   job.task_count, &job, sizeof job);
}

const layer_type softmax_layer = {"softmax", softmax_match, assign_layout_at_hand, softmax_emit};

static void normalization_task(void *state, size_t task, int worker) {
    (void)worker;
    const axis_job *job = state;
    span rows = span_of(job->outer, job->task_count, task);
    job->work->kernels->normalize((float *)job->input->data + rows.first * job->length,
                                  (block_size){rows.end - rows.first, job->length, job->length},
                                  job->epsilon, job->scales->data, job->biases->data,
                                  (float *)job->output->data + rows.first * job->length);
}

static bool normalization_match(graph_match *found) {
    const graph_node *node = found->last;
    const shape *dims = &op_output(node)->shape;
    bool fits = node->op == &op_layer_normalization && node->output_count == 1 &&
                op_axis(node, -1, dims->rank) == dims->rank - 1;
    for (size_t i = 1; fits && i < node->input_count; i++) {
        fits = node->inputs[i] == NULL ||
               shape_equal(&node->inputs[i]->tensor.shape, &SHAPE(length_along_axis(node)));
    }
    return fits;
}

static void normalization_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    size_t count = (size_t)shape_count(&op_output(node)->shape);
    axis_job job = {.work = work,
                    .input = self->inputs[0].memory,
                    .scales = self->inputs[1].memory,
                    .biases = self->inputs[2].memory,
                    .output = self->outputs[0].memory,
                    .length = (size_t)length_along_axis(node),
                    .epsilon = node_float(node, "epsilon", 1e-5F)};
    job.outer = count / job.length;
    job.task_count = plan_task_count(work, count, job.outer);
    if (job.biases == NULL) {
        job.biases = plan_constant(work, job.length * sizeof(float));
    }
    const operation_info info = {.name = node->name, .method = "layer_norm"};
    plan_add_tasks(work, info, normalization_task, job.task_count, &job, sizeof job);
}

const layer_type normalization_layer = {"normalization", normalization_match, NULL,
                                        normalization_emit};
