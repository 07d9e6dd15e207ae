/* If. The reader has put both branches' nodes into the graph, so its inputs are the condition, the
 * results for true, and the results for false. A branch that is not chosen is then dead code. */
#include "passes/import/expansion.h"

/* How many nodes may lie between NonMaxSuppression and the list of boxes that it keeps. */
#define PICKING_DEPTH_LIMIT 4

/* A condition on dynamic sizes was decided at typical ones. This is x, behind a Gather that fails
 * at any sizes for which the decision is wrong. The node's name is the error's explanation. */
static graph_value *guard(const expansion *work, graph_value *x, bool is_true) {
    graph_value *condition =
        NEW_NODE(work, &op_reshape, expansion_input(work, 0), NEW_LIST(work, 1));
    graph_value *is_wrong = is_true ? NEW_NODE(work, &op_not, condition) : condition;
    graph_value *index = new_cast(work, is_wrong, PARE_INT64);
    const char *name =
        arena_format(&work->network->memory,
                     "%s takes its other branch at this size; export the model with fixed sizes",
                     work->node->name);
    graph_value *one =
        graph_apply(work->network, &op_gather, name, INPUTS(NEW_LIST(work, 1), index));
    return NEW_NODE(work, &op_reshape, x,
                    NEW_NODE(work, &op_mul, NEW_NODE(work, &op_shape, x), one));
}

/* A condition on the data: both branches run, and it picks between their results. */
static pare_status pick_when_run(expansion *work, size_t count) {
    TRY(expansion_require_shapes(work));
    graph_value *condition =
        NEW_NODE(work, &op_reshape, expansion_input(work, 0), new_list(work, (shape){0}));
    for (size_t i = 0; i < count; i++) {
        graph_value *if_true = expansion_input(work, 1 + i);
        graph_value *if_false = expansion_input(work, 1 + count + i);
        if (!shape_equal(&if_true->tensor.shape, &if_false->tensor.shape)) {
            return expansion_refuse(work, "its condition depends on the data, and its branches "
                                          "give different shapes; export the model by tracing it");
        }
        /* Where would hide, by broadcasting, shapes that differ at other sizes. */
        if_false = NEW_NODE(work, &op_reshape, if_false, NEW_NODE(work, &op_shape, if_true));
        work->results[i] = NEW_NODE(work, &op_where, condition, if_true, if_false);
    }
    return PARE_OK;
}

/* torchvision skips suppression where there are no boxes, and returns an empty list instead. The
 * branch that suppresses gives that list too, so it needs no guard. */
static bool only_skips_suppression(const graph_value *chosen, const graph_value *other) {
    const graph_node *maker = chosen->producer;
    for (int depth = 0; depth < PICKING_DEPTH_LIMIT && maker != NULL; depth++) {
        if (maker->op->is_view || maker->op == &op_gather) {
            maker = value_producer(node_input(maker, 0));
        }
    }
    return maker != NULL && maker->op == &op_non_max_suppression && value_is_settled(other) &&
           shape_count(&other->tensor.shape) == 0;
}

static pare_status expand_if(expansion *work) {
    const graph_value *condition = expansion_input(work, 0);
    const size_t count = work->node->output_count;
    if (work->node->input_count != 1 + 2 * count) {
        return error_set(work->error, PARE_BAD_FILE, "its branches do not match its outputs");
    }
    if (condition->tensor.data == NULL || shape_count(&condition->tensor.shape) != 1) {
        return pick_when_run(work, count);
    }
    const bool is_true = tensor_get(&condition->tensor, 0) != 0;
    for (size_t i = 0; i < count; i++) {
        graph_value *chosen = expansion_input(work, 1 + (is_true ? 0 : count) + i);
        const graph_value *other = expansion_input(work, 1 + (is_true ? count : 0) + i);
        const bool is_sure = value_is_settled(condition) || only_skips_suppression(chosen, other);
        work->results[i] = is_sure ? chosen : guard(work, chosen, is_true);
    }
    return PARE_OK;
}

const expansion_rule branch_expansions[] = {
    EXPANSION("", "If", 1, SIZE_MAX, expand_if),
    {.expand = NULL},
};
