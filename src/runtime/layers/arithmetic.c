/* Element-wise work that no other layer could take in: arithmetic with broadcasting, batch norm,
 * activations, and conversions between floats and bytes. It runs in the layout at hand. */
#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/walk.h"

#include <math.h>

/* With at most this many channels, a quantized input is taken to be an image for a convolution. */
#define PLANE_LIMIT 4

static const struct {
    const op_def *op;
    combination kind;
    const char *method;
} combinations[] = {
    {NULL, COMBINE_FIRST, "convert"},
    {&op_add, COMBINE_ADD, "add"},
    {&op_sub, COMBINE_SUBTRACT, "subtract"},
    {&op_mul, COMBINE_MULTIPLY, "multiply"},
    {&op_div, COMBINE_DIVIDE, "divide"},
    {&op_max, COMBINE_MAXIMUM, "maximum"},
    {&op_min, COMBINE_MINIMUM, "minimum"},
    {&op_prelu, COMBINE_SLOPE, "slope"},
    {&op_batch_normalization, COMBINE_AFFINE, "affine"},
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

/* The row of the table for a node that this layer can compute, or else 0. */
static size_t combination_row(const graph_node *node) {
    size_t row = ARRAY_COUNT(combinations) - 1;
    while (row > 0 && (node == NULL || combinations[row].op != node->op)) {
        row--;
    }
    bool is_affine = combinations[row].kind == COMBINE_AFFINE;
    bool fits = row > 0 && (is_affine || node->input_count == 2) &&
                op_require_floats(node, NULL) == PARE_OK;
    for (size_t i = 1; fits && is_affine && i < node->input_count; i++) {
        fits = node->inputs[i]->tensor.data != NULL;
    }
    return fits ? row : 0;
}

/* Models that take pixels as they are cast them first, which is to dequantize with a scale of 1. */
static operand numbers_behind(const graph_value *value) {
    const graph_node *maker = value->producer;
    if (maker != NULL && maker->op == &op_cast && value->tensor.type == PARE_FLOAT32 &&
        maker->inputs[0]->tensor.type == PARE_UINT8) {
        return (operand){.value = maker->inputs[0], .is_quantized = true, .scale = 1};
    }
    return operand_behind(value);
}

static bool arithmetic_match(layer_match *found) {
    const chain *fused = &found->chain;
    size_t row = combination_row(fused->core);
    if (row == 0) {
        found->inputs[0] = numbers_behind(fused->start);
        return !fused->has_curve && (fused->core != found->last || found->inputs[0].is_quantized);
    }
    for (size_t i = 0; i < (combinations[row].kind == COMBINE_AFFINE ? 1 : 2); i++) {
        found->inputs[i] = numbers_behind(fused->core->inputs[i]);
    }
    return !fused->has_curve;
}

/* A tensor's steps along the axes of the output that it is broadcast to. */
static strides steps_in(const shape *dims, layout chosen, int rank) {
    return dims->rank == rank ? layout_strides(dims, chosen) : strides_broadcast(dims, rank);
}

/* False if the kernels cannot go through the terms in that layout. */
static bool find_path(arithmetic_job *job, const layer_match *found, layout chosen) {
    const shape *dims = &op_output(found->last)->shape;
    strides steps[WALK_TENSOR_LIMIT] = {layout_strides(dims, chosen)};
    size_t count = 1;
    for (; count <= 2 && found->inputs[count - 1].value != NULL; count++) {
        steps[count] = steps_in(&found->inputs[count - 1].value->tensor.shape, chosen, dims->rank);
    }
    for (; count <= TERM_LIMIT && job->form.kind == COMBINE_AFFINE; count++) {
        steps[count].steps[1] = 1;
    }
    job->path = walk_of(dims, steps, count);
    bool fits = true;
    for (size_t i = 0; i + 1 < count; i++) {
        term *next = &job->form.terms[i];
        next->is_repeated = walk_column_step(&job->path, i + 1) == 0;
        next->row_bytes = walk_row_step(&job->path, i + 1) * element_bytes(next->format.is_bytes);
        fits &= walk_column_step(&job->path, i + 1) <= 1;
    }
    return fits;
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
static combine_block describe_arithmetic(const layer_match *found, combination kind) {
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

static const graph_value *largest_input(const layer_match *found) {
    const graph_value *a = found->inputs[0].value;
    const graph_value *b = found->inputs[1].value;
    return b != NULL && b->tensor.data == NULL &&
                   (a->tensor.data != NULL ||
                    shape_count(&b->tensor.shape) > shape_count(&a->tensor.shape))
               ? b
               : a;
}

static void arithmetic_plan(plan *work, const layer_match *found) {
    size_t row = combination_row(found->chain.core);
    const graph_value *largest = largest_input(found);
    const shape *dims = &op_output(found->last)->shape;
    layout chosen = largest->tensor.shape.rank == 4 && dims->rank == 4
                        ? plan_layout_of(work, largest)
                        : LAYOUT_PLAIN;
    if (row == 0 && !found->inputs[0].is_quantized && found->chain.output.is_quantized &&
        dims->rank == 4 && chosen == LAYOUT_PLAIN && dims->dims[1] <= PLANE_LIMIT) {
        plan_quantize_planes(work, largest, &found->chain);
        return;
    }

    arithmetic_job job = {.kernels = work->kernels,
                          .form = describe_arithmetic(found, combinations[row].kind),
                          .activation = found->chain.activation,
                          .task_count = plan_task_count(work, (size_t)shape_count(dims), SIZE_MAX)};
    if (!find_path(&job, found, chosen)) {
        chosen = LAYOUT_PLAIN;
        find_path(&job, found, chosen);
    }
    for (size_t i = 0; i < 2 && found->inputs[i].value != NULL; i++) {
        job.terms[i] = plan_read(work, found->inputs[i].value, chosen);
    }
    if (job.form.kind == COMBINE_AFFINE) {
        add_affine_terms(work, &job, found->chain.core);
    }
    job.output = plan_write(work, found->last->outputs[0], chosen);
    bool activates = !chain_only_rounds(&found->chain) || isfinite(found->chain.low) ||
                     isfinite(found->chain.high);
    operation_info info = {.name = (row > 0 ? found->chain.core : found->last)->name,
                           .method =
                               row == 0 && activates ? "activation" : combinations[row].method,
                           .is_integer = job.form.writes_bytes};
    plan_add(work, (operation){.info = info, .task = arithmetic_task, .task_count = job.task_count},
             &job, sizeof job);
}

const layer_type arithmetic_layer = {"arithmetic", arithmetic_match, arithmetic_plan};
