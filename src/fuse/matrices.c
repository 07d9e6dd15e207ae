/* Traces series of nodes, and turns them into views and steps. */
#include "fuse/matrices.h"

#include "fuse/curve.h"
#include "ops/matrix.h"
#include "ops/op.h"

#include <math.h>

/* Frames and views. */

matrix_frame matrix_frame_of_product(const graph_node *matmul, int which) {
    matrix_product sizes;
    matrix_product_read(matmul, &sizes, NULL);
    const shape *const stacks[] = {&sizes.a_stack, &sizes.b_stack, &sizes.stack};
    const int64_t lengths[][2] = {
        {sizes.rows, sizes.depth}, {sizes.depth, sizes.columns}, {sizes.rows, sizes.columns}};
    matrix_frame frame = {*stacks[which], sizes.stack, sizes.stack.rank, sizes.stack.rank + 1};
    for (size_t i = 0; i < 2; i++) {
        frame.dims.dims[frame.dims.rank++] = lengths[which][i];
        frame.full.dims[frame.full.rank++] = lengths[which][i];
    }
    return frame;
}

static int64_t step_of_axis(const index_map *axis) {
    return axis->digit_count == 0 ? 1 : axis->digits[0].step;
}

matrix_view matrix_view_of(const index_map *map, const matrix_frame *frame) {
    const index_map full = index_map_broadcast(map, &frame->dims, &frame->full);
    index_map axes[RANK_LIMIT];
    index_map_cut(&full, &frame->full, axes);
    const index_map *rows = &axes[frame->row_axis];
    const index_map *columns = &axes[frame->column_axis];
    matrix_view view = {
        .stack = {.first = full.first,
                  .is_lost = rows->is_lost || rows->digit_count > 1 || columns->digit_count > 1},
        .row_step = step_of_axis(rows),
        .column_step = step_of_axis(columns)};
    axes[0].first = 0;
    for (int axis = 0; axis < frame->full.rank; axis++) {
        if (axis != frame->row_axis && axis != frame->column_axis) {
            index_map_append(&view.stack, &axes[axis]);
        }
    }
    return view;
}

/* The kernels go forwards, along adjacent elements. */
static matrix_view usable_view(const index_map *map, const matrix_frame *frame, bool may_repeat) {
    matrix_view view = matrix_view_of(map, frame);
    const bool is_repeated = may_repeat && view.row_step == 0 && view.column_step == 0;
    view.stack.is_lost |= MIN(view.row_step, view.column_step) < 0 ||
                          !(view.row_step == 1 || view.column_step == 1 || is_repeated);
    return view;
}

static index_map map_in_order(const graph_value *value, int order) {
    const shape *dims = &value->tensor.shape;
    const int64_t *sizes = dims->dims;
    if (order == ORDER_PLAIN) {
        const strides plain = strides_broadcast(dims, dims->rank);
        return index_map_of(dims, &plain);
    }
    if (dims->rank != 4) {
        return (index_map){.is_lost = true};
    }
    return index_map_of(dims,
                        &(strides){{shape_product(dims, 1, 4), 1, sizes[3] * sizes[1], sizes[1]}});
}

static matrix_stack stack_in_frame(const matrix_frame *frame) {
    const int64_t rows = frame->full.dims[frame->row_axis];
    const int64_t columns = frame->full.dims[frame->column_axis];
    return (matrix_stack){.count = shape_count(&frame->full) / MAX(rows * columns, 1),
                          .rows = rows,
                          .columns = columns,
                          .step.factor = 1,
                          .scale = 1};
}

void matrix_stack_transpose(matrix_stack *matrices) {
    const int64_t rows = matrices->rows;
    matrices->rows = matrices->columns;
    matrices->columns = rows;
    for (int order = 0; order < ORDER_COUNT; order++) {
        matrix_view *view = &matrices->views[order];
        *view = (matrix_view){view->stack, view->column_step, view->row_step};
    }
}

/* Element-wise nodes. */

bool uniform_constant(const graph_value *value, float *number) {
    const float *data = value->tensor.data;
    const int64_t count = shape_count(&value->tensor.shape);
    if (data == NULL || value->tensor.type != PARE_FLOAT32 || count == 0) {
        return false;
    }
    *number = data[0];
    int64_t same = 1;
    while (same < count && data[same] == *number) {
        same++;
    }
    return same == count;
}

static bool passes_shape(const graph_node *node, size_t input) {
    return shape_equal(&op_input(node, input)->shape, &op_output(node)->shape) &&
           op_input(node, input)->data == NULL;
}

