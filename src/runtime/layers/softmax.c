/* Softmax and LogSoftmax along any axis. Blocks are laid out with that axis as their rows, so that
 * each lane of the vectors has a softmax of its own. */
#include "fuse/attention.h"
#include "ops/op.h"
#include "runtime/layers/matrices.h"

#include <math.h>

/* A block has about this many elements, or one vector of columns if that is more. */
#define SOFTMAX_BLOCK_ELEMENTS 4096
#define SOFTMAX_LENGTH_LIMIT 65536

typedef struct softmax_job {
    const plan *work;
    matrix_port input;
    matrix_port output;
    matrix_port terms[MATRIX_TERM_LIMIT];
    element_step input_step;
    step_list output_steps;
    bool takes_log;

    size_t matrix_count;
    size_t block_columns;
    size_t block_count; /* Of one matrix. */
    size_t task_count;
    matrix_scratch scratch;
    size_t block_at, largest_at, inverse_sums_at;
} softmax_job;

/* x - largest - log(sum), in that order, which keeps the digits of large inputs. */
static void subtract_log_sums(const matrix_task *task, const matrix_block *block, float *largest,
                              float *inverse_sums) {
    for (size_t column = 0; column < block->width; column++) {
        largest[column] = -largest[column];
        inverse_sums[column] = logf(inverse_sums[column]);
    }
    for (int i = 0; i < 2; i++) {
        task->kernels->rescale(
            &(rescale_block){.data = block->data,
                             .size = {block->part.rows.end, block->width, block->width},
                             .step.factor = 1,
                             .kind = COMBINE_ADD,
                             .terms = i == 0 ? largest : inverse_sums,
                             .term_factor = 1});
    }
}

static void softmax_task(void *state, size_t index, int worker) {
    const softmax_job *job = state;
    char *scratch = plan_scratch(job->work, worker);
    const matrix_task task = {job->work->kernels, scratch, &job->scratch, job->terms};
    float *largest = (float *)(scratch + job->largest_at);
    float *inverse_sums = (float *)(scratch + job->inverse_sums_at);
    const span share = span_of(job->matrix_count * job->block_count, job->task_count, index);
    for (size_t next = share.first; next < share.end; next++) {
        const size_t first = next % job->block_count * job->block_columns;
        const size_t count = MIN(job->input.columns - first, job->block_columns);
        matrix_block block = {
            .part = {next / job->block_count, {0, job->input.rows}, {first, first + count}},
            .width = (size_t)round_up((int64_t)count, task.kernels->lanes),
            .data = scratch + job->block_at};
        matrix_pack_panel(&task, PRODUCT_FLOAT, &job->input, &block.part, block.width, block.data);
        matrix_apply_steps(&task, &job->input_step, 1, &block, largest);
        task.kernels->exponentiate(
            block.data, (block_size){job->input.rows, block.width, block.width}, largest, 1,
            job->takes_log ? (float *)(scratch + job->scratch.spare_at) : block.data, inverse_sums);
        if (job->takes_log) {
            subtract_log_sums(&task, &block, largest, inverse_sums);
        } else {
            block.column_factors = inverse_sums;
        }
        matrix_write(&task, &job->output_steps, &block, &job->output);
    }
}

static bool softmax_match(graph_match *found) {
    softmax_parts parts;
    return softmax_ending_at(found->last, &parts) && parts.input.rows <= SOFTMAX_LENGTH_LIMIT &&
           match_matrices(found, &parts.input, 1, &parts.terms);
}

static void softmax_assign(schedule *order, planned_layer *self) {
    softmax_parts *parts = self->details = arena_allocate(&order->memory, 1, sizeof *parts);
    if (parts != NULL && softmax_ending_at(self->match->last, parts)) {
        assign_matrix_layouts(order, self, &parts->input, 1, &parts->terms, &parts->output);
    }
}

static void softmax_emit(plan *work, const planned_layer *self) {
    const softmax_parts *parts = self->details;
    softmax_job job = {.work = work,
                       .input = matrix_port_of(&parts->input, &self->inputs[0], false),
                       .output = matrix_port_of(&parts->output, &self->outputs[0], false),
                       .input_step.scaling.factor = parts->input.scale,
                       .output_steps = parts->output_steps,
                       .takes_log = parts->softmax->op == &op_log_softmax,
                       .matrix_count = (size_t)parts->input.count};
    for (size_t i = 0; i < parts->terms.count; i++) {
        job.terms[i] = matrix_term_of(work, &parts->terms.terms[i], &self->inputs[1 + i], false);
    }

    /* An odd number of vectors, so that a block's rows do not crowd into few sets of the cache. */
    const size_t length = job.input.rows;
    const size_t lanes = (size_t)work->kernels->lanes;
    job.block_columns = (SOFTMAX_BLOCK_ELEMENTS / (length * lanes) | 1) * lanes;
    job.block_count = (size_t)divide_up((int64_t)job.input.columns, (int64_t)job.block_columns);
    job.task_count = plan_task_count(work, 4 * job.matrix_count * length * job.input.columns,
                                     job.matrix_count * job.block_count);

    job.scratch = matrix_scratch_of(work, length, job.block_columns, 0);
    size_t *total = &job.scratch.bytes;
    job.block_at = scratch_piece(total, length * job.block_columns * sizeof(float));
    job.largest_at = scratch_piece(total, job.block_columns * sizeof(float));
    job.inverse_sums_at = scratch_piece(total, job.block_columns * sizeof(float));
    plan_reserve_scratch(work, *total);
    const operation_info info = {.name = parts->softmax->name, .method = "softmax"};
    plan_add_tasks(work, info, softmax_task, job.task_count, &job, sizeof job);
}

const layer_type softmax_layer = {"softmax", softmax_match, softmax_assign, softmax_emit};
