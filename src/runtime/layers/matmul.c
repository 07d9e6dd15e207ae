/* Products of two computed matrices that are no attention. A task packs a block of the first one's
 * rows, and then each panel of the second as it comes to it. */
#include "fuse/attention.h"
#include "ops/op.h"
#include "runtime/layers/matrices.h"

/* A block of packed rows stays in the second-level cache while the panels go by. */
#define ROW_BLOCK_BYTES 131072
#define ROW_BLOCK_LEAST 48
#define ROW_BLOCK_LIMIT 256

typedef struct matmul_job {
    const plan *work;
    matrix_port factors[2];
    matrix_port output;
    matrix_port terms[MATRIX_TERM_LIMIT];
    multiplication how;
    step_list output_steps;

    size_t matrix_count;
    size_t block_count; /* Of one matrix's rows. */
    panel_set panels;
    size_t task_count;
    matrix_scratch scratch;
    size_t rows_at, row_zeros_at, panel_at, sums_at;
} matmul_job;

static void matmul_task(void *state, size_t index, int worker) {
    const matmul_job *job = state;
    char *scratch = plan_scratch(job->work, worker);
    const matrix_task task = {job->work->kernels, scratch, &job->scratch, job->terms};
    const size_t panel_count = job->panels.count;
    const span depth = {0, job->factors[0].columns};
    const span share =
        span_of(job->matrix_count * job->block_count * panel_count, job->task_count, index);
    const int32_t *row_zeros = NULL;
    for (size_t next = share.first; next < share.end; next++) {
        const size_t place = next / panel_count / job->block_count;
        const span rows =
            span_of(job->output.rows, job->block_count, next / panel_count % job->block_count);
        if (next == share.first || next % panel_count == 0) {
            matrix_pack_rows(&task, &job->how, &job->factors[0], &(matrix_part){place, rows, depth},
                             scratch + job->rows_at);
            row_zeros = matrix_row_zeros(&job->how, scratch + job->rows_at, rows.end - rows.first,
                                         (int32_t *)(scratch + job->row_zeros_at));
        }
        const panel own = panel_of(&job->panels, next % panel_count);
        const span columns = {own.first_filter, own.first_filter + own.filter_count};
        matrix_pack_panel(&task, job->how.kind, &job->factors[1],
                          &(matrix_part){place, depth, columns}, own.columns,
                          scratch + job->panel_at);
        matrix_block sums = {
            .part = {place, rows, columns}, .width = own.columns, .data = scratch + job->sums_at};
        matrix_multiply(&job->how, scratch + job->rows_at, row_zeros, scratch + job->panel_at,
                        &sums);
        matrix_write(&task, &job->output_steps, &sums, &job->output);
    }
}

static bool matmul_match(graph_match *found) {
    product_parts parts;
    return product_ending_at(found->last, &parts) &&
           match_matrices(found, parts.factors, 2, &parts.terms);
}

static void matmul_assign(schedule *order, planned_layer *self) {
    product_parts *parts = self->details = arena_allocate(&order->memory, 1, sizeof *parts);
    if (parts != NULL && product_ending_at(self->match->last, parts)) {
        assign_matrix_layouts(order, self, parts->factors, 2, &parts->terms, &parts->output);
    }
}

static void lay_out_product(plan *work, matmul_job *job, bool is_whole) {
    const size_t depth = job->factors[0].columns;
    const size_t row_limit =
        MIN(CLAMP(ROW_BLOCK_BYTES / (depth * sizeof(float)), ROW_BLOCK_LEAST, ROW_BLOCK_LIMIT),
            job->output.rows);
    job->how = multiplication_of(work, matrix_product_kind(work, is_whole, depth), row_limit, depth,
                                 matrix_port_zero_point(&job->factors[0]),
                                 matrix_port_zero_point(&job->factors[1]));
    job->block_count = (size_t)divide_up((int64_t)job->output.rows, (int64_t)row_limit);
    job->panels = matrix_panels_of(&job->how, &job->how, job->output.columns, SIZE_MAX);
    job->task_count =
        matrix_task_count(work, job->matrix_count * job->block_count, job->panels.count,
                          row_limit * (job->output.columns + depth));

    const size_t columns = job->panels.widest;
    job->scratch = matrix_scratch_of(work, row_limit, columns,
                                     matrix_packed_words(work, MAX(row_limit, columns), depth));
    size_t *total = &job->scratch.bytes;
    job->rows_at = scratch_piece(total, (row_limit + 1) * job->how.row_bytes);
    job->row_zeros_at = scratch_piece(total, (row_limit + 1) * work->kernels->lanes * WORD_BYTES);
    job->panel_at = scratch_piece(total, depth * columns * WORD_BYTES);
    job->sums_at = scratch_piece(total, (row_limit + 1) * columns * WORD_BYTES);
    plan_reserve_scratch(work, *total);
}

static void matmul_emit(plan *work, const planned_layer *self) {
    const product_parts *parts = self->details;
    const matrix_stack *factors = parts->factors;

    /* Few columns would leave lanes idle. (a b)^T = b^T a^T has the rows in their place. */
    const bool turns =
        parts->output.columns < work->kernels->lanes && parts->output.rows > parts->output.columns;
    matmul_job job = {.work = work,
                      .factors = {matrix_port_of(&factors[turns], &self->inputs[turns], turns),
                                  matrix_port_of(&factors[!turns], &self->inputs[!turns], turns)},
                      .output = matrix_port_of(&parts->output, &self->outputs[0], turns),
                      .output_steps = parts->output_steps,
                      .matrix_count = (size_t)parts->output.count};
    for (size_t i = 0; i < parts->terms.count; i++) {
        job.terms[i] = matrix_term_of(work, &parts->terms.terms[i], &self->inputs[2 + i], turns);
    }
    step_list_scale(&job.output_steps, factors[0].scale * factors[1].scale);
    lay_out_product(work, &job,
                    matrix_stack_is_whole(&factors[0]) && matrix_stack_is_whole(&factors[1]));
    const operation_info info = {.name = parts->product->name,
                                 .method = "matmul",
                                 .is_integer = product_is_integer(job.how.kind),
                                 .product = job.how.kind,
                                 .macs = parts->product->op->count_macs(parts->product)};
    plan_add_tasks(work, info, matmul_task, job.task_count, &job, sizeof job);
}

const layer_type matmul_layer = {"matmul", matmul_match, matmul_assign, matmul_emit};