/* Whether the node multiplies this input by a number, or divides it by one. */
static bool scales_input(const graph_node *node, size_t input, float *factor) {
    const bool divides = node->op == &op_div && input == 0;
    if ((node->op != &op_mul && !divides) || !passes_shape(node, input) ||
        !uniform_constant(node->inputs[1 - input], factor)) {
        return false;
    }
    *factor = divides ? 1 / *factor : *factor;
    return true;
}

static bool is_conversion(const graph_node *node) {
    return (node->op == &op_quantize_linear || node->op == &op_dequantize_linear) &&
           operand_of_conversion(node, &(operand){0});
}

static bool clips_bytes(const graph_node *node) {
    bool fits = node->op == &op_clip && op_output(node)->type == PARE_UINT8;
    for (size_t i = 1; fits && i < node->input_count; i++) {
        fits = node->inputs[i] == NULL || op_input(node, i)->data != NULL;
    }
    return fits;
}

/* Whether the node does the same to each element of this input. */
static bool is_uniform_step(const graph_node *node, size_t input) {
    return (input == 0 && (is_conversion(node) || clips_bytes(node))) ||
           (input < 2 && scales_input(node, input, &(float){0}));
}

static bool combines_with_term(const graph_node *node, size_t input, series_role role) {
    if ((node->op != &op_mul && node->op != &op_add) || op_output(node)->type != PARE_FLOAT32 ||
        !passes_shape(node, input)) {
        return false;
    }
    const bool is_known = op_input(node, 1 - input)->data != NULL;
    return role == SERIES_SCORES || (node->op == &op_mul && (is_known || role == SERIES_WEIGHTS));
}

/* Quantizers may give its two readers of x a DequantizeLinear each. */
static bool is_nan_guard(const graph_node *node) {
    const graph_node *test = node->op == &op_where ? private_producer(node->inputs[0]) : NULL;
    float fill;
    return test != NULL && test->op == &op_is_nan && passes_shape(node, 2) &&
           operand_behind(test->inputs[0]).value == operand_behind(node->inputs[2]).value &&
           uniform_constant(node->inputs[1], &fill) && fill == 0;
}

static bool only_tests_for_nan(const graph_node *reader) {
    const graph_node *next =
        reader->op == &op_dequantize_linear ? value_sole_consumer(reader->outputs[0]) : reader;
    return next != NULL && next->op == &op_is_nan;
}

/* Whether one node alone needs the value, besides the test of such a guard. */
static bool stays_in_series(const graph_value *value, series_role role) {
    return private_producer(value) != NULL ||
           (role == SERIES_WEIGHTS && !value->is_output && value->consumer_count == 2 &&
            (only_tests_for_nan(value->consumers[0]) || only_tests_for_nan(value->consumers[1])));
}

/* Series. */

static const graph_value *series_input(const node_series *series, size_t index) {
    return index + 1 < series->count ? series->values[index + 1] : series->start;
}

static const graph_value *series_end(const node_series *series) {
    return series->count == 0 ? series->start : series->values[0];
}

/* Either input of an Add or a Mul may lead to the goal. `terms_left` bounds that search. */
/* NOLINTNEXTLINE(misc-no-recursion): at most SERIES_NODE_LIMIT deep. */
static bool extend_series(node_series *series, const op_def *goal, series_role role,
                          int terms_left) {
    const graph_value *value = series->start;
    const graph_node *node = value->producer;
    const size_t count = series->count;
    if (node == NULL || value->tensor.data != NULL) {
        return false;
    }
    if (node->op == goal || count == SERIES_NODE_LIMIT) {
        return node->op == goal;
    }
    for (size_t input = 0; input < MIN(node->input_count, 3); input++) {
        const bool is_guard = input == 2 && role == SERIES_WEIGHTS && is_nan_guard(node);
        const bool is_plain = (input == 0 && node_rearranges(node)) || is_uniform_step(node, input);
        if (!(is_guard || is_plain || (terms_left > 0 && combines_with_term(node, input, role))) ||
            !stays_in_series(node->inputs[input], role)) {
            continue;
        }
        series->values[count] = value;
        series->count = count + 1;
        series->start = node->inputs[input];
        if (extend_series(series, goal, role, is_guard ? 0 : terms_left - !is_plain)) {
            return true;
        }
    }
    return false;
}

bool series_from(const graph_value *value, const op_def *op, series_role role, node_series *out) {
    out->start = value;
    out->count = 0;
    return extend_series(out, op, role, MATRIX_TERM_LIMIT);
}

/* From the map of values[first]. */
static index_map follow_back_from(const node_series *series, size_t first, index_map map) {
    for (size_t i = first; i < series->count; i++) {
        map = index_map_follow_back(&map, series->values[i]->producer);
    }
    return map;
}

