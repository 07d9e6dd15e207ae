/* Packs, multiplies and finishes computed matrices. */
#include "runtime/layers/matrices.h"

#include "ops/op.h"

#include <string.h>

/* No sum of this many products of bytes passes an int32. */
#define WHOLE_DEPTH_LIMIT (INT32_MAX / (UINT8_MAX * UINT8_MAX))

/* How many element-wise nodes may lie between an output and the convolution that reads it. */
#define LAYOUT_LOOKAHEAD 4

/* Layouts and ports. */

static bool has_channels_last_view(const matrix_stack *matrices) {
    return !matrices->views[ORDER_CHANNELS_LAST].stack.is_lost;
}

static bool leads_to_convolution(const graph_value *value) {
    for (int hop = 0; hop <= LAYOUT_LOOKAHEAD && value->consumer_count > 0; hop++) {
        const graph_node *reader = value->consumers[0];
        if (!op_is_elementwise(reader->op)) {
            return reader->op == &op_conv || reader->op == &op_conv_transpose;
        }
        value = reader->outputs[0];
    }
    return false;
}

void assign_matrix_layouts(const schedule *order, planned_layer *self, const matrix_stack *operands,
                           size_t operand_count, const term_list *terms,
                           const matrix_stack *output) {
    for (size_t i = 0; i < operand_count + terms->count; i++) {
        const matrix_stack *input =
            i < operand_count ? &operands[i] : &terms->terms[i - operand_count];
        if (has_channels_last_view(input)) {
            self->inputs[i].layout = schedule_layout_at_hand(order, input->stored.value);
        }
    }
    if (has_channels_last_view(output) && leads_to_convolution(output->stored.value)) {
        self->outputs[0].layout = LAYOUT_CHANNELS_LAST;
    }
}

matrix_port matrix_port_of(const matrix_stack *matrices, const layer_port *port, bool transposes) {
    matrix_stack own = *matrices;
    if (transposes) {
        matrix_stack_transpose(&own);
    }
    return (matrix_port){
        .memory = port->memory,
        .view = own.views[port->layout == LAYOUT_PLAIN ? ORDER_PLAIN : ORDER_CHANNELS_LAST],
        .rows = (size_t)own.rows,
        .columns = (size_t)own.columns,
        .is_bytes = own.stored.is_quantized,
        .zero_point = own.stored.zero_point,
        .step = own.step};
}

static size_t span_length(span range) {
    return range.end - range.first;
}

static char *part_start(const matrix_port *port, const matrix_part *part) {
    const matrix_view *view = &port->view;
    const int64_t offset = index_map_offset(&view->stack, (int64_t)part->place) +
                           (int64_t)part->rows.first * view->row_step +
                           (int64_t)part->columns.first * view->column_step;
    return (char *)port->memory->data + offset * (port->is_bytes ? 1 : (int64_t)sizeof(float));
}

/* Planning. */

product_kind matrix_product_kind(const plan *work, bool is_whole, size_t depth) {
    if (is_whole && depth <= WHOLE_DEPTH_LIMIT) {
        return kernel_set_can_multiply(work->kernels, work->features, PRODUCT_BYTES)
                   ? PRODUCT_BYTES
                   : PRODUCT_INT16;
    }
    return work->allows_bfloat16 &&
                   kernel_set_can_multiply(work->kernels, work->features, PRODUCT_BFLOAT16)
               ? PRODUCT_BFLOAT16
               : PRODUCT_FLOAT;
}

static size_t whole_vectors(const kernel_set *kernels, size_t count) {
    return (size_t)round_up((int64_t)count, kernels->lanes);
}

multiplication multiplication_of(plan *work, product_kind kind, size_t row_limit, size_t depth,
                                 int32_t row_zero_point, int32_t panel_zero_point) {
    multiplication how = {.work = work,
                          .kind = kind,
                          .word_count = (size_t)divide_up((int64_t)depth, product_depth(kind)),
                          .row_zero_point = row_zero_point,
                          .panel_zero_point = panel_zero_point};
    how.row_bytes = whole_vectors(work->kernels, how.word_count) * WORD_BYTES;
    how.row_offsets = arena_allocate(&work->memory, row_limit + 1, sizeof(size_t));
    for (size_t row = 0; row <= row_limit && how.row_offsets != NULL; row++) {
        how.row_offsets[row] = row * how.row_bytes;
    }
    if (kind == PRODUCT_BYTES && panel_zero_point != -INT8_MIN) {
        const size_t bytes = how.word_count * (size_t)work->kernels->lanes * WORD_BYTES;
        void *zeros = arena_allocate(&work->memory, bytes + KERNEL_SLACK_BYTES, 1);
        how.zero_panel = zeros == NULL ? NULL : memset(zeros, panel_zero_point + INT8_MIN, bytes);
    }
    work->parts.has_integer_products |= product_is_integer(kind);
    return how;
}

