/* Sequences whose lengths and positions are known as the model loads, which is how PyTorch writes
 * chunk, unbind and stack. Each becomes a SequenceConstruct node of its tensors. Its readers take
 * them from there, and the node is then dead code. */
#include "passes/import/expansion.h"

#define LISTED_TENSOR_LIMIT 1000000

static const op_def *construct_operator(void) {
    return import_find_operator("", "SequenceConstruct");
}

/* The node whose inputs are the tensors of this node's first input. */
static pare_status find_items(const expansion *work, const graph_node **items) {
    *items = value_producer(expansion_input(work, 0));
    return *items != NULL && (*items)->op == construct_operator()
               ? PARE_OK
               : expansion_refuse(work, "its sequence must be known as the model loads");
}

static pare_status count_items(const expansion *work, size_t count) {
    *work->listed_count += count;
    return *work->listed_count <= LISTED_TENSOR_LIMIT
               ? PARE_OK
               : expansion_refuse(work, "the model's sequences are past the limit of %d tensors",
                                  LISTED_TENSOR_LIMIT);
}

/* Yields an empty sequence, for the caller to append to. */
static graph_node *yield_sequence(expansion *work) {
    work->results[0] = expansion_apply(work, construct_operator(), NULL, 0);
    return value_producer(work->results[0]);
}

static void append_item(const expansion *work, graph_node *sequence, graph_value *item) {
    if (sequence != NULL) {
        node_set_input(work->network, sequence, sequence->input_count, item);
    }
}

/* A position may count from the end. Without the input, it is the last one allowed. */
static pare_status read_position(const expansion *work, size_t input, size_t length,
                                 size_t allowed_count, size_t *position) {
    const graph_value *given = expansion_input(work, input);
    if (given != NULL && (!value_is_settled(given) || shape_count(&given->tensor.shape) != 1)) {
        return expansion_refuse(work, "its position must be known as the model loads");
    }
    int64_t index =
        given == NULL ? (int64_t)allowed_count - 1 : tensor_get_integer(&given->tensor, 0);
    index += index < 0 ? (int64_t)length : 0;
    if (index < 0 || index >= (int64_t)allowed_count) {
        return error_set(work->error, PARE_BAD_FILE, "its position is outside its sequence");
    }
    *position = (size_t)index;
    return PARE_OK;
}

static pare_status expand_construct(expansion *work) {
    return expansion_refuse(work, "a sequence can only be indexed, edited or joined");
}

static pare_status expand_empty(expansion *work) {
    yield_sequence(work);
    return PARE_OK;
}

static pare_status expand_at(expansion *work) {
    const graph_node *items;
    size_t position;
    TRY(find_items(work, &items));
    TRY(read_position(work, 1, items->input_count, items->input_count, &position));
    return expansion_yield(work, items->inputs[position]);
}

static pare_status expand_length(expansion *work) {
    const graph_node *items;
    TRY(find_items(work, &items));
    return expansion_yield(work, new_integer(work, (int64_t)items->input_count));
}

/* Inserts the tensor at the position that an input gives; without a tensor, erases what is there.
 */
static pare_status yield_edited(expansion *work, graph_value *inserted, size_t position_input) {
    const graph_node *items;
    size_t position;
    TRY(find_items(work, &items));
    const size_t length = items->input_count;
    TRY(read_position(work, position_input, length, length + (inserted != NULL), &position));
    TRY(count_items(work, length));
    graph_node *sequence = yield_sequence(work);
    for (size_t i = 0; i <= length; i++) {
        if (i == position && inserted != NULL) {
            append_item(work, sequence, inserted);
        }
        if (i < length && (i != position || inserted != NULL)) {
            append_item(work, sequence, items->inputs[i]);
        }
    }
    return PARE_OK;
}

static pare_status expand_insert(expansion *work) {
    return yield_edited(work, expansion_input(work, 1), 2);
}

static pare_status expand_erase(expansion *work) {
    return yield_edited(work, NULL, 1);
}