index_map series_map(const node_series *series, int order) {
    return follow_back_from(series, 0, map_in_order(series_end(series), order));
}

/* Steps. */

/* Builds a list of steps node by node. */
typedef struct step_reader {
    step_list *list;
    operand source;  /* Of a series that starts from bytes, once they are dequantized. */
    bool has_failed; /* The list is full, or a node does what steps cannot. */
} step_reader;

static element_step *last_step(const step_reader *reader) {
    return &reader->list->steps[reader->list->count - 1];
}

static void open_step(step_reader *reader) {
    step_list *list = reader->list;
    reader->has_failed |= list->count == ELEMENT_STEP_LIMIT;
    list->count = MIN(list->count + 1, ELEMENT_STEP_LIMIT);
    *last_step(reader) = (element_step){.scaling.factor = 1, .term_factor = 1};
}

static void scale_step(step_reader *reader, double factor) {
    element_step *step = last_step(reader);
    step->scaling.factor = (float)(step->scaling.factor * factor);
    step->term_factor = (float)(step->term_factor * factor);
    reader->has_failed |= !isnormal(step->scaling.factor) ||
                          (step->kind == COMBINE_ADD && !isnormal(step->term_factor));
}

static void clip_rounding(rounding *rule, const graph_node *clip) {
    for (size_t i = 1; i < clip->input_count; i++) {
        if (clip->inputs[i] != NULL) {
            const float bound = (float)tensor_get(op_input(clip, i), 0) - (float)rule->zero_point;
            rule->low = i == 1 ? MAX(rule->low, bound) : MIN(rule->low, bound);
            rule->high = i == 1 ? MAX(rule->high, bound) : MIN(rule->high, bound);
        }
    }
}

static void read_uniform_step(step_reader *reader, const graph_node *node, size_t input) {
    const size_t count = reader->list->count;
    rounding *rounded = count > 1 ? &reader->list->steps[count - 2].scaling.rule : NULL;
    operand bytes = {0};
    float factor;
    if (scales_input(node, input, &factor)) {
        scale_step(reader, factor);
    } else if (node->op == &op_clip && rounded != NULL) {
        clip_rounding(rounded, node);
    } else if (node->op == &op_clip || !operand_of_conversion(node, &bytes)) {
        reader->has_failed = true;
    } else if (node->op == &op_quantize_linear) {
        scale_step(reader, 1.0 / bytes.scale);
        last_step(reader)->scaling.rounds = true;
        last_step(reader)->scaling.rule = (rounding){
            (float)-bytes.zero_point, (float)(UINT8_MAX - bytes.zero_point), bytes.zero_point};
        open_step(reader);
    } else {
        reader->has_failed |= rounded != NULL && rounded->zero_point != bytes.zero_point;
        reader->source = rounded == NULL ? bytes : reader->source;
        scale_step(reader, bytes.scale);
    }
}

/* Operands. */

/* What a traced value is wanted as. A term is broadcast to the shape of series->values[place], and
 * then taken back to the series' start. */
typedef struct matrix_request {
    const matrix_frame *frame;
    const node_series *series; /* NULL for what is no term. */
    size_t place;
} matrix_request;

static matrix_view view_through(const node_series *moves, const matrix_request *request, int order,
                                bool is_whole) {
    index_map map = map_in_order(moves->start, order);
    for (size_t i = moves->count; i-- > 0;) {
        if (node_moves_by_index(moves->values[i]->producer)) {
            map = index_map_follow(&map, moves->values[i]);
        }
    }
    if (request->series != NULL) {
        map = index_map_broadcast(&map, &series_end(moves)->tensor.shape,
                                  &request->series->values[request->place]->tensor.shape);
        map = follow_back_from(request->series, request->place, map);
    }
    return usable_view(&map, request->frame, request->series != NULL && !is_whole);
}

/* Whether the matrices can be read from the series' start, with one rounding at most. A quantizer
 * that comes before all moves is left to the layer before it. */
static bool read_traced_matrices(const node_series *series, const matrix_request *request,
                                 matrix_stack *out) {
    step_list list = {0};
    step_reader reader = {.list = &list};
    open_step(&reader);
    bool has_moved = false;
    for (size_t i = series->count; i-- > 0;) {
        const graph_node *node = series->values[i]->producer;
        if (node_moves_by_index(node)) {
            has_moved = true;
        } else {
            reader.has_failed |= node->op == &op_quantize_linear && !has_moved;
            read_uniform_step(&reader, node, node->inputs[0] != series_input(series, i));
        }
    }
    if (reader.has_failed || list.count > 2) {
        return false;
    }
    *out = stack_in_frame(request->frame);
    out->stored = reader.source;
    out->stored.value = series->start;
    out->step = list.count == 2 ? list.steps[0].scaling : out->step;
    out->scale = last_step(&reader)->scaling.factor;
    for (int order = 0; order < ORDER_COUNT; order++) {
        out->views[order] = view_through(series, request, order, matrix_stack_is_whole(out));
    }
    return !out->views[ORDER_PLAIN].stack.is_lost;
}

