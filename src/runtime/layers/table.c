/* Any function from bytes to bytes, as a table: quantized activations, and changes of scale. */
#include "fuse/curve.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

typedef struct table_job {
    const kernel_set *kernels;
    const uint8_t *table;
    const buffer *input;
    const buffer *output;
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
    span part = span_of(job->count, job->task_count, task);
    size_t count = part.end - part.first;
    job->kernels->look_up(job->table, (uint8_t *)job->input->data + part.first,
                          (block_size){1, count, count}, (uint8_t *)job->output->data + part.first);
}

static bool table_match(layer_match *found) {
    found->inputs[0].value = found->chain.output.value;
    return found->chain.has_curve;
}

static void table_plan(plan *work, const layer_match *found) {
    const graph_value *input = found->inputs[0].value;
    layout chosen = plan_layout_of(work, input);
    table_job job = {.kernels = work->kernels,
                     .table = plan_table(work, found->last),
                     .count = tensor_bytes(&input->tensor)};
    job.task_count = plan_task_count(work, job.count / 4, job.count);
    job.input = plan_read(work, input, chosen);
    job.output = plan_write(work, found->last->outputs[0], chosen);
    plan_add(work,
             (operation){.info = {.name = found->last->name, .method = "table", .is_integer = true},
                         .task = table_task,
                         .task_count = job.task_count},
             &job, sizeof job);
}

const layer_type table_layer = {"table", table_match, table_plan};
