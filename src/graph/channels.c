/* Collects statements about channels. */
#include "graph/channels.h"

void channels_add_tie(channel_links *links, channel_tie tie) {
    channel_tie *ties = arena_grow(links->memory, links->ties, links->tie_count, sizeof *ties);
    if (ties != NULL) {
        ties[links->tie_count++] = tie;
        links->ties = ties;
    }
}

void channels_add_count(channel_links *links, channel_count count) {
    channel_count *counts =
        arena_grow(links->memory, links->counts, links->count_count, sizeof *counts);
    if (counts != NULL) {
        counts[links->count_count++] = count;
        links->counts = counts;
    }
}

void channels_add_grouped(channel_links *links, const graph_node *node) {
    const graph_node **nodes =
        arena_grow(links->memory, links->grouped, links->grouped_count, sizeof(graph_node *));
    if (nodes != NULL) {
        nodes[links->grouped_count++] = node;
        links->grouped = nodes;
    }
}

void channels_count_whole(channel_links *links, const graph_node *node, size_t input, int64_t entry,
                          channel_axis place) {
    channels_add_count(links, (channel_count){node, NULL, input, entry, place,
                                              place.value->tensor.shape.dims[place.axis]});
}

void channels_tie(channel_links *links, graph_value *a, int a_axis, graph_value *b, int b_axis) {
    if (a != NULL && b != NULL) {
        channels_add_tie(links,
                         (channel_tie){.part = {a, a_axis}, .whole = {b, b_axis}, .repeat = 1});
    }
}

void channels_pin_axes(channel_links *links, const graph_node *node, graph_value *value, int first,
                       int end) {
    for (int axis = first; value != NULL && axis < MIN(end, value->tensor.shape.rank); axis++) {
        channel_pin *pins = arena_grow(links->memory, links->pins, links->pin_count, sizeof *pins);
        if (pins == NULL) {
            return;
        }
        pins[links->pin_count++] = (channel_pin){.place = {value, axis}, .node = node};
        links->pins = pins;
    }
}

void channels_pin_all(channel_links *links, const graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        channels_pin_axes(links, node, node->inputs[i], 0, RANK_LIMIT);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        channels_pin_axes(links, node, node->outputs[i], 0, RANK_LIMIT);
    }
}

void channels_pass_through(channel_links *links, const graph_node *node) {
    for (int axis = 0; axis < node->outputs[0]->tensor.shape.rank; axis++) {
        channels_tie(links, node->inputs[0], axis, node->outputs[0], axis);
    }
}

void channels_tie_broadcast(channel_links *links, const graph_node *node, graph_value *input) {
    if (input == NULL) {
        return;
    }
    const shape *own = &input->tensor.shape;
    const shape *full = &node->outputs[0]->tensor.shape;
    for (int axis = 0; axis < own->rank; axis++) {
        int full_axis = axis + full->rank - own->rank;
        if (own->dims[axis] == full->dims[full_axis]) {
            channels_tie(links, input, axis, node->outputs[0], full_axis);
        }
    }
}

void channels_tie_elementwise(channel_links *links, const graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        channels_tie_broadcast(links, node, node->inputs[i]);
    }
}

void channels_keep_image_axes(channel_links *links, const graph_node *node) {
    channels_pin_axes(links, node, node->inputs[0], 2, RANK_LIMIT);
    channels_pin_axes(links, node, node->outputs[0], 2, RANK_LIMIT);
    channels_tie(links, node->inputs[0], 0, node->outputs[0], 0);
}
