/* Products of two computed matrices, as in attention. They run in float, and each task packs its
 * own panel of the second, without a paired tail. */
#include "kernels/panels.h"
#include "ops/matrix.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

#include <math.h>
#include <string.h>

typedef struct matmul_job {
    const plan *work;
    matrix_product sizes;
    const buffer *factors[2];
    const buffer *output;
    panel_set panels;
    size_t *row_offsets;
    epilogue rule;
} matmul_job;

static void matmul_task(void *state, size_t task, int worker) {
    static const size_t no_offset = 0;
    const matmul_job *job = state;
    const matrix_product *sizes = &job->sizes;
    int64_t place = (int64_t)(task / job->panels.count);
    panel columns = panel_of(&job->panels, task % job->panels.count);
    const float *b =
        (float *)job->factors[1]->data + matrix_start(sizes, 1, place) + columns.first_filter;
    float *packed = (float *)plan_scratch(job->work, worker);
    for (int64_t k = 0; k < sizes->depth; k++) {
        float *row = packed + k * columns.columns;
        memcpy(row, b + k * sizes->columns, columns.filter_count * sizeof *b);
        memset(row + columns.filter_count, 0, (columns.columns - columns.filter_count) * sizeof *b);
    }
    float *output =
        (float *)job->output->data + place * sizes->rows * sizes->columns + columns.first_filter;
    job->work->kernels->products[PRODUCT_FLOAT].multiply(&(product){
        .input = (char *)job->factors[0]->data + matrix_start(sizes, 0, place) * sizeof(float),
        .row_offsets = job->row_offsets,
        .row_count = (size_t)sizes->rows,
        .segment_offsets = &no_offset,
        .segment_count = 1,
        .word_count = (size_t)sizes->depth,
        .weights = packed,
        .vector_count = columns.vector_count,
        .to = {.rule = &job->rule,
               .channel_count = columns.filter_count,
               .pixel_bytes = (size_t)sizes->columns * sizeof(float),
               .output = (char *)output},
        .upcoming = (char *)packed});
}

static bool matmul_match(graph_match *found) {
    return found->last->op == &op_matmul && op_output(found->last)->type == PARE_FLOAT32;
}

static void matmul_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    matmul_job job = {.work = work,
                      .factors = {self->inputs[0].memory, self->inputs[1].memory},
                      .output = self->outputs[0].memory,
                      .rule.output = {-INFINITY, INFINITY, 0}};
    matrix_product_read(node, &job.sizes, NULL);
    job.panels = panel_set_of(&work->kernels->products[PRODUCT_FLOAT], (size_t)job.sizes.columns, 1,
                              (size_t)job.sizes.depth);
    size_t row_bytes = job.panels.widest * sizeof(float);
    job.rule.biases = arena_allocate(&work->memory, row_bytes, 1);
    job.row_offsets = arena_allocate(&work->memory, (size_t)job.sizes.rows, sizeof(size_t));
    for (int64_t row = 0; row < job.sizes.rows && job.row_offsets != NULL; row++) {
        job.row_offsets[row] = (size_t)(row * job.sizes.depth) * sizeof(float);
    }
    plan_reserve_scratch(work, (size_t)job.sizes.depth * row_bytes);
    const operation_info info = {
        .name = node->name, .method = "matmul", .macs = node->op->count_macs(node)};
    plan_add_tasks(work, info, matmul_task,
                   (size_t)shape_count(&job.sizes.stack) * job.panels.count, &job, sizeof job);
}

const layer_type matmul_layer = {"matmul", matmul_match, NULL, matmul_emit};
