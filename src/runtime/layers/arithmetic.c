/* Element-wise work that no other layer could take in: arithmetic with broadcasting, batch norm,
 * activations, and conversions between floats and bytes. It runs in the layout at hand. */
#include "fuse/patterns.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/walk.h"

#include <math.h>

/* With at most this many channels, a quantized input is taken to be an image for a convolution. */
#define PLANE_LIMIT 4

static const char *const combination_methods[] = {
    [COMBINE_FIRST] = "convert",     [COMBINE_ADD] = "add",       [COMBINE_SUBTRACT] = "subtract",
    [COMBINE_MULTIPLY] = "multiply", [COMBINE_DIVIDE] = "divide", [COMBINE_MAXIMUM] = "maximum",
    [COMBINE_MINIMUM] = "minimum",   [COMBINE_SLOPE] = "slope",   [COMBINE_AFFINE] = "affine",
};

typedef struct arithmetic_job {
    const kernel_set *kernels;
    combine_block form; /* Without its pointers and its size. */
    activation activation;
    const buffer *terms[TERM_LIMIT];
    const buffer *output;
    walk path; /* The output, then the terms. */
    size_t task_count;
} arithmetic_job;

static ptrdiff_t element_bytes(bool is_bytes) {
    return is_bytes ? 1 : sizeof(float);
}

static void combine_piece(const void *state, const walk_block *place) {
    const arithmetic_job *job = state;
    combine_block block = job->form;
    block.size = (block_size){place->rows, place->columns, (size_t)walk_row_step(&job->path, 0)};
    block.output =
        (char *)job->output->data + place->offsets[0] * element_bytes(block.writes_bytes);
    for (size_t i = 0; i + 1 < job->path.tensor_count; i++) {
        block.terms[i].data = (char *)job->terms[i]->data +
                              place->offsets[i + 1] * element_bytes(block.terms[i].format.is_bytes);
    }
    bool activates = job->activation.kind != ACTIVATION_NONE;
    const void *result = block.terms[0].data;
    if (!activates || block.kind != COMBINE_FIRST || block.terms[0].format.is_bytes) {
        job->kernels->combine(&block);
        result = block.output;
    }
    if (activates) {
        job->kernels->activate(&job->activation, result, block.size, block.output);
    }
}

static void arithmetic_task(void *state, size_t task, int worker) {
    (void)worker;
    const arithmetic_job *job = state;
    walk_part(&job->path, task, job->task_count, combine_piece, job);
}

/* A tensor's steps along the axes of the output that it is broadcast to. */
static strides steps_in(const shape *dims, layout chosen, int rank) {
    return dims->rank == rank ? layout_strides(dims, chosen) : strides_broadcast(dims, rank);
}

/* Through the output, and then the terms. */
static walk arithmetic_path(const graph_match *found, layout chosen) {
    const shape *dims = &op_output(found->last)->shape;
    strides steps[WALK_TENSOR_LIMIT] = {layout_strides(dims, chosen)};
    size_t count = 1;
    for (; count <= 2 && found->inputs[count - 1].value != NULL; count++) {
        steps[count] = steps_in(&found->inputs[count - 1].value->tensor.shape, chosen, dims->rank);
    }
    for (; count <= TERM_LIMIT && combination_of(found->chain.core) == COMBINE_AFFINE; count++) {
        steps[count].steps[1] = 1;
    }
    return walk_of(dims, steps, count);
}

static void add_affine_terms(plan *work, arithmetic_job *job, const graph_node *node) {
    int64_t channels = op_output(node)->shape.dims[1];
    job->terms[1] = plan_constant(work, (size_t)channels * sizeof(float));
    job->terms[2] = plan_constant(work, (size_t)channels * sizeof(float));
    for (int64_t i = 0; i < channels && job->terms[1] != NULL && job->terms[2] != NULL; i++) {
        channel_affine affine = batch_normalization_affine(node, i);
        ((float *)job->terms[1]->data)[i] = (float)affine.factor;
        ((float *)job->terms[2]->data)[i] = (float)affine.offset;
    }
}

