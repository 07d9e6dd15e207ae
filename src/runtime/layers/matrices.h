/* What attention, products of computed matrices and softmax share: reading matrices where they lie,
 * packing them for the matrix kernel, and finishing its sums.
 *
 * That kernel multiplies rows, [rows][depth], by a panel, [depth][columns], into a block of sums,
 * [rows][columns]. A block is finished in place, a column to each lane of the vectors. */
#ifndef PARE_RUNTIME_LAYERS_MATRICES_H
#define PARE_RUNTIME_LAYERS_MATRICES_H

#include "fuse/matrices.h"
#include "kernels/panels.h"
#include "runtime/layers/layers.h"

/* Phase 2: reads the match's inputs as they lie, and writes its output as its readers want it. */
void assign_matrix_layouts(const schedule *order, planned_layer *self, const matrix_stack *operands,
                           size_t operand_count, const term_list *terms,
                           const matrix_stack *output);

/* A matrix_stack in its buffer. */
typedef struct matrix_port {
    const buffer *memory;
    matrix_view view;
    size_t rows;
    size_t columns;
    bool is_bytes;
    int32_t zero_point;
    rescaling step;
} matrix_port;

matrix_port matrix_port_of(const matrix_stack *matrices, const layer_port *port, bool transposes);

/* The same for a term. A constant, such as a table of biases, is turned and converted once. */
matrix_port matrix_term_of(plan *work, const matrix_stack *numbers, const layer_port *port,
                           bool transposes);

/* Some rows and columns of matrix number `place`. */
typedef struct matrix_part {
    size_t place;
    span rows;
    span columns;
} matrix_part;

/* One product's sizes and kind. */
typedef struct multiplication {
    const plan *work;
    product_kind kind;
    size_t word_count;   /* Of the depth. */
    size_t row_bytes;    /* Of the packed rows. */
    size_t *row_offsets; /* One more than the most rows. */

    /* Byte products multiply the stored bytes, so the zero points are taken off afterwards. For
     * that, one more row holds the rows' zero point, and this panel of one vector holds the
     * panel's. It is NULL where that is stored as 0. */
    int32_t row_zero_point;
    int32_t panel_zero_point;
    const void *zero_panel;
} multiplication;

/* Integers if both factors are whole numbers, and otherwise floats or bf16. */
product_kind matrix_product_kind(const plan *work, bool is_whole, size_t depth);

multiplication multiplication_of(plan *work, product_kind kind, size_t row_limit, size_t depth,
                                 int32_t row_zero_point, int32_t panel_zero_point);

/* Of the whole numbers that a port gives. */
static inline int32_t matrix_port_zero_point(const matrix_port *port) {
    return port->step.rounds ? port->step.rule.zero_point : port->zero_point;
}

/* Cuts columns into panels that both products take, of at most `column_limit` or one vector. */
panel_set matrix_panels_of(const multiplication *first, const multiplication *second,
                           size_t columns, size_t column_limit);

/* How many tasks share out the panels of so many blocks of rows. A task packs each block that it
 * has a panel of, so few blocks are cut no more than the threads need. */
size_t matrix_task_count(const plan *work, size_t block_count, size_t panel_count,
                         size_t block_elements);

/* How a task's scratch is laid out. The offsets count bytes. */
typedef struct matrix_scratch {
    size_t bytes;
    size_t spare_at; /* For a packed matrix that is still to be turned. */
    size_t term_at;
} matrix_scratch;

/* Starts the layout, for blocks of up to these sizes and for packing up to so many words. */
matrix_scratch matrix_scratch_of(const plan *work, size_t row_limit, size_t column_limit,
                                 size_t word_limit);

/* What the functions below need of a task. */
typedef struct matrix_task {
    const kernel_set *kernels;
    char *scratch;
    const matrix_scratch *layout;
    const matrix_port *terms;
} matrix_task;

/* The words that packing a matrix of these sizes may take, in either direction. */
size_t matrix_packed_words(const plan *work, size_t rows, size_t columns);

/* Packs part of a port, [rows][depth], as the rows of a product. */
void matrix_pack_rows(const matrix_task *task, const multiplication *how, const matrix_port *port,
                      const matrix_part *part, char *packed);

/* Packs part of a port, [depth][columns], as a panel that is `width` columns wide. */
void matrix_pack_panel(const matrix_task *task, product_kind kind, const matrix_port *port,
                       const matrix_part *part, size_t width, void *packed);

/* Part of a matrix in the scratch, as floats or as the sums of a product. */
typedef struct matrix_block {
    matrix_part part;
    size_t width; /* The columns, rounded up to whole vectors. */
    void *data;

    /* What the next step must do first, after which they are cleared. */
    bool is_integer;
    const int32_t *column_zeros;
    const int32_t *row_zeros;
    const float *column_factors;
} matrix_block;

/* Prepares what each byte product of these rows needs, in room for one vector more than the rows.
 * Returns it, or NULL if there is no need. */
const int32_t *matrix_row_zeros(const multiplication *how, const char *rows, size_t row_count,
                                int32_t *room);

/* Fills the block, which has room for one more row. */
void matrix_multiply(const multiplication *how, const char *rows, const int32_t *row_zeros,
                     const void *weights, matrix_block *sums);

/* Leaves floats. `largest` may be NULL; it gets each column's after the last step. */
void matrix_apply_steps(const matrix_task *task, const element_step *steps, size_t count,
                        matrix_block *block, float *largest);

/* Applies the steps, and stores the block. */
void matrix_write(const matrix_task *task, const step_list *steps, matrix_block *block,
                  const matrix_port *output);

/* Multiplies what goes into the steps. */
static inline void step_list_scale(step_list *list, float factor) {
    list->steps[0].scaling.factor *= factor;
}

#endif
