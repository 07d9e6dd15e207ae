/* Finds the rule for an operator, applies it, and has the pieces that rules are written with. */
#include "passes/import/expansion.h"

#include <string.h>

static const expansion_rule *const families[] = {
    attention_expansions, branch_expansions,    formula_expansions,
    fused_expansions,     quantized_expansions, sequence_expansions,
};

/* Names under which an ordinary operator occurs too. Normalization sees to their inputs. */
static const struct {
    const char *domain;
    const char *name;
    const char *usual_name;
} synonyms[] = {
    {MICROSOFT, "DequantizeLinear", "DequantizeLinear"},
    {MICROSOFT, "GatherND", "GatherND"},
    {MICROSOFT, "Gelu", "Gelu"},
    {MICROSOFT, "GridSample", "GridSample"},
    {MICROSOFT, "QuantizeLinear", "QuantizeLinear"},
    {MICROSOFT, "Trilu", "Trilu"},
    {"", "Scatter", "ScatterElements"},
    {"", "Upsample", "Resize"},
};

const op_def *import_find_operator(const char *domain, const char *type) {
    const op_def *op = domain[0] == '\0' ? op_find(type) : NULL;
    if (op != NULL && !op->is_internal) {
        return op;
    }
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        for (const expansion_rule *rule = families[i]; rule->expand != NULL; rule++) {
            if (strcmp(type, rule->def.name) == 0 && strcmp(domain, rule->domain) == 0) {
                return &rule->def;
            }
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(synonyms); i++) {
        if (strcmp(domain, synonyms[i].domain) == 0 && strcmp(type, synonyms[i].name) == 0) {
            return op_find(synonyms[i].usual_name);
        }
    }
    return NULL;
}

const char *import_only_name(size_t index) {
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        for (const expansion_rule *rule = families[i]; rule->expand != NULL; rule++) {
            const op_def *standard = import_find_operator("", rule->def.name);
            if ((standard == NULL || standard == &rule->def) && index-- == 0) {
                return rule->def.name;
            }
        }
    }
    return NULL;
}

static void swap_in_list(graph_value **list, size_t count, const graph_value *old,
                         graph_value *replacement) {
    for (size_t i = 0; i < count; i++) {
        list[i] = list[i] == old ? replacement : list[i];
    }
}

/* Has the new nodes, those from `first` on, make the node's output in place of their result. */
static void hand_over_output(expansion *work, size_t index, size_t first) {
    graph *network = work->network;
    graph_value *result = work->results[index];
    graph_value *output = work->node->outputs[index];
    graph_node *maker = result->producer;
    if (maker == NULL || maker->index < first) {
        node_add_output(
            network, graph_add_node(network, &op_identity, output->name, INPUTS(result)), output);
        return;
    }
    swap_in_list(maker->outputs, maker->output_count, result, output);
    output->producer = maker;
    result->producer = NULL;
    for (size_t i = first; i < network->node_count; i++) {
        swap_in_list(network->nodes[i]->inputs, network->nodes[i]->input_count, result, output);
    }
}

static pare_status find_results(expansion *work) {
    const graph_node *node = work->node;
    const op_def *op = node->op;
    bool fits = node->input_count <= op->input_count.max && node->output_count > 0 &&
                node->output_count <= EXPANSION_OUTPUT_LIMIT;
    /* In a plain list of any length, no input is optional. */
    const size_t needed = op->input_count.max == SIZE_MAX && op->input_count.min < 2
                              ? MAX(node->input_count, op->input_count.min)
                              : op->input_count.min;
    for (size_t i = 0; i < needed; i++) {
        fits &= node_input(node, i) != NULL;
    }
    if (!fits) {
        return error_set(work->error, PARE_BAD_FILE,
                         "it has the wrong number of inputs or outputs");
    }
    TRY(((const expansion_rule *)op)->expand(work));
    for (size_t i = 0; i < node->output_count; i++) {
        const graph_value *output = node->outputs[i];
        if (work->results[i] == NULL && (output->consumer_count > 0 || output->is_output)) {
            return expansion_refuse(work, "its output '%s' is not supported", output->name);
        }
    }
    return PARE_OK;
}

