/* Element-wise work that no other layer could take in: arithmetic with broadcasting, batch norm,
 * activations, and conversions between floats and bytes. It runs in the layout at hand. */
#include "fuse/formula.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/walk.h"

#include <math.h>

/* With at most this many channels, a quantized input is taken to be an image for a convolution. */
#define PLANE_LIMIT 4

_Static_assert(PROGRAM_TERM_LIMIT < WALK_TENSOR_LIMIT,
               "a walk has room for the output and all the terms");

static const char *const combination_methods[] = {
    [COMBINE_FIRST] = "convert",     [COMBINE_ADD] = "add",
    [COMBINE_SUBTRACT] = "subtract", [COMBINE_MULTIPLY] = "multiply",
    [COMBINE_DIVIDE] = "divide",     [COMBINE_MAXIMUM] = "maximum",
    [COMBINE_MINIMUM] = "minimum",   [COMBINE_SLOPE] = "slope",
    [COMBINE_AFFINE] = "affine",     [COMBINE_EQUAL] = "compare",
    [COMBINE_GREATER] = "compare",   [COMBINE_GREATER_OR_EQUAL] = "compare",
    [COMBINE_LESS] = "compare",      [COMBINE_LESS_OR_EQUAL] = "compare",
    [COMBINE_CHOOSE] = "where",
};

typedef struct arithmetic_job {
    const plan *work;
    element_program program;
    const buffer *terms[PROGRAM_TERM_LIMIT];
    const buffer *output;
    walk path; /* The output, then the terms. */
    size_t task_count;
} arithmetic_job;

typedef struct arithmetic_worker {
    const arithmetic_job *job;
    void *scratch;
} arithmetic_worker;

static ptrdiff_t element_bytes(bool is_bytes) {
    return is_bytes ? 1 : sizeof(float);
}

static void combine_piece(const void *state, const walk_block *place) {
    const arithmetic_worker *worker = state;
    const arithmetic_job *job = worker->job;
    const element_program *program = &job->program;
    program_block block = {.rows = place->rows,
                           .columns = place->columns,
                           .output = (char *)job->output->data +
                                     place->offsets[0] * element_bytes(program->writes_bytes),
                           .scratch = worker->scratch};
    for (size_t i = 0; i < program->term_count; i++) {
        block.terms[i] = (const char *)job->terms[i]->data +
                         place->offsets[i + 1] * element_bytes(program->terms[i].format.is_bytes);
    }
    job->work->kernels->run_program(program, &block);
}

static void arithmetic_task(void *state, size_t task, int worker) {
    const arithmetic_job *job = state;
    walk_part(&job->path, task, job->task_count, combine_piece,
              &(arithmetic_worker){job, plan_scratch(job->work, worker)});
}

/* A tensor's steps along the axes of the output that it is broadcast to. Until the port has its
 * memory, that is taken to be dense. */
static strides port_steps(const layer_port *port, int rank) {
    const tensor *content = &port->value->tensor;
    if (content->shape.rank != rank) {
        return strides_broadcast(&content->shape, rank);
    }
    return port->memory == NULL ? layout_strides(&content->shape, port->layout)
                                : buffer_strides(port->memory, content, port->layout);
}

/* Through the output, and then the terms. */
static walk arithmetic_path(const planned_layer *self) {
    const formula *math = self->details;
    const shape *dims = &self->outputs[0].value->tensor.shape;
    strides steps[WALK_TENSOR_LIMIT] = {port_steps(&self->outputs[0], dims->rank)};
    for (size_t i = 0; i < math->program.term_count; i++) {
        const formula_term *source = &math->terms[i];
        if (source->source == TERM_INPUT) {
            steps[i + 1] = port_steps(&self->inputs[source->input], dims->rank);
        } else if (source->source != TERM_NUMBER) {
            steps[i + 1].steps[source->axis] = 1;
        }
    }
    return walk_of(dims, steps, math->program.term_count + 1);
}

/* The largest of the inputs that are computed; the first if none is. */
static const graph_value *largest_input(const formula *math) {
    const graph_value *largest = math->inputs[0].value;
    for (size_t i = 1; i < math->input_count; i++) {
        const graph_value *next = math->inputs[i].value;
        if (next->tensor.data == NULL &&
            (largest->tensor.data != NULL ||
             shape_count(&next->tensor.shape) > shape_count(&largest->tensor.shape))) {
            largest = next;
        }
    }
    return largest;
}

static bool only_quantizes_planes(const formula *math, const shape *dims) {
    return math->program.step_count == 0 && math->program.writes_bytes &&
           !math->inputs[0].is_quantized && dims->dims[1] <= PLANE_LIMIT &&
           shape_equal(&math->inputs[0].value->tensor.shape, dims);
}

