/* LSTM, GRU and RNN with their usual cells. One matrix product first gives the input's share of
 * every gate at every step. Then each direction, and each part of the batch, goes through the steps
 * on a thread of its own. A gate's units are padded with zeros to whole panels. */
#include "ops/recurrent.h"

#include "fuse/linear.h"
#include "runtime/layers/layers.h"

#include <math.h>
#include <string.h>

/* Of the input, which stay in the cache while the weights stream past them. */
#define INPUT_BLOCK_ROWS 96

/* Weights [column][depth] as whole panels of [depth][panel_columns]. */
typedef struct gate_weights {
    float *panels;
    size_t depth;
    size_t *row_offsets; /* Of the rows that they multiply. */
    epilogue rule;
} gate_weights;

typedef struct recurrent_job {
    const plan *work;
    recurrence sizes;
    cell_formula formula;
    size_t panel_columns;
    size_t gate_columns;      /* The padded units. */
    size_t direction_columns; /* Those of all gates. */

    gate_weights of_input; /* Both have the columns of all directions. */
    gate_weights of_state;
    float *candidate_biases; /* [direction][gate_columns] */

    const buffer *input;
    const buffer *first_states[2]; /* h and c. Here and below, each may be NULL. */
    const buffer *last_states[2];
    const buffer *output;
    const buffer *input_sums; /* [step and item][direction][direction_columns] */

    size_t row_blocks;
    size_t panel_blocks;
    size_t batch_parts;
} recurrent_job;

static size_t all_columns(const recurrent_job *job) {
    return (size_t)job->sizes.direction_count * job->direction_columns;
}

/* The panel that starts at this column. Its sums go to `output`, whose rows are `pitch` apart. */
static void multiply_panel(const recurrent_job *job, const gate_weights *weights, size_t column,
                           const float *input, size_t row_count, float *output, size_t pitch) {
    static const size_t no_offset = 0;
    const product_kernels *kernels = &job->work->kernels->products[PRODUCT_FLOAT];
    const size_t panel_count = weights->depth * job->panel_columns;
    const float *panel = weights->panels + column * weights->depth;
    const bool is_last = column + job->panel_columns == all_columns(job);
    kernels->multiply(&(product){.input = (const char *)input,
                                 .row_offsets = weights->row_offsets,
                                 .row_count = row_count,
                                 .segment_offsets = &no_offset,
                                 .segment_count = 1,
                                 .word_count = weights->depth,
                                 .weights = panel,
                                 .vector_count = kernels->tile.panel_vectors,
                                 .to = {.rule = &weights->rule,
                                        .first_channel = column,
                                        .channel_count = job->panel_columns,
                                        .pixel_bytes = pitch * sizeof(float),
                                        .output = (char *)output},
                                 .upcoming = (const char *)(panel + panel_count),
                                 .upcoming_bytes = is_last ? 0 : panel_count * sizeof(float)});
}

static void input_product_task(void *state, size_t task, int worker) {
    (void)worker;
    const recurrent_job *job = state;
    const size_t columns = all_columns(job);
    const span rows = span_of((size_t)(job->sizes.step_count * job->sizes.batch_size),
                              job->row_blocks, task / job->panel_blocks);
    const span panels =
        span_of(columns / job->panel_columns, job->panel_blocks, task % job->panel_blocks);
    const float *input = (float *)job->input->data + rows.first * job->of_input.depth;
    float *sums = (float *)job->input_sums->data + rows.first * columns;
    for (size_t column = panels.first * job->panel_columns;
         column < panels.end * job->panel_columns; column += job->panel_columns) {
        multiply_panel(job, &job->of_input, column, input, rows.end - rows.first, sums + column,
                       columns);
    }
}

/* Some items of the batch, in one direction. */
typedef struct sequence_group {
    size_t direction;
    span items;
    float *states[2]; /* h, and the cell's memory: [item][gate_columns] */
    float *sums;      /* [item][direction_columns] */
    int64_t step;
    bool goes_back; /* Through the weights. */
} sequence_group;

/* Multiplies one of the states by the weights of some gates. Weights that are too large for the
 * cache are read in turn forwards and backwards, so each pass starts with those that it holds. */