panel_set matrix_panels_of(const multiplication *first, const multiplication *second,
                           size_t columns, size_t column_limit) {
    const product_kernels *rows = first->work->kernels->products;
    product_kernels narrowest = rows[first->kind];
    tile_shape *tile = &narrowest.tile;
    const int vectors = MIN(tile->panel_vectors, rows[second->kind].tile.panel_vectors);
    tile->panel_vectors = (int)CLAMP(column_limit / (size_t)tile->lanes, 1, (size_t)vectors);
    return panel_set_of(&narrowest, columns, 1, first->word_count);
}

size_t matrix_task_count(const plan *work, size_t block_count, size_t panel_count,
                         size_t block_elements) {
    const size_t threads = (size_t)work->thread_count;
    const size_t limit = block_count >= 8 * threads ? block_count : threads;
    return plan_task_count(work, 8 * block_count * block_elements,
                           MIN(limit, block_count * panel_count));
}

size_t matrix_packed_words(const plan *work, size_t rows, size_t columns) {
    return whole_vectors(work->kernels, rows + 1) * whole_vectors(work->kernels, columns);
}

matrix_scratch matrix_scratch_of(const plan *work, size_t row_limit, size_t column_limit,
                                 size_t word_limit) {
    const size_t block_words = matrix_packed_words(work, row_limit, column_limit);
    matrix_scratch pieces = {0};
    pieces.spare_at = scratch_piece(&pieces.bytes, MAX(block_words, word_limit) * WORD_BYTES);
    pieces.term_at = scratch_piece(&pieces.bytes, block_words * WORD_BYTES);
    return pieces;
}

/* Packing. A line is a row of the product's rows, or a column of its panel. */

typedef struct line_set {
    size_t count;
    size_t depth;
    int64_t line_step;
    int64_t depth_step;
} line_set;

/* Writes [words][lines] for a panel, and otherwise [lines][words]. The kernel that follows the
 * adjacent elements gives one of those, and a transposition of its words the other. */
static void pack_lines(const matrix_task *task, word_packing job, line_set lines, bool is_panel) {
    const kernel_set *kernels = task->kernels;
    const bool is_along = lines.depth_step == 1 && !(is_panel && lines.line_step == 1);
    void (*const pack_some)(const word_packing *) =
        is_along ? kernels->pack_along : kernels->pack_across;
    job.fills_words = true;
    job.size = is_along ? (block_size){lines.count, lines.depth, (size_t)lines.line_step}
                        : (block_size){lines.depth, lines.count, (size_t)lines.depth_step};
    if (is_along != is_panel) {
        pack_some(&job);
        return;
    }
    char *target = job.output;
    const size_t target_stride = job.output_row_bytes / WORD_BYTES;
    if (job.kind == PRODUCT_FLOAT && !job.input.is_bytes && !job.step.rounds) {
        kernels->floats.transpose(job.input.data, job.size, target, target_stride);
        return;
    }
    const size_t word_count = (size_t)divide_up((int64_t)lines.depth, product_depth(job.kind));
    block_size packed = {is_along ? lines.count : word_count, is_along ? word_count : lines.count,
                         0};
    packed.stride = whole_vectors(kernels, packed.columns);
    job.output = task->scratch + task->layout->spare_at;
    job.output_row_bytes = packed.stride * WORD_BYTES;
    pack_some(&job);
    kernels->floats.transpose(job.output, packed, target, target_stride);
}

static word_packing packing_of(product_kind kind, const matrix_port *port,
                               const matrix_part *part) {
    return (word_packing){.kind = kind,
                          .input = {part_start(port, part), port->is_bytes, port->zero_point},
                          .step = port->step,
                          .zero_point = matrix_port_zero_point(port)};
}