/* Along a row, the kernel takes a term's elements one after another, or repeats one. */
static bool suits_kernel(const walk *path) {
    bool fits = true;
    for (size_t i = 1; i < path->tensor_count; i++) {
        fits &= walk_column_step(path, i) <= 1;
    }
    return fits;
}

/* With several channels, a row of the walk is one pixel's, wherever the next pixel lies. */
static void offer_slice(layer_port *port) {
    const tensor *content = &port->value->tensor;
    port->takes_slice =
        content->data == NULL && content->shape.rank == 4 && content->shape.dims[1] > 1;
}

static void arithmetic_assign(schedule *order, planned_layer *self) {
    const formula math = formula_of(self->match);
    self->details = arena_copy(&order->memory, &math, 1, sizeof math);
    const graph_value *largest = largest_input(&math);
    const shape *dims = &self->outputs[0].value->tensor.shape;
    if (self->details == NULL || largest->tensor.shape.rank != 4 || dims->rank != 4) {
        return;
    }

    /* The caller gets planes, and bytes are less work to reorder than floats. */
    const graph_value *output = self->outputs[0].value;
    if (output->is_output && output->consumer_count == 0 && math.input_count == 1 &&
        math.inputs[0].is_quantized && !math.program.writes_bytes) {
        return;
    }

    /* One pixel counts as planes too: a library that was made for larger images may lack programs.
     */
    const bool has_planes = only_quantizes_planes(&math, dims);
    if (schedule_layout_at_hand(order, largest) == LAYOUT_PLAIN ||
        (has_planes && dims->dims[1] > 1 && layouts_agree(dims))) {
        self->outputs[0].layout = has_planes ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN;
        return;
    }
    assign_layout(self, LAYOUT_CHANNELS_LAST);
    const walk path = arithmetic_path(self);
    if (!suits_kernel(&path)) {
        assign_layout(self, LAYOUT_PLAIN);
        return;
    }
    offer_slice(&self->outputs[0]);
    for (size_t i = 0; i < math.input_count; i++) {
        offer_slice(&self->inputs[i]);
    }
}

static const buffer *constants_of(plan *work, const formula_term *source, const shape *dims) {
    const size_t count = source->source == TERM_NUMBER ? 1 : (size_t)dims->dims[source->axis];
    const buffer *numbers = plan_constant(work, count * sizeof(float));
    for (size_t i = 0; i < count && numbers != NULL; i++) {
        ((float *)numbers->data)[i] = formula_constant(source, i);
    }
    return numbers;
}

static const char *method_of(const formula *math, const chain *fused) {
    const bool activates =
        !chain_only_rounds(fused) || isfinite(fused->low) || isfinite(fused->high);
    return math->core == NULL && activates ? "activation"
                                           : combination_methods[combination_of(math->core)];
}

static void arithmetic_emit(plan *work, const planned_layer *self) {
    if (self->inputs[0].layout != self->outputs[0].layout) {
        quantize_planes_emit(work, self);
        return;
    }
    const formula *math = self->details;
    const shape *dims = &self->outputs[0].value->tensor.shape;
    arithmetic_job job = {.work = work,
                          .program = math->program,
                          .output = self->outputs[0].memory,
                          .path = arithmetic_path(self),
                          .task_count = plan_task_count(work, (size_t)shape_count(dims), SIZE_MAX)};
    element_program *program = &job.program;
    program->output_row_bytes = walk_row_step(&job.path, 0) * element_bytes(program->writes_bytes);
    for (size_t i = 0; i < program->term_count; i++) {
        const formula_term *source = &math->terms[i];
        program_term *next = &program->terms[i];
        next->is_repeated = walk_column_step(&job.path, i + 1) == 0;
        next->row_bytes = walk_row_step(&job.path, i + 1) * element_bytes(next->format.is_bytes);
        job.terms[i] = source->source == TERM_INPUT ? self->inputs[source->input].memory
                                                    : constants_of(work, source, dims);
    }
    plan_reserve_scratch(work, element_program_scratch_bytes(program));
    const operation_info info = {.name =
                                     (math->core == NULL ? self->match->last : math->core)->name,
                                 .method = method_of(math, &self->match->chain),
                                 .is_integer = program->writes_bytes};
    plan_add_tasks(work, info, arithmetic_task, job.task_count, &job, sizeof job);
}

const layer_type arithmetic_layer = {"arithmetic", match_arithmetic, arithmetic_assign,
                                     arithmetic_emit};
