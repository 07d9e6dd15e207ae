/* Builds a plan in three phases, each over the whole graph:
 *
 * 1. Match (fuse/match.c) groups the nodes into layers.
 * 2. Assign (assign.c) chooses each layer's method, and from that the layouts of its tensors.
 * 3. Emit (emit.c) makes the buffers, packs the weights and adds the operations. */
#include "runtime/layers/layers.h"

/* The first that matches is taken. A node that none matches runs on its reference code. An emitted
 * library has zeros in place of the types that it leaves out. */
static const layer_type *const layer_types[] = {
    &attention_layer, &binary_layer,         &levels_layer,        &convolution_layer,
    &matmul_layer,    &softmax_layer,        &normalization_layer, &image_norm_layer,
    &pool_layer,      &global_average_layer, &table_layer,         &arithmetic_layer,
    &copy_layer,      &view_layer,           &dynamic_layer,       &pad_layer,
    &reduction_layer, &search_layer,         &unary_layer,         &sample_layer,
    &recurrent_layer,
};

const char *context_layer_name(size_t index) {
    return index < ARRAY_COUNT(layer_types) ? layer_types[index]->name : NULL;
}

static void add_layer(schedule *order, const graph_match *found) {
    layer_port *ports =
        arena_allocate(&order->memory, found->input_count + found->output_count, sizeof *ports);
    if (ports == NULL) {
        return;
    }
    planned_layer *self = &order->layers[order->layer_count++];
    *self = (planned_layer){.match = found, .inputs = ports, .outputs = ports + found->input_count};
    for (size_t i = 0; i < found->input_count; i++) {
        self->inputs[i].value = found->inputs[i].value;
    }
    for (size_t i = 0; i < found->output_count; i++) {
        self->outputs[i].value = found->outputs[i];
    }
    if (found->pattern < ARRAY_COUNT(layer_types)) {
        self->type = layer_types[found->pattern];
        order->work->parts.layers |= 1U << found->pattern;
    }
}

static pare_status schedule_match(schedule *order, pare_error *error) {
    match_pattern *patterns[ARRAY_COUNT(layer_types)];
    for (size_t i = 0; i < ARRAY_COUNT(patterns); i++) {
        patterns[i] = layer_types[i]->match;
    }
    match_list found;
    TRY(graph_cover(order->work->graph, patterns, ARRAY_COUNT(patterns), &order->memory, &found,
                    error));
    order->layers = arena_allocate(&order->memory, found.count, sizeof *order->layers);
    for (size_t i = 0; i < found.count && order->layers != NULL; i++) {
        add_layer(order, &found.matches[i]);
    }
    return order->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status plan_build(plan *work, pare_error *error) {
    schedule order = {.work = work};
    pare_status status = PARE_OK;
    TRY_OR_DONE(schedule_match(&order, error));
    TRY_OR_DONE(schedule_assign(&order, error));
    TRY_OR_DONE(schedule_emit(&order, error));
done:
    arena_release(&order.memory);
    return status;
}