static pare_status expand_concat(expansion *work) {
    const graph_node *items;
    TRY(find_items(work, &items));
    TRY(count_items(work, items->input_count));
    graph_value **parts = arena_copy(&work->network->memory, items->inputs, items->input_count,
                                     sizeof(graph_value *));
    TRY(graph_check(work->network, work->error));
    const int64_t axis = node_int(work->node, "axis", 0);
    for (size_t i = 0; i < items->input_count && node_int(work->node, "new_axis", 0) != 0; i++) {
        parts[i] = NEW_NODE(work, &op_unsqueeze, parts[i], NEW_LIST(work, axis));
    }
    graph_value *y = expansion_apply(work, &op_concat, parts, items->input_count);
    return expansion_yield(work, with_int(work, y, "axis", axis));
}

/* Parts of one size, of which the last may be shorter. At sizes that need more parts these do not
 * add up, and Split says so. */
static pare_status size_parts(const expansion *work, int axis, graph_value **sizes,
                              int64_t *count) {
    graph_value *x = expansion_input(work, 0);
    graph_value *given = expansion_input(work, 1);
    int64_t size = 1;
    if (given != NULL) {
        size = given->tensor.data == NULL ? 0 : tensor_get_integer(&given->tensor, 0);
    }
    if (size < 1 || size > ELEMENT_COUNT_LIMIT) {
        return expansion_refuse(work, "the size of its parts must be known as the model loads");
    }
    const int64_t length = x->tensor.shape.dims[axis];
    *count = divide_up(length, size);
    TRY(count_items(work, (size_t)*count));
    const bool is_computed = given != NULL && !value_is_settled(given);
    *sizes = new_constant(work, PARE_INT64, SHAPE(*count), NULL);
    for (int64_t i = 0; *sizes != NULL && i < *count; i++) {
        tensor_set_integer(&(*sizes)->tensor, i, is_computed ? i : MIN(size, length - i * size));
    }
    if (is_computed) {
        graph_value *step = new_cast(work, given, PARE_INT64);
        graph_value *starts = NEW_NODE(work, &op_mul, *sizes, step);
        *sizes = NEW_NODE(work, &op_min, NEW_NODE(work, &op_sub, new_length(work, x, axis), starts),
                          step);
    }
    return PARE_OK;
}

static pare_status expand_split(expansion *work) {
    TRY(expansion_require_shapes(work));
    graph_value *x = expansion_input(work, 0);
    graph_value *sizes = expansion_input(work, 1);
    const bool drops_axis = sizes == NULL && node_int(work->node, "keepdims", 1) == 0;
    int axis;
    TRY(op_resolve_axis(node_int(work->node, "axis", 0), x->tensor.shape.rank, &axis, work->error));
    int64_t count;
    if (sizes == NULL || sizes->tensor.shape.rank == 0) {
        TRY(size_parts(work, axis, &sizes, &count));
    } else {
        count = shape_count(&sizes->tensor.shape);
        TRY(count_items(work, (size_t)count));
        sizes = sizes->tensor.type == PARE_INT64 ? sizes : new_cast(work, sizes, PARE_INT64);
    }
    graph_value *first = with_int(work, NEW_NODE(work, &op_split, x, sizes), "axis", axis);
    graph_node *sequence = yield_sequence(work);
    for (int64_t i = 0; i < count; i++) {
        graph_value *part = i == 0 ? first : new_next_output(work, first);
        append_item(work, sequence,
                    drops_axis ? NEW_NODE(work, &op_squeeze, part, NEW_LIST(work, axis)) : part);
    }
    return PARE_OK;
}

const expansion_rule sequence_expansions[] = {
    EXPANSION("", "ConcatFromSequence", 1, 1, expand_concat),
    EXPANSION("", "SequenceAt", 2, 2, expand_at),
    EXPANSION("", "SequenceConstruct", 0, SIZE_MAX, expand_construct),
    EXPANSION("", "SequenceEmpty", 0, 0, expand_empty),
    EXPANSION("", "SequenceErase", 1, 2, expand_erase),
    EXPANSION("", "SequenceInsert", 2, 3, expand_insert),
    EXPANSION("", "SequenceLength", 1, 1, expand_length),
    EXPANSION("", "SplitToSequence", 1, 2, expand_split),
    {.expand = NULL},
};