pare_status expansion_run(expansion *work) {
    graph_node *node = work->node;
    const size_t first = work->network->node_count;
    const pare_status status = find_results(work);
    TRY(graph_check(work->network, work->error));
    if (status != PARE_OK) {
        return error_prepend(work->error, status, "%s node '%s'", node->op->name, node->name);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (work->results[i] != NULL) {
            hand_over_output(work, i, first);
        }
    }
    node->is_removed = true;
    return graph_check(work->network, work->error);
}

pare_status expansion_require_shapes(const expansion *work) {
    for (size_t i = 0; i < work->node->input_count; i++) {
        const graph_value *input = expansion_input(work, i);
        if (input != NULL && !value_is_inferred(input)) {
            return expansion_refuse(work, "the shape of '%s' must be known as the model loads",
                                    input->name);
        }
    }
    return PARE_OK;
}

pare_status expansion_yield(expansion *work, graph_value *result) {
    work->results[0] = result;
    return PARE_OK;
}

graph_value *expansion_apply(const expansion *work, const op_def *op, graph_value *const *inputs,
                             size_t input_count) {
    while (input_count > 0 && inputs[input_count - 1] == NULL) {
        input_count--;
    }
    return graph_apply(work->network, op, work->node->name, inputs, input_count);
}

graph_value *with_int(const expansion *work, graph_value *made, const char *name, int64_t number) {
    node_set_int(work->network, value_producer(made), name, number);
    return made;
}

graph_value *with_float(const expansion *work, graph_value *made, const char *name, float number) {
    node_set_float(work->network, value_producer(made), name, number);
    return made;
}

graph_value *new_constant(const expansion *work, pare_type type, shape dims, const void *data) {
    const char *name = arena_format(&work->network->memory, "%s.constant", work->node->name);
    return graph_add_constant(work->network, name, type, dims, data);
}

graph_value *new_number(const expansion *work, double number) {
    const graph_value *like = expansion_input(work, 0);
    const pare_type type = value_is_inferred(like) ? like->tensor.type : PARE_FLOAT32;
    graph_value *constant = new_constant(work, type, (shape){0}, NULL);
    if (constant != NULL) {
        tensor_set(&constant->tensor, 0, number);
    }
    return constant;
}

graph_value *new_integer(const expansion *work, int64_t number) {
    return new_constant(work, PARE_INT64, (shape){0}, &number);
}

graph_value *new_list(const expansion *work, shape items) {
    return new_constant(work, PARE_INT64, SHAPE(items.rank), items.dims);
}

graph_value *new_cast(const expansion *work, graph_value *x, pare_type type) {
    return with_int(work, NEW_NODE(work, &op_cast, x), "to", type);
}

graph_value *new_transpose(const expansion *work, graph_value *x, shape order) {
    graph_value *result = NEW_NODE(work, &op_transpose, x);
    node_set_ints(work->network, value_producer(result), "perm", order.dims, (size_t)order.rank);
    return result;
}

graph_value *new_slice(const expansion *work, graph_value *x, int64_t axis, int64_t start,
                       int64_t end, int64_t step) {
    return NEW_NODE(work, &op_slice, x, NEW_LIST(work, start), NEW_LIST(work, end),
                    NEW_LIST(work, axis), NEW_LIST(work, step));
}

graph_value *new_bias(const expansion *work, graph_value *x, graph_value *bias) {
    return bias == NULL ? x : NEW_NODE(work, &op_add, x, bias);
}

graph_value *new_length(const expansion *work, graph_value *x, int64_t axis) {
    return NEW_NODE(work, &op_gather, NEW_NODE(work, &op_shape, x), new_integer(work, axis));
}

graph_value *new_indices(const expansion *work, graph_value *x, int64_t axis) {
    return NEW_NODE(work, &op_range, new_integer(work, 0), new_length(work, x, axis),
                    new_integer(work, 1));
}

graph_value *new_next_output(const expansion *work, graph_value *made) {
    graph_value *next = graph_add_value(work->network, work->node->name);
    node_add_output(work->network, value_producer(made), next);
    return next;
}
