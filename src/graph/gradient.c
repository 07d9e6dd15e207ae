/* Reverse-mode differentiation. */
#include "graph/gradient.h"

#include <limits.h>

/* For each value of the forward pass. */
struct gradient_sum {
    bool is_wanted;
    graph_value *total;
};

/* What the search for parameters knows of a value. */
typedef struct value_origin {
    bool is_learned;     /* It is a parameter, or follows from one. */
    bool holds_constant; /* It is a float constant of several numbers, or a rearrangement of one. */
    bool is_claimed;     /* It is read where a constant would be a parameter. */
} value_origin;

typedef struct parameter_search {
    value_origin *origins; /* By value index. */
    graph_value **parameters;
    size_t count;
} parameter_search;

static bool is_float_constant(const graph_value *value) {
    return value_is_constant(value) && value->tensor.type == PARE_FLOAT32;
}

/* A constant joins the list at once. For one behind other nodes, the second pass goes on. */
static void claim(parameter_search *search, graph_value *value) {
    value_origin *origin = &search->origins[value->index];
    if (value_is_constant(value) && !origin->is_claimed) {
        search->parameters[search->count++] = value;
    }
    origin->is_learned = origin->is_claimed = true;
}

static void claim_inputs(parameter_search *search, const graph_node *node) {
    const op_rules *rules = rules_of(node);
    bool follows_layer = false;
    for (size_t i = 0; i < node->input_count; i++) {
        follows_layer |=
            node->inputs[i] != NULL && search->origins[node->inputs[i]->index].is_learned;
    }
    /* A constant that is joined to a layer's output, as a class token is, counts like a bias. One
     * of a single axis is part of a list of sizes or scales. */
    const bool joins_layer =
        follows_layer && rules->move_rule == MOVE_JOINS && op_output(node)->shape.rank > 1;
    value_origin result = {.is_learned = follows_layer};
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *input = node->inputs[i];
        const bool holds_constant = input != NULL && search->origins[input->index].holds_constant;
        const unsigned bit = i < CHAR_BIT * sizeof bit ? 1U << i : 0;
        const bool is_bias = joins_layer || (follows_layer && (rules->bias_inputs & bit) != 0);
        const bool is_parameter = (rules->parameter_inputs & bit) != 0;
        if (holds_constant ? is_parameter || is_bias : is_parameter && is_float_constant(input)) {
            claim(search, input);
            result.is_learned = true;
        }
        result.holds_constant |= holds_constant && i < node_moved_input_count(node);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        search->origins[node->outputs[i]->index] = result;
    }
}

static void pass_claim_back(parameter_search *search, const graph_node *node) {
    bool is_claimed = false;
    for (size_t i = 0; i < node->output_count; i++) {
        is_claimed |= search->origins[node->outputs[i]->index].is_claimed;
    }
    for (size_t i = 0; is_claimed && i < node_moved_input_count(node); i++) {
        if (node->inputs[i] != NULL && search->origins[node->inputs[i]->index].holds_constant) {
            claim(search, node->inputs[i]);
        }
    }
}

graph_value **graph_parameters(const graph *network, arena *memory, size_t *count) {
    *count = 0;
    parameter_search search = {
        .origins = arena_allocate(memory, network->value_count, sizeof(value_origin)),
        .parameters = arena_allocate(memory, network->value_count, sizeof(graph_value *))};
    if (memory->failed) {
        return NULL;
    }
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        search.origins[i].holds_constant =
            is_float_constant(value) && shape_count(&value->tensor.shape) > 1;
    }
    for (size_t i = 0; i < network->node_count; i++) {
        claim_inputs(&search, network->nodes[i]);
    }
    for (size_t i = network->node_count; i-- > 0;) {
        pass_claim_back(&search, network->nodes[i]);
    }
    *count = search.count;
    return search.count == 0 ? NULL : search.parameters;
}

bool gradient_is_wanted(const gradient_builder *builder, const graph_value *value) {
    return value != NULL && builder->sums[value->index].is_wanted;
}

graph_value *gradient_apply(gradient_builder *builder, const graph_value *value, const op_def *op,
                            graph_value *const *inputs, size_t input_count) {
    const char *name = arena_format(&builder->network->memory, "%s.gradient", value->name);
    return graph_apply(builder->network, op, name, inputs, input_count);
}