static void multiply_state(const recurrent_job *job, const sequence_group *group,
                           const float *input, span gates) {
    const size_t row_count = group->items.end - group->items.first;
    const size_t wide = (size_t)ROW_PRODUCT_VECTORS * job->work->kernels->lanes;
    const size_t first = gates.first * job->gate_columns;
    const size_t count = (gates.end - gates.first) * job->gate_columns;
    const size_t wide_count = row_count == 1 ? count / wide : 0;
    const size_t start = group->direction * job->direction_columns;
    const gate_weights *weights = &job->of_state;
    for (size_t i = 0; i < wide_count; i++) {
        const size_t column = first + (group->goes_back ? wide_count - 1 - i : i) * wide;
        job->work->kernels->multiply_row(input, weights->depth,
                                         weights->panels + (start + column) * weights->depth,
                                         job->panel_columns, group->sums + column);
    }
    for (size_t column = first + wide_count * wide; column < first + count;
         column += job->panel_columns) {
        multiply_panel(job, weights, start + column, input, row_count, group->sums + column,
                       job->direction_columns);
    }
}

static void advance_cells(const recurrent_job *job, const sequence_group *group,
                          cell_formula formula) {
    for (size_t i = 0; i < group->items.end - group->items.first; i++) {
        const int64_t row =
            recurrence_input_row(&job->sizes, group->step, (int64_t)(group->items.first + i));
        job->work->kernels->advance_cell(&(cell_step){
            .formula = formula,
            .size = job->gate_columns,
            .from_input = (float *)job->input_sums->data + row * all_columns(job) +
                          group->direction * job->direction_columns,
            .from_state = group->sums + i * job->direction_columns,
            .candidate_biases = job->candidate_biases + group->direction * job->gate_columns,
            .memory = group->states[1] + i * job->gate_columns,
            .h = group->states[0] + i * job->gate_columns});
    }
}

static void take_step(const recurrent_job *job, const sequence_group *group) {
    const size_t gate_count = (size_t)job->sizes.kind.gate_count;
    if (job->formula == CELL_GRU_UPDATE) {
        multiply_state(job, group, group->states[0], (span){0, gate_count - 1});
        advance_cells(job, group, CELL_GRU_RESET);
        multiply_state(job, group, group->states[1], (span){gate_count - 1, gate_count});
    } else {
        multiply_state(job, group, group->states[0], (span){0, gate_count});
    }
    advance_cells(job, group, job->formula);
    for (size_t item = group->items.first; item < group->items.end; item++) {
        const int64_t start = recurrence_output_start(&job->sizes, group->step, (int64_t)item,
                                                      (int64_t)group->direction);
        memcpy((float *)job->output->data + start,
               group->states[0] + (item - group->items.first) * job->gate_columns,
               (size_t)job->sizes.size * sizeof(float));
    }
}

/* Between the group's states and those of the node's inputs or outputs that it has. */
static void exchange_states(const recurrent_job *job, const sequence_group *group, bool is_last) {
    const buffer *const *ends = is_last ? job->last_states : job->first_states;
    for (size_t kind = 0; kind < 2; kind++) {
        for (size_t item = group->items.first; item < group->items.end && ends[kind] != NULL;
             item++) {
            float *own = group->states[kind] + (item - group->items.first) * job->gate_columns;
            float *given =
                (float *)ends[kind]->data +
                recurrence_state_start(&job->sizes, (int64_t)item, (int64_t)group->direction);
            memcpy(is_last ? given : own, is_last ? own : given,
                   (size_t)job->sizes.size * sizeof *own);
        }
    }
}

