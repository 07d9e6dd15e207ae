/* Reductions, ArgMax and ArgMin, in the layout at hand. As it lies in memory, a tensor is
 * [outer][length][inner] around each run of adjacent axes that is reduced; one pass takes each. */
#include "fuse/reduction.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

/* A longer axis is cut into parts for the threads, whose results take a pass of their own. The cut
 * depends only on the shape, and so do the sums. */
#define PART_ROWS 1024
#define PART_ELEMENTS 16384

/* Threads share a row in whole vectors of any width. */
#define REDUCTION_GRAIN 64

/* ArgMax along rows turns this many of them at a time into columns. */
#define TURNED_ROWS 32
#define TURNED_LENGTH_LIMIT 32768

typedef struct axis_split {
    size_t outer;
    size_t length;
    size_t inner;
} axis_split;

/* The axes of a tensor as they lie in memory. */
static unsigned axes_in_memory(unsigned axes, const shape *dims, layout chosen) {
    if (chosen == LAYOUT_PLAIN || dims->rank != 4) {
        return axes;
    }
    const unsigned image = axes & 1;
    const unsigned channels = axes >> 1 & 1;
    const unsigned pixels = axes >> 2;
    return image | pixels << 1 | channels << 3;
}

/* Takes the last run of reduced axes out of both `dims` and `axes`. Axes of length 1 break no run.
 */
static axis_split split_at_last_run(shape *dims, unsigned *axes) {
    axis_split split = {1, 1, 1};
    int axis = dims->rank - 1;
    for (; axis >= 0 && ((*axes >> axis & 1) == 0 || dims->dims[axis] == 1); axis--) {
        split.inner *= (size_t)dims->dims[axis];
    }
    for (; axis >= 0 && ((*axes >> axis & 1) != 0 || dims->dims[axis] == 1); axis--) {
        split.length *= (size_t)dims->dims[axis];
        dims->dims[axis] = 1;
    }
    split.outer = (size_t)shape_product(dims, 0, axis + 1);
    *axes &= (1U << (axis + 1)) - 1;
    return split;
}

/* Without its reduced axes, a channels-last result is plain unless it has channels and pixels. */
static void assign_reducing(schedule *order, planned_layer *self, unsigned axes) {
    const shape *dims = &self->inputs[0].value->tensor.shape;
    const bool keeps_rank = self->outputs[0].value->tensor.shape.rank == dims->rank;
    const bool is_plain = (axes >> 1 & 1) != 0 || axes >> 2 == 3;
    if (dims->rank == 4 && (keeps_rank || is_plain)) {
        self->inputs[0].layout = schedule_layout_at_hand(order, self->inputs[0].value);
        self->outputs[0].layout = is_plain ? LAYOUT_PLAIN : self->inputs[0].layout;
    }
}

/* A task takes some blocks of [length][inner], or some of the columns of each. */
typedef struct block_sharing {
    size_t block_count;
    size_t block_parts;
    size_t column_parts;
} block_sharing;

static block_sharing share_blocks(const plan *work, const axis_split *split, size_t block_count) {
    const size_t wanted =
        plan_task_count(work, split->outer * split->length * split->inner, SIZE_MAX);
    const size_t grains = (split->inner + REDUCTION_GRAIN - 1) / REDUCTION_GRAIN;
    const size_t column_parts = block_count < wanted ? MIN((size_t)work->thread_count, grains) : 1;
    return (block_sharing){block_count, MIN(wanted, block_count), column_parts};
}

static span shared_blocks(const block_sharing *sharing, size_t task) {
    return span_of(sharing->block_count, sharing->block_parts, task / sharing->column_parts);
}

static span shared_columns(const block_sharing *sharing, size_t inner, size_t task) {
    const span grains = span_of((inner + REDUCTION_GRAIN - 1) / REDUCTION_GRAIN,
                                sharing->column_parts, task % sharing->column_parts);
    return (span){grains.first * REDUCTION_GRAIN, MIN(grains.end * REDUCTION_GRAIN, inner)};
}

/* Its output is [outer][part_count][inner]. */
typedef struct reduction_pass {
    const kernel_set *kernels;
    reduction_rule rule;
    const buffer *input;
    const buffer *output;
    axis_split split;
    size_t part_count;
    block_sharing sharing;
} reduction_pass;

static void reduction_task(void *state, size_t task, int worker) {
    (void)worker;
    const reduction_pass *pass = state;
    const size_t length = pass->split.length;
    const size_t inner = pass->split.inner;
    const size_t element_bytes = pass->rule.format.is_bytes ? 1 : sizeof(float);
    const span blocks = shared_blocks(&pass->sharing, task);
    const span columns = shared_columns(&pass->sharing, inner, task);
    const size_t step = inner == 1 && pass->part_count == 1 ? blocks.end - blocks.first : 1;
    for (size_t block = blocks.first; block < blocks.end; block += step) {
        const span part = span_of(length, pass->part_count, block % pass->part_count);
        const size_t first =
            (block / pass->part_count * length + part.first) * inner + columns.first;
        const char *input = (char *)pass->input->data + first * element_bytes;
        float *output = (float *)pass->output->data + block * inner + columns.first;
        if (inner == 1) {
            pass->kernels->reduce_rows(&pass->rule, input,
                                       (block_size){step, part.end - part.first, length}, output);
        } else {
            pass->kernels->reduce_columns(
                &pass->rule, input,
                (block_size){part.end - part.first, columns.end - columns.first, inner}, output);
        }
    }
}

