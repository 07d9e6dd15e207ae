/* Finds attention backwards: from its output to the second MatMul, from one input of that to a
 * Softmax, and from there to the first MatMul. */
#include "fuse/attention.h"

#include "fuse/linear.h"
#include "ops/op.h"

/* A softmax takes the axes after its own as one, unless the last is long enough by itself. */
#define SOFTMAX_LEAST_COLUMNS 64

static bool read_factor(const graph_node *matmul, int which, matrix_stack *out) {
    const matrix_frame frame = matrix_frame_of_product(matmul, which);
    return op_input(matmul, 0)->type == PARE_FLOAT32 &&
           matrix_stack_behind(matmul->inputs[which], &frame, out);
}

/* Attention. */

static matrix_frame frame_swapped_if(bool swaps, matrix_frame frame) {
    return swaps ? (matrix_frame){frame.dims, frame.full, frame.column_axis, frame.row_axis}
                 : frame;
}

/* Whether a series takes each matrix of its start to the matrix of the same number in its last
 * value, row to row. The frames may swap their last two axes. */
static bool keeps_matrices(const node_series *series, const matrix_frame *start,
                           const matrix_frame *end) {
    const int64_t rows = end->full.dims[end->row_axis];
    const int64_t columns = end->full.dims[end->column_axis];
    const bool is_swapped = end->row_axis > end->column_axis;
    const index_map map = series_map(series, ORDER_PLAIN);
    const matrix_view view = matrix_view_of(&map, start);
    return !view.stack.is_lost && shape_count(&end->full) == shape_count(&start->full) &&
           start->full.dims[start->row_axis] == rows &&
           start->full.dims[start->column_axis] == columns &&
           (rows == 1 || view.row_step == (is_swapped ? 1 : columns)) &&
           (columns == 1 || view.column_step == (is_swapped ? rows : 1)) &&
           (view.stack.digit_count == 0 ||
            (view.stack.digit_count == 1 && view.stack.digits[0].step == rows * columns));
}

/* From the first MatMul to the Softmax, whose frame has the queries as rows. */
static bool read_scores(const graph_node *softmax, const matrix_frame *softmax_frame,
                        attention_parts *out) {
    node_series series;
    if (private_producer(softmax->inputs[0]) == NULL ||
        !series_from(softmax->inputs[0], &op_matmul, SERIES_SCORES, &series)) {
        return false;
    }
    const graph_node *matmul = out->score_product = series.start->producer;
    for (int query_side = 0; query_side < 2; query_side++) {
        const matrix_frame frame =
            frame_swapped_if(query_side == 1, matrix_frame_of_product(matmul, 2));
        if (keeps_matrices(&series, &frame, softmax_frame) &&
            read_factor(matmul, query_side, &out->operands[ATTENTION_QUERIES]) &&
            read_factor(matmul, 1 - query_side, &out->operands[ATTENTION_KEYS])) {
            matrix_stack_transpose(
                &out->operands[query_side == 0 ? ATTENTION_KEYS : ATTENTION_QUERIES]);
            return series_steps(&series, &frame, &out->score_steps, &out->terms);
        }
    }
    return false;
}

/* From the Softmax to one input of the second MatMul, and all before it. */
static bool read_weights(const graph_node *matmul, int side, attention_parts *out) {
    node_series series;
    if (private_producer(matmul->inputs[side]) == NULL ||
        !series_from(matmul->inputs[side], &op_softmax, SERIES_WEIGHTS, &series)) {
        return false;
    }
    const graph_node *softmax = series.start->producer;
    const shape *dims = &op_output(softmax)->shape;
    const int key_axis = op_axis(softmax, -1, dims->rank);
    if (dims->rank < 2 || key_axis < dims->rank - 2) {
        return false;
    }
    const int query_axis = key_axis == dims->rank - 1 ? dims->rank - 2 : dims->rank - 1;
    const matrix_frame frame = {*dims, *dims, query_axis, key_axis};
    const matrix_frame as_factor =
        frame_swapped_if(side == 1, matrix_frame_of_product(matmul, side));
    out->terms.count = 0;
    out->zeroes_nan = false;
    for (size_t i = 0; i < series.count; i++) {
        out->zeroes_nan |= series.values[i]->producer->op == &op_where;
    }
    return keeps_matrices(&series, &frame, &as_factor) && read_scores(softmax, &frame, out) &&
           series_steps(&series, &frame, &out->weight_steps, &out->terms);
}