static void sequence_task(void *state, size_t task, int worker) {
    const recurrent_job *job = state;
    sequence_group group = {
        .direction = task / job->batch_parts,
        .items = span_of((size_t)job->sizes.batch_size, job->batch_parts, task % job->batch_parts)};
    const size_t state_count = (group.items.end - group.items.first) * job->gate_columns;
    group.states[0] = (float *)plan_scratch(job->work, worker);
    group.states[1] = group.states[0] + state_count;
    group.sums = group.states[1] + state_count;
    memset(group.states[0], 0, 2 * state_count * sizeof(float));
    exchange_states(job, &group, false);
    const bool is_reversed = job->sizes.is_reversed || group.direction == 1;
    for (int64_t i = 0; i < job->sizes.step_count; i++) {
        group.step = is_reversed ? job->sizes.step_count - 1 - i : i;
        group.goes_back = i % 2 == 1;
        take_step(job, &group);
    }
    exchange_states(job, &group, true);
}

static bool has_known_floats(const graph_value *value) {
    scaled_constant source;
    return scaled_constant_of(value, &source);
}

static bool recurrent_match(graph_match *found) {
    const graph_node *node = found->last;
    recurrence sizes;
    if ((node->op != &op_lstm && node->op != &op_gru && node->op != &op_rnn) ||
        recurrence_read(node, &sizes, NULL) != PARE_OK || !recurrence_is_usual(node, &sizes)) {
        return false;
    }
    const graph_value *biases = node_input(node, RECURRENT_BIASES);
    found->inputs[0].value = node->inputs[RECURRENT_X];
    found->inputs[1].value = node_input(node, RECURRENT_FIRST_H);
    found->inputs[2].value = node_input(node, RECURRENT_FIRST_C);
    return has_known_floats(node->inputs[RECURRENT_W]) &&
           has_known_floats(node->inputs[RECURRENT_R]) &&
           (biases == NULL || has_known_floats(biases));
}

/* Elements first .. first + count - 1 of a constant, which may be quantized along any axis. */
static void read_known_floats(const graph_value *value, size_t first, size_t count, float *output,
                              size_t output_step) {
    scaled_constant source;
    scaled_constant_of(value, &source);
    const shape *dims = &source.stored->shape;
    for (size_t i = 0; i < count && source.scales == NULL; i++) {
        output[i * output_step] = ((const float *)source.stored->data)[first + i];
    }
    for (size_t i = 0; i < count && source.scales != NULL; i++) {
        const int64_t index = (int64_t)(first + i);
        const size_t place =
            shape_count(&source.scales->shape) == 1
                ? 0
                : (size_t)(index / shape_product(dims, source.axis + 1, dims->rank) %
                           dims->dims[source.axis]);
        output[i * output_step] = (float)(tensor_get_integer(source.stored, index) -
                                          scaled_constant_zero_point(&source, place)) *
                                  scaled_constant_scale(&source, place);
    }
}

/* The rows that the weights multiply are `pitch` apart, and at most `row_limit` at a time. */
static gate_weights pack_gates(plan *work, const recurrent_job *job, const graph_value *value,
                               size_t pitch, size_t row_limit) {
    const size_t size = (size_t)job->sizes.size;
    const size_t depth = (size_t)value->tensor.shape.dims[2];
    const size_t columns = all_columns(job);
    gate_weights packed = {.panels = arena_allocate(
                               &work->memory, columns * depth + KERNEL_SLACK_BYTES, sizeof(float)),
                           .depth = depth,
                           .row_offsets = arena_allocate(&work->memory, row_limit, sizeof(size_t)),
                           .rule = {.biases = arena_allocate(
                                        &work->memory, columns + KERNEL_SLACK_BYTES, sizeof(float)),
                                    .output = {-INFINITY, INFINITY, 0}}};
    for (size_t row = 0; row < row_limit && !work->memory.failed; row++) {
        packed.row_offsets[row] = row * pitch * sizeof(float);
    }
    const size_t stored_rows = (size_t)shape_product(&value->tensor.shape, 0, 2);
    for (size_t row = 0; row < stored_rows && !work->memory.failed; row++) {
        const size_t column = row / size * job->gate_columns + row % size;
        const size_t place = column % job->panel_columns;
        read_known_floats(value, row * depth, depth,
                          packed.panels + (column - place) * depth + place, job->panel_columns);
    }
    return packed;
}

