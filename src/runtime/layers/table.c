/* Any function from bytes to bytes, as a table: quantized activations, and changes of scale. */
#include "fuse/curve.h"
#include "fuse/patterns.h"
#include "runtime/layers/layers.h"

typedef struct table_job {
    const kernel_set *kernels;
    const uint8_t *table;
    const buffer *input;
    const buffer *output;
    bool has_slice;
    size_t count;
    size_t task_count;
} table_job;

const uint8_t *plan_table(plan *work, const graph_node *last) {
    uint8_t *table = arena_allocate(&work->memory, CURVE_POINTS, 1);
    curve bytes;
    if (table != NULL && curve_of_bytes(last, &bytes)) {
        curve_tabulate(&bytes, table);
    }
    return table;
}

static void table_task(void *state, size_t task, int worker) {
    (void)worker;
    const table_job *job = state;
    const uint8_t *input = job->input->data;
    uint8_t *output = job->output->data;
    if (!job->has_slice) {
        const span part = span_of(job->count, job->task_count, task);
        const size_t count = part.end - part.first;
        job->kernels->look_up(job->table, input + part.first, (block_size){1, count, count},
                              output + part.first);
        return;
    }
    const size_t width = job->input->width_bytes;
    const span pixels = span_of(job->count / width, job->task_count, task);
    job->kernels->look_up_apart(
        job->table, input + pixels.first * job->input->pixel_bytes,
        (block_size){pixels.end - pixels.first, width, job->input->pixel_bytes},
        output + pixels.first * job->output->pixel_bytes, job->output->pixel_bytes);
}

static void table_assign(schedule *order, planned_layer *self) {
    assign_layout_at_hand(order, self);
    self->inputs[0].takes_slice = self->outputs[0].takes_slice = true;
}

static void table_emit(plan *work, const planned_layer *self) {
    const graph_node *last = self->match->last;
    table_job job = {.kernels = work->kernels,
                     .table = plan_table(work, last),
                     .input = self->inputs[0].memory,
                     .output = self->outputs[0].memory,
                     .count = tensor_bytes(&self->inputs[0].value->tensor)};
    job.has_slice = buffer_is_slice(job.input) || buffer_is_slice(job.output);
    job.task_count = plan_task_count(work, job.count / 4, job.count);
    const operation_info info = {.name = last->name, .method = "table", .is_integer = true};
    plan_add_tasks(work, info, table_task, job.task_count, &job, sizeof job);
}

const layer_type table_layer = {"table", match_table, table_assign, table_emit};
