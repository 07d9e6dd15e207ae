/* The planner's second phase: gives each layer its method, and each of its tensors a layout. No
 * buffer exists yet, and no weight is packed.
 *
 * Layers choose in the order in which they run, and each sees the layouts that those before it
 * leave at hand. So a layer that works in any layout passes on the one that a method wrote, and a
 * tensor is reordered only where a method needs another. */
#include "runtime/layers/layers.h"

bool schedule_has(const schedule *order, const graph_value *value, layout wanted) {
    return (order->layouts[value->index] >> wanted & 1) != 0;
}

layout schedule_layout_at_hand(const schedule *order, const graph_value *value) {
    const bool has_channels_last = schedule_has(order, value, LAYOUT_CHANNELS_LAST) ||
                                   schedule_has(order, value, LAYOUT_PACKED);
    return has_channels_last && type_is_movable(value->tensor.type) ? LAYOUT_CHANNELS_LAST
                                                                    : LAYOUT_PLAIN;
}

void assign_layout(planned_layer *self, layout chosen) {
    for (size_t i = 0; i < self->match->input_count; i++) {
        self->inputs[i].layout = chosen;
    }
    for (size_t i = 0; i < self->match->output_count; i++) {
        self->outputs[i].layout = chosen;
    }
}

void assign_layout_at_hand(schedule *order, planned_layer *self) {
    assign_layout(self, schedule_layout_at_hand(order, self->inputs[0].value));
}

static void note_layout(schedule *order, const graph_value *value, layout made) {
    order->layouts[value->index] |= 1U << made;
    if (made != LAYOUT_PACKED && layouts_agree(&value->tensor.shape)) {
        order->layouts[value->index] |= 1U << LAYOUT_PLAIN | 1U << LAYOUT_CHANNELS_LAST;
    }
}

/* What a read makes stays at hand. Codes are packed and unpacked by way of channels-last bytes. */
static void note_read(schedule *order, const graph_value *value, layout wanted) {
    if (value == NULL || schedule_has(order, value, wanted)) {
        return;
    }
    if (wanted == LAYOUT_PACKED || schedule_has(order, value, LAYOUT_PACKED)) {
        note_layout(order, value, LAYOUT_CHANNELS_LAST);
    }
    note_layout(order, value, wanted);
}

static void put_in_tiles(layer_port *ports, size_t count, const bool *is_tiled) {
    for (size_t i = 0; i < count; i++) {
        if (ports[i].value != NULL && is_tiled[ports[i].value->index]) {
            ports[i].layout = LAYOUT_TILED;
            ports[i].takes_slice = false;
        }
    }
}

/* An image stays in tiles if the layer that writes it and all that read it take them. It then has
 * no other layout. */
static void keep_tiles(schedule *order) {
    bool *is_tiled =
        arena_allocate(&order->memory, order->work->graph->value_count, sizeof *is_tiled);
    for (size_t i = 0; i < order->layer_count && is_tiled != NULL; i++) {
        const planned_layer *self = &order->layers[i];
        for (size_t k = 0; k < self->match->input_count; k++) {
            if (self->inputs[k].value != NULL) {
                is_tiled[self->inputs[k].value->index] &= self->inputs[k].takes_tiles;
            }
        }
        for (size_t k = 0; k < self->match->output_count; k++) {
            const layer_port *output = &self->outputs[k];
            is_tiled[output->value->index] = output->takes_tiles && !output->value->is_output;
        }
    }
    for (size_t i = 0; i < order->layer_count && is_tiled != NULL; i++) {
        const planned_layer *self = &order->layers[i];
        put_in_tiles(self->inputs, self->match->input_count, is_tiled);
        put_in_tiles(self->outputs, self->match->output_count, is_tiled);
    }
}

pare_status schedule_assign(schedule *order, pare_error *error) {
    const graph *network = order->work->graph;
    order->layouts = arena_allocate(&order->memory, network->value_count, sizeof *order->layouts);
    if (order->layouts == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->input_count; i++) {
        note_layout(order, network->inputs[i], LAYOUT_PLAIN);
    }
    for (size_t i = 0; i < order->layer_count; i++) {
        planned_layer *self = &order->layers[i];
        if (self->type != NULL && self->type->assign != NULL) {
            self->type->assign(order, self);
        }
        for (size_t k = 0; k < self->match->input_count; k++) {
            note_read(order, self->inputs[k].value, self->inputs[k].layout);
        }
        for (size_t k = 0; k < self->match->output_count; k++) {
            note_layout(order, self->outputs[k].value, self->outputs[k].layout);
        }
        if (self->packs_output) {
            note_read(order, self->outputs[0].value, LAYOUT_PACKED);
        }
    }
    keep_tiles(order);
    return order->memory.failed || order->work->memory.failed ? error_out_of_memory(error)
                                                              : PARE_OK;
}