bool attention_ending_at(const graph_node *last, attention_parts *out) {
    node_series series;
    if (!series_from(last->outputs[0], &op_matmul, SERIES_OUTPUT, &series)) {
        return false;
    }
    const graph_node *matmul = series.start->producer;
    for (int side = 0; side < 2; side++) {
        if (read_weights(matmul, side, out) &&
            read_factor(matmul, 1 - side, &out->operands[ATTENTION_VALUES])) {
            if (side == 1) {
                matrix_stack_transpose(&out->operands[ATTENTION_VALUES]);
            }
            const matrix_frame frame =
                frame_swapped_if(side == 1, matrix_frame_of_product(matmul, 2));
            return series_result(&series, &frame, &out->output_steps, &out->terms, &out->output);
        }
    }
    return false;
}

/* Its parts. */

bool product_ending_at(const graph_node *last, product_parts *out) {
    node_series series;
    if (!series_from(last->outputs[0], &op_matmul, SERIES_OUTPUT, &series)) {
        return false;
    }
    const graph_node *matmul = out->product = series.start->producer;
    const bool is_dense = op_input(matmul, 1)->shape.rank == 2 &&
                          scaled_constant_of(matmul->inputs[1], &(scaled_constant){0});
    const matrix_frame frame = matrix_frame_of_product(matmul, 2);
    out->terms.count = 0;
    return (!is_dense || matmul == last) && read_factor(matmul, 0, &out->factors[0]) &&
           read_factor(matmul, 1, &out->factors[1]) &&
           series_result(&series, &frame, &out->output_steps, &out->terms, &out->output);
}

/* With fewer channels, empty lanes cost more than turning the image round. */
#define SOFTMAX_LEAST_CHANNELS 4

/* The rows are the softmax's axis. The columns are the axes after it, or else those before. Along
 * the width of a convolution's image they are its channels, which suits either layout. */
static matrix_frame frame_of_softmax(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const int axis = op_axis(node, -1, dims->rank);
    const graph_node *source = node->inputs[0]->producer;
    if (dims->rank == 4 && axis == 3 && dims->dims[1] >= SOFTMAX_LEAST_CHANNELS && source != NULL &&
        source->op == &op_conv) {
        return (matrix_frame){*dims, *dims, 3, 1};
    }
    const int64_t inner = shape_product(dims, axis + 1, dims->rank);
    const int64_t last = shape_row_length(dims);
    const int64_t columns = inner > 1 && last >= SOFTMAX_LEAST_COLUMNS ? last : MAX(inner, 1);
    const shape joined =
        SHAPE(shape_product(dims, 0, axis), dims->dims[axis], inner / columns, columns);
    return (matrix_frame){joined, joined, 1, inner > 1 ? 3 : 0};
}

bool softmax_ending_at(const graph_node *last, softmax_parts *out) {
    node_series series;
    if (!series_from(last->outputs[0], &op_softmax, SERIES_OUTPUT, &series) &&
        !series_from(last->outputs[0], &op_log_softmax, SERIES_OUTPUT, &series)) {
        return false;
    }
    out->softmax = series.start->producer;
    const matrix_frame frame = frame_of_softmax(out->softmax);
    out->terms.count = 0;
    return matrix_stack_behind(out->softmax->inputs[0], &frame, &out->input) &&
           series_result(&series, &frame, &out->output_steps, &out->terms, &out->output);
}