static void reduction_assign(schedule *order, planned_layer *self) {
    assign_reducing(order, self, reduction_axes(self->match->last));
}

static void reduction_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const layer_port *input = &self->inputs[0];
    shape dims = layout_shape(&input->value->tensor.shape, input->layout);
    unsigned axes = axes_in_memory(reduction_axes(node), &dims, input->layout);
    const size_t result_count = (size_t)shape_count(&op_output(node)->shape);
    const float mean_factor = (float)((double)result_count / (double)shape_count(&dims));
    const operation_info info = {.name = node->name, .method = "reduce"};
    reduction_pass pass = {
        .kernels = work->kernels,
        .rule = {reduction_kind_of(node), operand_format(&self->match->inputs[0]), 1},
        .input = input->memory,
        .split = split_at_last_run(&dims, &axes)};
    for (;;) {
        const size_t part_limit = pass.split.inner == 1 ? PART_ELEMENTS : PART_ROWS;
        pass.part_count = (pass.split.length + part_limit - 1) / part_limit;
        pass.sharing = share_blocks(work, &pass.split, pass.split.outer * pass.part_count);
        const size_t count = pass.sharing.block_count * pass.split.inner;
        const bool is_last = count == result_count;
        pass.output =
            is_last ? self->outputs[0].memory : plan_temporary(work, count * sizeof(float));
        pass.rule.factor = is_last && reduction_averages(node) ? mean_factor : 1;
        plan_add_tasks(work, info, reduction_task,
                       pass.sharing.block_parts * pass.sharing.column_parts, &pass, sizeof pass);
        if (is_last) {
            return;
        }
        pass.input = pass.output;
        pass.rule.format = (number_format){0};
        if (pass.rule.kind == REDUCTION_SQUARES || pass.rule.kind == REDUCTION_MAGNITUDES) {
            pass.rule.kind = REDUCTION_SUM;
        }
        pass.split.length = pass.part_count;
        if (pass.part_count == 1) {
            pass.split = split_at_last_run(&dims, &axes);
        }
    }
}

const layer_type reduction_layer = {"reduction", match_reduction, reduction_assign, reduction_emit};

typedef struct search_job {
    const plan *work;
    const buffer *input;
    const buffer *output;
    axis_split split;
    block_sharing sharing;
    float sign;
    bool takes_last;
} search_job;

static void search_task(void *state, size_t task, int worker) {
    const search_job *job = state;
    const kernel_set *kernels = job->work->kernels;
    const size_t length = job->split.length;
    const size_t inner = job->split.inner;
    const span blocks = shared_blocks(&job->sharing, task);
    const span columns = shared_columns(&job->sharing, inner, task);
    for (size_t block = blocks.first; block < blocks.end; block += inner == 1 ? TURNED_ROWS : 1) {
        const float *input = (float *)job->input->data + block * length * inner + columns.first;
        block_size size = {length, columns.end - columns.first, inner};
        if (inner == 1) {
            float *turned = (float *)plan_scratch(job->work, worker);
            size = (block_size){length, MIN(blocks.end - block, TURNED_ROWS), TURNED_ROWS};
            kernels->floats.transpose(input, (block_size){size.columns, length, length}, turned,
                                      TURNED_ROWS);
            input = turned;
        }
        kernels->find_best_rows(input, size, job->sign, job->takes_last,
                                (int64_t *)job->output->data + block * inner + columns.first);
    }
}

static int searched_axis(const graph_node *node) {
    return op_axis(node, 0, op_input(node, 0)->shape.rank);
}

static bool search_match(graph_match *found) {
    const graph_node *node = found->last;
    return (node->op == &op_argmax || node->op == &op_argmin) &&
           op_input(node, 0)->type == PARE_FLOAT32 &&
           op_input(node, 0)->shape.dims[searched_axis(node)] <= TURNED_LENGTH_LIMIT;
}

/* Indices have no channels-last form, so only a search over the channels reads that. */
static void search_assign(schedule *order, planned_layer *self) {
    if (searched_axis(self->match->last) == 1) {
        assign_reducing(order, self, 1U << 1);
    }
}

static void search_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const layer_port *input = &self->inputs[0];
    shape dims = layout_shape(&input->value->tensor.shape, input->layout);
    unsigned axes = axes_in_memory(1U << searched_axis(node), &dims, input->layout);
    search_job job = {.work = work,
                      .input = input->memory,
                      .output = self->outputs[0].memory,
                      .split = split_at_last_run(&dims, &axes),
                      .sign = node->op == &op_argmin ? -1 : 1,
                      .takes_last = node_int(node, "select_last_index", 0) != 0};
    job.sharing = share_blocks(work, &job.split, job.split.outer);
    if (job.split.inner == 1) {
        plan_reserve_scratch(work, job.split.length * TURNED_ROWS * sizeof(float));
    }
    const operation_info info = {.name = node->name, .method = "arg_max"};
    plan_add_tasks(work, info, search_task, job.sharing.block_parts * job.sharing.column_parts,
                   &job, sizeof job);
}

const layer_type search_layer = {"search", search_match, search_assign, search_emit};