void gradient_add(gradient_builder *builder, graph_value *value, graph_value *term) {
    if (!gradient_is_wanted(builder, value)) {
        return;
    }
    graph_value **total = &builder->sums[value->index].total;
    *total = *total == NULL ? term : gradient_apply(builder, value, &op_add, INPUTS(term, *total));
}

graph_node *gradient_add_node(gradient_builder *builder, graph_value *value, const op_def *op,
                              graph_value *const *inputs, size_t input_count) {
    if (!gradient_is_wanted(builder, value)) {
        return NULL;
    }
    graph_value *term = gradient_apply(builder, value, op, inputs, input_count);
    gradient_add(builder, value, term);
    return value_producer(term);
}

graph_value *gradient_of(const gradient_builder *builder, const graph_value *output) {
    return builder->sums[output->index].total;
}

void gradient_add_broadcast(gradient_builder *builder, const graph_node *node, graph_value *input,
                            graph_value *term) {
    if (shape_equal(&input->tensor.shape, &op_output(node)->shape)) {
        gradient_add(builder, input, term);
    } else {
        gradient_add_node(builder, input, &op_broadcast_gradient, INPUTS(input, term));
    }
}

graph_value *gradient_list(gradient_builder *builder, shape list) {
    return graph_add_constant(builder->network, "gradient.list", PARE_INT64, SHAPE(list.rank),
                              list.dims);
}

graph_value *gradient_reshape(gradient_builder *builder, const graph_value *value,
                              graph_value *source, shape dims) {
    return gradient_apply(builder, value, &op_reshape,
                          INPUTS(source, gradient_list(builder, dims)));
}

static void mark_wanted(gradient_builder *builder) {
    for (size_t i = 0; i < builder->network->node_count; i++) {
        const graph_node *node = builder->network->nodes[i];
        bool is_wanted = false;
        for (size_t k = 0; k < node->input_count && !node->op->reads_only_shapes; k++) {
            is_wanted |= gradient_is_wanted(builder, node->inputs[k]);
        }
        for (size_t k = 0; k < node->output_count; k++) {
            builder->sums[node->outputs[k]->index].is_wanted = is_wanted;
        }
    }
}

static pare_status apply_rule(gradient_builder *builder, const graph_node *node,
                              pare_error *error) {
    builder->dy = gradient_of(builder, node->outputs[0]);
    bool is_reached = false;
    for (size_t i = 0; i < node->output_count; i++) {
        is_reached |= gradient_of(builder, node->outputs[i]) != NULL;
    }
    if (!is_reached) {
        return PARE_OK;
    }
    const op_rules *rules = rules_of(node);
    if (rules->append_gradient != NULL) {
        rules->append_gradient(builder, node);
    } else {
        builder->refusal = "this operator has no gradient yet; freeze the layers before it";
    }
    if (builder->refusal != NULL) {
        return error_set(error, PARE_UNSUPPORTED, "cannot train through %s node '%s': %s",
                         node->op->name, node->name, builder->refusal);
    }
    return graph_check(builder->network, error);
}

static pare_status walk_backward(gradient_builder *builder, gradient_listener *listener, void *user,
                                 pare_error *error) {
    for (size_t i = builder->network->node_count; i-- > 0;) {
        const graph_node *node = builder->network->nodes[i];
        TRY(apply_rule(builder, node, error));
        for (size_t k = 0; k < node->input_count; k++) {
            graph_value *input = node->inputs[k];
            if (value_is_constant(input) && input->consumers[0] == node &&
                builder->sums[input->index].total != NULL) {
                TRY(listener(user, input, builder->sums[input->index].total, error));
                builder->sums[input->index].total = NULL;
            }
        }
    }
    return graph_check(builder->network, error);
}

pare_status graph_differentiate(graph *network, graph_value *loss, graph_value *const *parameters,
                                size_t parameter_count, gradient_listener *listener, void *user,
                                pare_error *error) {
    gradient_builder builder = {
        .network = network,
        .sums = arena_allocate(&network->memory, network->value_count, sizeof *builder.sums),
    };
    TRY(graph_check(network, error));
    for (size_t i = 0; i < parameter_count; i++) {
        builder.sums[parameters[i]->index].is_wanted = true;
    }
    mark_wanted(&builder);
    const float one = 1;
    gradient_add(&builder, loss,
                 graph_add_constant(network, "gradient.seed", PARE_FLOAT32, (shape){0}, &one));
    return walk_backward(&builder, listener, user, error);
}