/* A gate's two biases join the input's sums, but for the one that a GRU's reset gate multiplies. */
static void pack_biases(const recurrent_job *job, const graph_value *value) {
    const size_t size = (size_t)job->sizes.size;
    const size_t gate_count = (size_t)job->sizes.kind.gate_count;
    float *joint = (float *)job->of_input.rule.biases;
    for (size_t i = 0; i < (size_t)shape_count(&value->tensor.shape); i++) {
        const size_t gate = i / size % gate_count;
        const bool is_of_state = i / size / gate_count % 2 == 1;
        const size_t direction = i / size / gate_count / 2;
        float bias = 0;
        read_known_floats(value, i, 1, &bias, 1);
        if (job->formula == CELL_GRU && is_of_state && gate == gate_count - 1) {
            job->candidate_biases[direction * job->gate_columns + i % size] = bias;
        } else {
            joint[(direction * gate_count + gate) * job->gate_columns + i % size] += bias;
        }
    }
}

static cell_formula cell_formula_of(const graph_node *node) {
    if (node->op != &op_gru) {
        return node->op == &op_lstm ? CELL_LSTM : CELL_RNN;
    }
    return node_int(node, "linear_before_reset", 0) != 0 ? CELL_GRU : CELL_GRU_UPDATE;
}

static void recurrent_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const tile_shape *tile = &work->kernels->products[PRODUCT_FLOAT].tile;
    recurrent_job job = {.work = work,
                         .formula = cell_formula_of(node),
                         .panel_columns = (size_t)tile->lanes * tile->panel_vectors,
                         .input = self->inputs[0].memory,
                         .first_states = {self->inputs[1].memory, self->inputs[2].memory},
                         .output = self->outputs[0].memory};
    for (size_t i = 1; i < node->output_count; i++) {
        job.last_states[i - 1] = self->outputs[i].memory;
    }
    recurrence_read(node, &job.sizes, NULL);
    const size_t threads = (size_t)work->thread_count;
    const size_t directions = (size_t)job.sizes.direction_count;
    const size_t batch_size = (size_t)job.sizes.batch_size;
    const size_t rows = (size_t)job.sizes.step_count * batch_size;
    job.gate_columns = (size_t)round_up(job.sizes.size, (int64_t)job.panel_columns);
    job.direction_columns = job.gate_columns * job.sizes.kind.gate_count;
    job.row_blocks = (rows + INPUT_BLOCK_ROWS - 1) / INPUT_BLOCK_ROWS;
    job.panel_blocks = MIN(threads, all_columns(&job) / job.panel_columns);
    job.batch_parts = MIN(batch_size, (threads + directions - 1) / directions);

    const size_t item_limit = (batch_size + job.batch_parts - 1) / job.batch_parts;
    job.of_input = pack_gates(work, &job, node->inputs[RECURRENT_W],
                              (size_t)op_input(node, RECURRENT_X)->shape.dims[2], INPUT_BLOCK_ROWS);
    job.of_state = pack_gates(work, &job, node->inputs[RECURRENT_R], job.gate_columns, item_limit);
    job.candidate_biases =
        arena_allocate(&work->memory, directions * job.gate_columns, sizeof(float));
    job.input_sums = plan_temporary(work, rows * all_columns(&job) * sizeof(float));
    if (node_input(node, RECURRENT_BIASES) != NULL && !work->memory.failed) {
        pack_biases(&job, node->inputs[RECURRENT_BIASES]);
    }
    plan_reserve_scratch(work, item_limit * (2 * job.gate_columns + job.direction_columns) *
                                   sizeof(float));

    const int64_t state_macs = (int64_t)rows * shape_count(&op_input(node, RECURRENT_R)->shape);
    operation_info info = {.name = node->name,
                           .method = "recurrent_input",
                           .macs = node->op->count_macs(node) - state_macs};
    plan_add_tasks(work, info, input_product_task, job.row_blocks * job.panel_blocks, &job,
                   sizeof job);
    info = (operation_info){.name = node->name, .method = "recurrent", .macs = state_macs};
    plan_add_tasks(work, info, sequence_task, directions * job.batch_parts, &job, sizeof job);
}

const layer_type recurrent_layer = {"recurrent", recurrent_match, NULL, recurrent_emit};
