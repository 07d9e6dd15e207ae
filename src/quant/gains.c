/* Adds the nodes of gains to a prepared model. */
#include "quant/gains.h"

#include "graph/edit.h"

static bool needs_gains(const quant_profile *profile, const quant_placement *places,
                        const graph_value *value) {
    const tensor_profile *record = profile_of(profile, value);
    const graph_node *reader = value_sole_consumer(value);
    const bool is_gate = record->is_in_gate && !placement_rounds(places, value) && reader != NULL &&
                         rules_of(reader)->scale_rule == SCALE_MULTIPLIES &&
                         places->runs_in_integers[reader->index];
    return record->curve.kind != ACTIVATION_NONE && record->channels != NULL &&
           record->channel_count > 1 &&
           (is_gate || places->tensors[value->index].is_made_as_integer) && !value->is_output &&
           rules_of(value->producer)->scale_rule != SCALE_PASSES;
}

/* The tensor keeps its name and its record, and is now made by the Mul. */
static void insert_gains(graph *network, tensor_profile *record, graph_value *value) {
    shape dims = {.rank = value->tensor.shape.rank - record->axis};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = axis == 0 ? (int64_t)record->channel_count : 1;
    }
    const char *name = arena_format(&network->memory, "%s_gains", value->name);
    graph_value *gains = graph_add_constant(network, name, PARE_FLOAT32, dims, NULL);
    graph_value *plain =
        graph_add_value(network, arena_format(&network->memory, "%s_plain", value->name));
    if (network->memory.failed) {
        return;
    }
    for (size_t i = 0; i < record->channel_count; i++) {
        ((float *)gains->tensor.data)[i] = 1;
    }
    node_replace_output(value->producer, plain);
    node_add_output(network, graph_add_node(network, &op_mul, name, INPUTS(plain, gains)), value);
    record->has_gains = true;
}

/* `old_values` are the graph's values as the profile numbers them. */
static void renumber_profile(graph *network, quant_profile *profile,
                             graph_value *const *old_values) {
    tensor_profile *records =
        arena_allocate(&network->memory, network->value_count, sizeof *records);
    if (records == NULL) {
        return;
    }
    for (size_t i = 0; i < network->value_count; i++) {
        records[i] = (tensor_profile){
            .name = network->values[i]->name, .axis = NO_AXIS, .is_inside_curve = true};
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        tensor_profile *record = &records[old_values[i]->index];
        *record = profile->tensors[i];
        record->curve_source = old_values[record->curve_source]->index;
    }
    profile->tensors = records;
    profile->tensor_count = network->value_count;
}

pare_status quant_add_gains(model *subject, quant_profile *profile, const quant_placement *places,
                            bool **is_excluded, pare_error *error) {
    graph *network = subject->graph;
    arena *memory = &network->memory;
    const size_t old_node_count = network->node_count;
    graph_node **old_nodes =
        arena_copy(memory, network->nodes, old_node_count, sizeof(graph_node *));
    graph_value **old_values =
        arena_copy(memory, network->values, profile->tensor_count, sizeof(graph_value *));
    for (size_t i = 0; i < profile->tensor_count && !memory->failed; i++) {
        if (needs_gains(profile, places, old_values[i])) {
            insert_gains(network, &profile->tensors[i], old_values[i]);
        }
    }
    TRY(graph_tidy(network, error));
    renumber_profile(network, profile, old_values);
    bool *flags = arena_allocate(memory, network->node_count, sizeof *flags);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < old_node_count; i++) {
        flags[old_nodes[i]->index] = (*is_excluded)[i];
    }
    *is_excluded = flags;
    return model_infer_typical(subject, error);
}