/* The input through which a node passes its elements on unmixed, or NULL. The factor at the end of
 * an activation belongs to that. */
static const graph_value *traced_input(const graph_node *node) {
    for (size_t input = 0; input < MIN(node->input_count, 2); input++) {
        if ((input == 0 && node_moves_by_index(node)) ||
            (is_uniform_step(node, input) &&
             (node->op == &op_dequantize_linear ||
              !curve_of_activation(node, &(curve){0}, &(activation){0})))) {
            return node->inputs[input];
        }
    }
    return NULL;
}

static bool trace_operand(const graph_value *value, const matrix_request *request,
                          matrix_stack *out) {
    node_series series = {.start = value};
    while (series.count < SERIES_NODE_LIMIT && series.start->producer != NULL &&
           series.start->tensor.data == NULL && !series.start->is_output) {
        const graph_value *input = traced_input(series.start->producer);
        if (input == NULL) {
            break;
        }
        series.values[series.count++] = series.start;
        series.start = input;
    }
    while (!read_traced_matrices(&series, request, out)) {
        if (series.count == 0) {
            return false;
        }
        series.start = series.values[--series.count];
    }
    return true;
}

bool matrix_stack_behind(const graph_value *value, const matrix_frame *frame, matrix_stack *out) {
    return trace_operand(value, &(matrix_request){.frame = frame}, out);
}

/* Results. */

static void read_term(step_reader *reader, const matrix_request *request, term_list *terms) {
    const graph_node *node = request->series->values[request->place]->producer;
    const bool is_first = node->inputs[0] == series_input(request->series, request->place);
    if (terms->count == MATRIX_TERM_LIMIT ||
        !trace_operand(node->inputs[is_first], request, &terms->terms[terms->count])) {
        reader->has_failed = true;
        return;
    }
    if (last_step(reader)->kind != COMBINE_FIRST) {
        open_step(reader);
    }
    element_step *step = last_step(reader);
    step->kind = node->op == &op_add ? COMBINE_ADD : COMBINE_MULTIPLY;
    step->term = terms->count++;
    step->term_factor = terms->terms[step->term].scale;
    if (step->kind == COMBINE_MULTIPLY) {
        scale_step(reader, step->term_factor);
    }
}

bool series_steps(const node_series *series, const matrix_frame *frame, step_list *steps,
                  term_list *terms) {
    step_reader reader = {.list = steps};
    steps->count = 0;
    open_step(&reader);
    for (size_t i = series->count; i-- > 0 && !reader.has_failed;) {
        const graph_node *node = series->values[i]->producer;
        const size_t input = node->inputs[0] != series_input(series, i);
        if (is_uniform_step(node, input)) {
            read_uniform_step(&reader, node, input);
        } else if (node->op == &op_add || node->op == &op_mul) {
            read_term(&reader, &(matrix_request){frame, series, i}, terms);
        }
    }
    return !reader.has_failed;
}

bool series_result(const node_series *series, const matrix_frame *frame, step_list *steps,
                   term_list *terms, matrix_stack *result) {
    if (series->start->tensor.type != PARE_FLOAT32 || !series_steps(series, frame, steps, terms)) {
        return false;
    }
    const graph_value *end = series_end(series);
    *result = stack_in_frame(frame);
    result->stored = (operand){.value = end, .is_quantized = end->tensor.type == PARE_UINT8};
    if (result->stored.is_quantized) {
        result->stored.zero_point = steps->steps[steps->count - 2].scaling.rule.zero_point;
    }
    for (int order = 0; order < ORDER_COUNT; order++) {
        const index_map map = series_map(series, order);
        result->views[order] = usable_view(&map, frame, false);
    }
    return !result->views[ORDER_PLAIN].stack.is_lost;
}

bool match_matrices(graph_match *found, const matrix_stack *operands, size_t operand_count,
                    const term_list *terms) {
    if (operand_count + terms->count > found->input_count) {
        return false;
    }
    for (size_t i = 0; i < operand_count + terms->count; i++) {
        found->inputs[i] =
            (i < operand_count ? operands[i] : terms->terms[i - operand_count]).stored;
    }
    return true;
}
