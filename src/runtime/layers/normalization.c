/* LayerNorm and RMSNorm, from floats or bytes to floats or bytes. */
#include "fuse/layer_norm.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

/* A residual sum is made this many rows at a time, and normalized while it is in the cache. */
#define SUMMED_ROWS 16

typedef struct normalization_job {
    const plan *work;
    const buffer *inputs[2];
    element_program adding;
    const buffer *sum; /* NULL where there is one input. */
    const buffer *output;
    normalize_block whole; /* Without the places of its input and output. */
    size_t task_count;
} normalization_job;

static char *element_at(const buffer *memory, bool is_bytes, size_t index) {
    return (char *)memory->data + index * (is_bytes ? 1 : sizeof(float));
}

static void add_residual_rows(const normalization_job *job, size_t first, size_t count,
                              int worker) {
    program_block block = {.rows = 1,
                           .columns = count,
                           .output = element_at(job->sum, false, first),
                           .scratch = plan_scratch(job->work, worker)};
    for (size_t i = 0; i < 2; i++) {
        block.terms[i] = element_at(job->inputs[i], job->adding.terms[i].format.is_bytes, first);
    }
    job->work->kernels->run_program(&job->adding, &block);
}

static void normalization_task(void *state, size_t task, int worker) {
    const normalization_job *job = state;
    normalize_block block = job->whole;
    const span rows = span_of(job->whole.size.rows, job->task_count, task);
    for (size_t row = rows.first; row < rows.end; row += block.size.rows) {
        const size_t first = row * block.size.columns;
        block.size.rows = job->sum == NULL ? rows.end - row : MIN(rows.end - row, SUMMED_ROWS);
        if (job->sum != NULL) {
            add_residual_rows(job, first, block.size.rows * block.size.columns, worker);
        }
        block.input.data =
            element_at(job->sum == NULL ? job->inputs[0] : job->sum, block.input.is_bytes, first);
        block.output = element_at(job->output, block.writes_bytes, first);
        job->work->kernels->normalize(&block);
    }
}

static void normalization_assign(schedule *order, planned_layer *self) {
    layer_norm_parts *parts = self->details = arena_allocate(&order->memory, 1, sizeof *parts);
    if (parts != NULL && layer_norm_ending_at(self->match->chain.core, parts) &&
        parts->end_axis < parts->input->tensor.shape.rank) {
        assign_layout(self, LAYOUT_CHANNELS_LAST);
    }
}

static void normalization_emit(plan *work, const planned_layer *self) {
    const layer_norm_parts *parts = self->details;
    const graph_match *found = self->match;
    const shape *dims = &parts->input->tensor.shape;
    const size_t count = (size_t)shape_count(dims);
    const size_t length = (size_t)shape_product(dims, parts->first_axis, parts->end_axis);
    const size_t row_count = count / MAX(length, 1);
    const buffer *scales = plan_constant(work, length * sizeof(float));
    const buffer *biases = plan_constant(work, length * sizeof(float));
    if (scales == NULL || biases == NULL) {
        return;
    }
    layer_norm_affine(parts, scales->data, biases->data);
    const number_format output = operand_format(&found->chain.output);
    for (size_t i = 0; i < length; i++) {
        ((float *)scales->data)[i] /= output.factor;
        ((float *)biases->data)[i] /= output.factor;
    }

    normalization_job job = {
        .work = work,
        .inputs = {self->inputs[0].memory, self->inputs[1].memory},
        .adding = {.terms = {{.format = operand_format(&found->inputs[0])},
                             {.format = operand_format(&found->inputs[1])}},
                   .term_count = 2,
                   .steps = {{STEP_COMBINE, COMBINE_ADD, .operands = {0, 1, 1}}},
                   .step_count = 1,
                   .result = PROGRAM_TERM_LIMIT},
        .sum = found->output_count > 1 ? self->outputs[1].memory : NULL,
        .output = self->outputs[0].memory,
        .whole = {.size = {row_count, length, length},
                  .centers = parts->centers,
                  .epsilon = parts->epsilon,
                  .scales = scales->data,
                  .biases = biases->data,
                  .writes_bytes = output.is_bytes,
                  .rule = chain_rounding(&found->chain)},
        .task_count = plan_task_count(work, count, row_count)};

    /* Bytes need not be scaled, as the division by their deviation undoes that. */
    if (job.sum == NULL) {
        const number_format *input = &job.adding.terms[0].format;
        job.whole.input = (stored_numbers){NULL, input->is_bytes, input->zero_point};
        job.whole.epsilon = parts->epsilon / input->factor / input->factor;
    } else {
        plan_reserve_scratch(work, element_program_scratch_bytes(&job.adding));
    }
    const operation_info info = {.name = parts->core->name, .method = "layer_norm"};
    plan_add_tasks(work, info, normalization_task, job.task_count, &job, sizeof job);
}

const layer_type normalization_layer = {"normalization", match_layer_norm, normalization_assign,
                                        normalization_emit};