void matrix_pack_rows(const matrix_task *task, const multiplication *how, const matrix_port *port,
                      const matrix_part *part, char *packed) {
    const line_set lines = {span_length(part->rows), span_length(part->columns),
                            port->view.row_step, port->view.column_step};
    word_packing job = packing_of(how->kind, port, part);
    job.output = packed;
    job.output_row_bytes = how->row_bytes;
    pack_lines(task, job, lines, false);
    if (how->kind == PRODUCT_BYTES) {
        memset(packed + lines.count * how->row_bytes, how->row_zero_point, how->row_bytes);
    }
}

void matrix_pack_panel(const matrix_task *task, product_kind kind, const matrix_port *port,
                       const matrix_part *part, size_t width, void *packed) {
    const line_set lines = {span_length(part->columns), span_length(part->rows),
                            port->view.column_step, port->view.row_step};
    word_packing job = packing_of(kind, port, part);
    job.is_signed = true;
    job.output = packed;
    job.output_row_bytes = width * WORD_BYTES;

    /* What the scratch held could be denormal floats in the spare columns, which are slow. */
    if (lines.count < width && !product_is_integer(kind)) {
        memset(packed, 0,
               (size_t)divide_up((int64_t)lines.depth, product_depth(kind)) * job.output_row_bytes);
    }
    pack_lines(task, job, lines, true);
}

/* The stack of a copy that has each of its different matrices once, so many elements apart. */
static index_map stack_without_repeats(const index_map *stack, size_t elements, size_t *total) {
    index_map dense = *stack;
    dense.first = 0;
    *total = elements;
    for (int i = dense.digit_count - 1; i >= 0; i--) {
        if (dense.digits[i].step != 0) {
            dense.digits[i].step = (int64_t)*total;
            *total *= (size_t)dense.digits[i].size;
        }
    }
    return dense;
}

/* Floats are, if their columns are adjacent or all the same. */
static bool is_read_in_place(const matrix_port *numbers) {
    return !numbers->is_bytes && !numbers->step.rounds && numbers->view.column_step <= 1;
}

matrix_port matrix_term_of(plan *work, const matrix_stack *numbers, const layer_port *port,
                           bool transposes) {
    const matrix_port given = matrix_port_of(numbers, port, transposes);
    if (is_read_in_place(&given) || port->value->tensor.data == NULL || given.memory == NULL) {
        return given;
    }
    const bool has_one_row = given.view.row_step == 0;
    const size_t rows = has_one_row ? 1 : given.rows;
    const size_t width = whole_vectors(work->kernels, given.columns);
    size_t total;
    matrix_port ready = {.view = {stack_without_repeats(&given.view.stack, rows * width, &total),
                                  has_one_row ? 0 : (int64_t)width, 1},
                         .rows = given.rows,
                         .columns = given.columns};
    ready.memory = plan_constant(work, total * sizeof(float));

    arena scratch = {0};
    const matrix_scratch pieces = matrix_scratch_of(work, rows, width, 0);
    const matrix_task task = {work->kernels, arena_allocate(&scratch, pieces.bytes, 1), &pieces,
                              NULL};
    work->memory.failed |= scratch.failed;
    const char *packed_end = NULL;
    for (size_t place = 0; place < (size_t)numbers->count && !work->memory.failed; place++) {
        const matrix_part part = {place, {0, rows}, {0, given.columns}};
        char *target = part_start(&ready, &part);
        if (packed_end == NULL || target >= packed_end) {
            matrix_pack_panel(&task, PRODUCT_FLOAT, &given, &part, width, target);
            packed_end = target + rows * width * sizeof(float);
        }
    }
    arena_release(&scratch);
    return ready;
}

/* Multiplying. */

static void multiply_packed(const multiplication *how, const char *rows, size_t row_count,
                            const void *weights, size_t width, void *sums) {
    static const size_t no_offset = 0;
    const kernel_set *kernels = how->work->kernels;
    kernels->products[how->kind].multiply(
        &(product){.input = rows,
                   .row_offsets = how->row_offsets,
                   .row_count = row_count + (how->kind == PRODUCT_BYTES),
                   .segment_offsets = &no_offset,
                   .segment_count = 1,
                   .word_count = how->word_count,
                   .weights = weights,
                   .vector_count = (int)width / kernels->lanes,
                   .sums = sums,
                   .upcoming = weights});
}

const int32_t *matrix_row_zeros(const multiplication *how, const char *rows, size_t row_count,
                                int32_t *room) {
    if (how->zero_panel == NULL) {
        return NULL;
    }
    multiply_packed(how, rows, row_count, how->zero_panel, (size_t)how->work->kernels->lanes, room);
    return room;
}

