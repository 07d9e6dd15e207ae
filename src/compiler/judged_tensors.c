/* Finds the judged tensors by walking back from the outputs, past the nodes that only join or pick
 * their values. */
#include "compiler/recording.h"

#include "ops/op.h"

/* What is known of each value, by its index. */
typedef struct value_facts {
    bool follows_picking; /* It depends on which elements won a comparison of scores. */
    bool is_joined;       /* It is a Concat's result, perhaps reshaped. */
    bool is_probability;
    bool is_reached;
} value_facts;

static bool rearranges(const graph_node *node) {
    return node->op->is_view || node->op == &op_transpose;
}

static void gather_facts(const graph *network, value_facts *facts) {
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        value_facts own = {.is_joined = node->op == &op_concat,
                           .is_probability = node->op == &op_sigmoid};
        if (rearranges(node)) {
            own = facts[node->inputs[0]->index];
        }
        own.follows_picking = node->op->picks || node_is_in_tail(node);
        for (size_t k = 0; k < node->input_count; k++) {
            own.follows_picking |=
                node->inputs[k] != NULL && facts[node->inputs[k]->index].follows_picking;
        }
        for (size_t k = 0; k < node->output_count; k++) {
            facts[node->outputs[k]->index] = own;
        }
    }
}

static bool varies(const graph_value *value) {
    return value != NULL && !value_is_constant(value) && value->tensor.data == NULL &&
           !value->is_fixed;
}

/* Whether the node's inputs are judged in place of its output. */
static bool is_passed(const graph_node *node, const value_facts *facts, const graph *changed) {
    bool is_found = true;
    for (size_t k = 0; k < node->input_count; k++) {
        is_found &=
            !varies(node->inputs[k]) || graph_find_value(changed, node->inputs[k]->name) != NULL;
    }
    return facts->follows_picking || (facts->is_joined && is_found);
}

pare_status judged_tensors_find(graph *network, const graph *changed, judged_tensors *out,
                                pare_error *error) {
    arena *memory = &network->memory;
    value_facts *facts = arena_allocate(memory, network->value_count, sizeof *facts);
    *out = (judged_tensors){
        .names = arena_allocate(memory, network->value_count, sizeof *out->names),
        .is_probability = arena_allocate(memory, network->value_count, sizeof(bool))};
    TRY(graph_check(network, error));
    gather_facts(network, facts);
    for (size_t i = 0; i < network->output_count; i++) {
        facts[network->outputs[i]->index].is_reached = true;
    }
    for (size_t i = network->node_count; i-- > 0;) {
        const graph_node *node = network->nodes[i];
        for (size_t j = 0; j < node->output_count; j++) {
            const graph_value *value = node->outputs[j];
            const value_facts *own = &facts[value->index];
            if (!own->is_reached || !varies(value)) {
                continue;
            }
            if (!is_passed(node, own, changed)) {
                if (graph_find_value(changed, value->name) != NULL) {
                    out->is_probability[out->count] = own->is_probability;
                    out->names[out->count++] = value->name;
                }
                continue;
            }
            for (size_t k = 0; k < node->input_count; k++) {
                if (node->inputs[k] != NULL) {
                    facts[node->inputs[k]->index].is_reached = true;
                }
            }
        }
    }
    return PARE_OK;
}