/* Sums and products of bytes take the output's scale into their factors, to spare the division. */
static combine_block describe_arithmetic(const graph_match *found, combination kind) {
    const operand *output = &found->chain.output;
    combine_block form = {.kind = kind,
                          .divisor = operand_format(output).factor,
                          .writes_bytes = output->is_quantized,
                          .rule = chain_rounding(&found->chain)};
    for (size_t i = 0; i < TERM_LIMIT; i++) {
        form.terms[i].format = operand_format(i < 2 ? &found->inputs[i] : &(operand){0});
    }
    if (found->inputs[0].is_quantized && found->inputs[1].is_quantized &&
        (kind == COMBINE_ADD || kind == COMBINE_MULTIPLY)) {
        form.terms[0].format.factor /= form.divisor;
        form.terms[1].format.factor /= kind == COMBINE_ADD ? form.divisor : 1;
        form.divisor = 1;
    }
    return form;
}

static const graph_value *largest_input(const graph_match *found) {
    const graph_value *a = found->inputs[0].value;
    const graph_value *b = found->inputs[1].value;
    return b != NULL && b->tensor.data == NULL &&
                   (a->tensor.data != NULL ||
                    shape_count(&b->tensor.shape) > shape_count(&a->tensor.shape))
               ? b
               : a;
}

static void arithmetic_assign(schedule *order, planned_layer *self) {
    const graph_match *found = self->match;
    const graph_value *largest = largest_input(found);
    const shape *dims = &op_output(found->last)->shape;
    if (largest->tensor.shape.rank != 4 || dims->rank != 4) {
        return;
    }
    if (schedule_layout_at_hand(order, largest) == LAYOUT_PLAIN) {
        if (combination_of(found->chain.core) == COMBINE_FIRST && !found->inputs[0].is_quantized &&
            found->chain.output.is_quantized && dims->dims[1] <= PLANE_LIMIT) {
            self->outputs[0].layout = LAYOUT_CHANNELS_LAST;
        }
        return;
    }

    /* Along a row, the kernel takes a term's elements one after another, or repeats one. */
    const walk path = arithmetic_path(found, LAYOUT_CHANNELS_LAST);
    bool fits = true;
    for (size_t i = 1; i < path.tensor_count; i++) {
        fits &= walk_column_step(&path, i) <= 1;
    }
    assign_layout(self, fits ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN);
}

static void arithmetic_emit(plan *work, const planned_layer *self) {
    if (self->inputs[0].layout != self->outputs[0].layout) {
        quantize_planes_emit(work, self);
        return;
    }
    const graph_match *found = self->match;
    const combination kind = combination_of(found->chain.core);
    const size_t count = (size_t)shape_count(&op_output(found->last)->shape);
    arithmetic_job job = {.kernels = work->kernels,
                          .form = describe_arithmetic(found, kind),
                          .activation = found->chain.activation,
                          .terms = {self->inputs[0].memory, self->inputs[1].memory},
                          .output = self->outputs[0].memory,
                          .path = arithmetic_path(found, self->outputs[0].layout),
                          .task_count = plan_task_count(work, count, SIZE_MAX)};
    for (size_t i = 1; i < job.path.tensor_count; i++) {
        term *next = &job.form.terms[i - 1];
        next->is_repeated = walk_column_step(&job.path, i) == 0;
        next->row_bytes = walk_row_step(&job.path, i) * element_bytes(next->format.is_bytes);
    }
    if (kind == COMBINE_AFFINE) {
        add_affine_terms(work, &job, found->chain.core);
    }
    const bool only_activates =
        kind == COMBINE_FIRST && (!chain_only_rounds(&found->chain) || isfinite(found->chain.low) ||
                                  isfinite(found->chain.high));
    operation_info info = {.name = (kind == COMBINE_FIRST ? found->last : found->chain.core)->name,
                           .method = only_activates ? "activation" : combination_methods[kind],
                           .is_integer = job.form.writes_bytes};
    plan_add_tasks(work, info, arithmetic_task, job.task_count, &job, sizeof job);
}

const layer_type arithmetic_layer = {"arithmetic", match_arithmetic, arithmetic_assign,
                                     arithmetic_emit};