void matrix_multiply(const multiplication *how, const char *rows, const int32_t *row_zeros,
                     const void *weights, matrix_block *sums) {
    const size_t row_count = span_length(sums->part.rows);
    multiply_packed(how, rows, row_count, weights, sums->width, sums->data);
    sums->is_integer = product_is_integer(how->kind);
    sums->row_zeros = row_zeros;
    if (how->kind == PRODUCT_BYTES) {
        sums->column_zeros = (const int32_t *)sums->data + row_count * sums->width;
    }
}

/* Finishing. */

static void point_at_term(const matrix_task *task, const matrix_port *port,
                          const matrix_block *block, rescale_block *job) {
    if (is_read_in_place(port)) {
        job->terms = (const float *)part_start(port, &block->part);
        job->term_row_step = port->view.row_step;
        job->is_term_repeated = port->view.column_step == 0;
        return;
    }
    float *packed = (float *)(task->scratch + task->layout->term_at);
    matrix_pack_panel(task, PRODUCT_FLOAT, port, &block->part, block->width, packed);
    job->terms = packed;
    job->term_row_step = (ptrdiff_t)block->width;
}

void matrix_apply_steps(const matrix_task *task, const element_step *steps, size_t count,
                        matrix_block *block, float *largest) {
    for (size_t i = 0; i < count; i++) {
        rescale_block job = {.data = block->data,
                             .size = {span_length(block->part.rows), block->width, block->width},
                             .is_integer = block->is_integer,
                             .column_zeros = block->column_zeros,
                             .row_zeros = block->row_zeros,
                             .column_factors = block->column_factors,
                             .step = steps[i].scaling,
                             .kind = steps[i].kind,
                             .term_factor = steps[i].term_factor};
        job.largest = largest;
        if (steps[i].kind != COMBINE_FIRST) {
            point_at_term(task, &task->terms[steps[i].term], block, &job);
        }
        task->kernels->rescale(&job);
        *block = (matrix_block){.part = block->part, .width = block->width, .data = block->data};
    }
}

/* Writes each column of a block as bytes, `stride` apart. Where they fill whole words, they are
 * rounded first, which leaves a quarter as much to turn. */
static void write_turned_bytes(const matrix_task *task, word_packing job, size_t stride) {
    const kernel_set *kernels = task->kernels;
    const block_size size = job.size;
    char *spare = task->scratch + task->layout->spare_at;
    if (size.rows % WORD_BYTES == 0 && stride % WORD_BYTES == 0) {
        char *target = job.output;
        job.output = spare;
        job.output_row_bytes = size.stride * WORD_BYTES;
        kernels->pack_across(&job);
        kernels->floats.transpose(spare,
                                  (block_size){size.rows / WORD_BYTES, size.columns, size.stride},
                                  target, stride / WORD_BYTES);
        return;
    }
    const size_t turned_stride = whole_vectors(kernels, size.rows);
    kernels->floats.transpose(job.input.data, size, spare, turned_stride);
    job.input.data = spare;
    job.size = (block_size){size.columns, size.rows, turned_stride};
    job.output_row_bytes = stride;
    kernels->pack_along(&job);
}

void matrix_write(const matrix_task *task, const step_list *steps, matrix_block *block,
                  const matrix_port *output) {
    const kernel_set *kernels = task->kernels;
    word_packing job = {
        .kind = output->is_bytes ? PRODUCT_BYTES : PRODUCT_FLOAT,
        .input.data = block->data,
        .size = {span_length(block->part.rows), span_length(block->part.columns), block->width},
        .zero_point = output->zero_point,
        .output = part_start(output, &block->part)};

    /* Before bytes, the last step does nothing, and the rounding is done as they are stored. */
    step_list own = *steps;
    if (output->is_bytes) {
        rescaling *last = &own.steps[--own.count - 1].scaling;
        job.step = (rescaling){1, true, last->rule};
        last->rounds = false;
    }
    matrix_apply_steps(task, own.steps, own.count, block, NULL);

    if (output->view.column_step == 1 && (job.size.columns > 1 || output->view.row_step != 1)) {
        job.output_row_bytes =
            (size_t)output->view.row_step * (output->is_bytes ? 1 : sizeof(float));
        kernels->pack_along(&job);
    } else if (output->is_bytes) {
        write_turned_bytes(task, job, (size_t)output->view.column_step);
    } else {
        kernels->floats.transpose(block->data, job.size, job.output,
                                  (size_t)output->view.column_step);
    }
}
