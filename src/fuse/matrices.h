/* Reads the nodes around a product of computed tensors, or around a softmax, by what they mean.
 * Whatever their order, they do two things: they move elements, which an index map follows; and
 * they scale, add to and round each element, which a list of steps describes. */
#ifndef PARE_FUSE_MATRICES_H
#define PARE_FUSE_MATRICES_H

#include "fuse/index_map.h"
#include "fuse/match.h"
#include "kernels/rows.h"

/* Takes a tensor as a stack of matrices. `dims` is its shape, perhaps with axes joined. Broadcast
 * to `full`, two axes are the rows and the columns, and the others count the stack. */
typedef struct matrix_frame {
    shape dims;
    shape full;
    int row_axis;
    int column_axis;
} matrix_frame;

/* The frames of a MatMul's two inputs, and of its output as number 2. */
matrix_frame matrix_frame_of_product(const graph_node *matmul, int which);

/* Where the elements of a stack of matrices lie, counted in elements. The step along an axis of
 * length 1 is 1. */
typedef struct matrix_view {
    index_map stack;
    int64_t row_step;
    int64_t column_step;
} matrix_view;

/* Its stack is lost unless the rows and the columns have one step each. */
matrix_view matrix_view_of(const index_map *map, const matrix_frame *frame);

/* The two orders in which a tensor may lie: its own, and with axis 1 of four last. */
enum {
    ORDER_PLAIN,
    ORDER_CHANNELS_LAST,
    ORDER_COUNT
};

/* A stack of matrices within a tensor that is read or written. An element stands for
 * scale * step(float, or byte - zero point). */
typedef struct matrix_stack {
    operand stored;
    int64_t count;
    int64_t rows;
    int64_t columns;
    rescaling step; /* It rounds, or does nothing. */
    float scale;

    /* Each has the step 1 along the rows or the columns; a term of plain floats may instead have
     * the step 0 along both. That of ORDER_CHANNELS_LAST may be lost. */
    matrix_view views[ORDER_COUNT];
} matrix_stack;

void matrix_stack_transpose(matrix_stack *matrices);

static inline bool matrix_stack_is_whole(const matrix_stack *matrices) {
    return matrices->stored.is_quantized || matrices->step.rounds;
}

/* Traces a value back, as far as is useful, to the tensor that it is moved, scaled or converted
 * from. False only for a frame that does not fit the value. */
bool matrix_stack_behind(const graph_value *value, const matrix_frame *frame, matrix_stack *out);

#define ELEMENT_STEP_LIMIT 6
#define MATRIX_TERM_LIMIT 3

/* y = x * factor; then y + term * term_factor, or y * term; then the rounding. */
typedef struct element_step {
    rescaling scaling;
    combination kind; /* COMBINE_FIRST where there is no term. */
    size_t term;      /* Its place in the term_list. */
    float term_factor;
} element_step;

/* Never empty, and the last step does not round. */
typedef struct step_list {
    element_step steps[ELEMENT_STEP_LIMIT];
    size_t count;
} step_list;

/* The tensors that steps add or multiply by, each broadcast to the matrices that it applies to. The
 * steps take over their scales. */
typedef struct term_list {
    matrix_stack terms[MATRIX_TERM_LIMIT];
    size_t count;
} term_list;

#define SERIES_NODE_LIMIT 32

/* Nodes that each read the one before. */
typedef struct node_series {
    const graph_value *start;
    const graph_value *values[SERIES_NODE_LIMIT]; /* What the nodes make, last first. */
    size_t count;
} node_series;

/* What a series may hold, besides nodes that rearrange, scale and convert. */
typedef enum series_role {
    SERIES_OUTPUT,  /* Products with constants. */
    SERIES_WEIGHTS, /* Products with any tensor, and PyTorch's Where(IsNaN(x), 0, x). */
    SERIES_SCORES,  /* Sums and products with any tensor. */
} series_role;

/* The series from an output of `op` to the value. No other node needs a value before the last.
 * False if there is none. */
bool series_from(const graph_value *value, const op_def *op, series_role role, node_series *out);

/* Where the elements of the series' start lie in its last value, if that lies in this order. */
index_map series_map(const node_series *series, int order);

/* What a series from floats does to each element. `frame` is that of its start, and the terms are
 * appended. If it ends in bytes, the last step does nothing. False where the lists are too short.
 */
bool series_steps(const node_series *series, const matrix_frame *frame, step_list *steps,
                  term_list *terms);

/* The same, and the matrices of its start as they lie in its last value. */
bool series_result(const node_series *series, const matrix_frame *frame, step_list *steps,
                   term_list *terms, matrix_stack *result);

/* Whether all elements of a known float tensor are one number, and which. */
bool uniform_constant(const graph_value *value, float *number);

/* Makes these the match's inputs: the operands, then the terms. False if it has no room. */
bool match_matrices(graph_match *found, const matrix_stack *operands, size_t operand_count,
                    const term_list *terms);

#endif
