/* Cuts constants along their axes; inference then gives every other value its new shape. */
#include "prune/cut.h"

#include "graph/edit.h"
#include "graph/rules.h"

#include <math.h>
#include <string.h>

static int64_t count_kept(const size_t *channels, int64_t count, const bool *is_dropped) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        kept += !is_dropped[channels[i]];
    }
    return kept;
}

static double kept_share(const size_t *channels, int64_t count, const bool *is_dropped) {
    return (double)count_kept(channels, count, is_dropped) / (double)count;
}

int64_t cut_count_macs(const channel_map *map, graph_node *const *nodes, size_t node_count,
                       const bool *is_dropped) {
    int64_t total = 0;
    for (size_t i = 0; i < node_count; i++) {
        const graph_node *node = nodes[i];
        double macs = node->op->count_macs == NULL ? 0 : (double)node->op->count_macs(node);
        if (macs > 0 && layer_weights(node) != NULL) {
            const layer_inputs inputs = channel_map_inputs(map, node);
            macs *= kept_share(channel_map_filters(map, node), layer_filter_layout(node).count,
                               is_dropped);
            macs *= layer_is_depthwise(node)
                        ? 1
                        : kept_share(inputs.channels, (int64_t)inputs.count, is_dropped);
        }
        total += llround(macs);
    }
    return total;
}

/* After every `period` indices of the earlier axes, the axis stands for the next channels. */
static void cut_axis(graph_value *value, int axis, const size_t *channels, int64_t period,
                     const bool *is_dropped) {
    shape *dims = &value->tensor.shape;
    const int64_t length = dims->dims[axis];
    const int64_t kept = count_kept(channels, length, is_dropped);
    size_t bytes =
        (size_t)shape_product(dims, axis + 1, dims->rank) * type_bytes(value->tensor.type);
    const char *source = value->tensor.data;
    char *target = value->tensor.data;
    for (int64_t outer = 0; kept < length && outer < shape_product(dims, 0, axis); outer++) {
        for (int64_t i = 0; i < length; i++, source += bytes) {
            if (!is_dropped[channels[outer / period * length + i]]) {
                memmove(target, source, bytes);
                target += bytes;
            }
        }
    }
    dims->dims[axis] = kept;
}

/* A list that is computed may hold the batch size, so just the one entry is replaced. */
static void set_entry(graph *network, graph_node *node, const channel_count *count,
                      int64_t number) {
    graph_value *list = node_input(node, count->input);
    const tensor like = list != NULL
                            ? list->tensor
                            : (tensor){PARE_INT64, SHAPE((int64_t)node->output_count), NULL};
    const bool is_computed = list != NULL && !value_is_constant(list);
    const char *name = arena_format(&network->memory, "%s.sizes", node->name);
    graph_value *changed =
        graph_add_constant(network, name, like.type, like.shape, is_computed ? NULL : like.data);
    graph_value *chosen = graph_add_constant(network, name, PARE_BOOL, like.shape, NULL);
    if (graph_check(network, NULL) != PARE_OK) {
        return;
    }
    tensor_set_integer(&changed->tensor, count->entry, number);
    tensor_set_integer(&chosen->tensor, count->entry, 1);
    if (is_computed &&
        (changed = graph_apply(network, &op_where, name, INPUTS(chosen, changed, list))) != NULL) {
        changed->tensor = (tensor){like.type, like.shape, NULL};
    }
    node_set_input(network, node, count->input, changed);
    node_remove_attribute(node, "num_outputs");
}

static int64_t new_count(const channel_map *map, const channel_count *count,
                         const bool *is_dropped) {
    return count_kept(channel_map_axis(map, count->place.value, count->place.axis), count->end,
                      is_dropped);
}

static void update_counts(const channel_map *map, graph *network, const bool *is_dropped) {
    const channel_count *counts = map->links.counts;
    for (size_t first = 0, end = 0; first < map->links.count_count; first = end) {
        graph_node *node = network->nodes[counts[first].node->index];
        bool has_changed = false;
        for (; end < map->links.count_count && counts[end].node == node; end++) {
            has_changed |= new_count(map, &counts[end], is_dropped) != counts[end].end;
        }
        for (size_t i = first; i < end && has_changed; i++) {
            const int64_t number = new_count(map, &counts[i], is_dropped);
            const channel_axis place = counts[i].place;
            const int64_t length = place.value->tensor.shape.dims[place.axis];
            const bool is_cut = count_kept(channel_map_axis(map, place.value, place.axis), length,
                                           is_dropped) < length;
            if (counts[i].attribute != NULL) {
                node_set_int(network, node, counts[i].attribute, number);
            } else if (is_cut || node->output_count > 1) {
                set_entry(network, node, &counts[i], number);
            }
        }
    }
}

pare_status cut_channels(const channel_map *map, graph *network, const bool *is_dropped,
                         pare_error *error) {
    const size_t value_count = network->value_count;
    update_counts(map, network, is_dropped);
    for (size_t i = 0; i < map->links.grouped_count; i++) {
        const graph_node *layer = map->links.grouped[i];
        const layer_inputs inputs = channel_map_inputs(map, layer);
        cut_axis(layer->inputs[1], 1, inputs.channels, (int64_t)inputs.filters_per_group,
                 is_dropped);
    }
    for (size_t i = 0; i < value_count; i++) {
        graph_value *value = network->values[i];
        for (int axis = 0; value_is_constant(value) && axis < value->tensor.shape.rank; axis++) {
            cut_axis(value, axis, channel_map_axis(map, value, axis), INT64_MAX, is_dropped);
        }
    }
    return graph_refresh(network, error);
}
