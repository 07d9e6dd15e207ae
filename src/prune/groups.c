/* Solves the operators' statements about channels with a union-find over every index. */
#include "prune/groups.h"

#include "graph/rules.h"

#include <string.h>

/* The sum of the lengths of all axes. ResNet-101 has about half a million. */
#define INDEX_LIMIT (1 << 27)

static size_t find_root(size_t *parents, size_t index) {
    while (parents[index] != index) {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    return index;
}

static void join(size_t *parents, size_t a, size_t b) {
    parents[find_root(parents, a)] = find_root(parents, b);
}

static pare_status number_indices(channel_map *map, const graph *network, pare_error *error) {
    map->axis_starts = arena_allocate(&map->memory, network->value_count, sizeof *map->axis_starts);
    for (size_t i = 0; map->axis_starts != NULL && i < network->value_count; i++) {
        const shape *dims = &network->values[i]->tensor.shape;
        for (int axis = 0; axis < dims->rank; axis++) {
            map->axis_starts[i][axis] = map->channel_limit;
            map->channel_limit += (size_t)dims->dims[axis];
        }
    }
    if (map->channel_limit > INDEX_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the model has too many channels to prune");
    }
    map->channels = arena_allocate(&map->memory, map->channel_limit, sizeof *map->channels);
    if (map->axis_starts == NULL || map->channels == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < map->channel_limit; i++) {
        map->channels[i] = i;
    }
    return PARE_OK;
}

static void apply_tie(channel_map *map, const channel_tie *tie) {
    size_t part = map->axis_starts[tie->part.value->index][tie->part.axis];
    size_t whole = map->axis_starts[tie->whole.value->index][tie->whole.axis] + (size_t)tie->offset;
    int64_t length = tie->part.value->tensor.shape.dims[tie->part.axis];
    for (int64_t i = 0; i < length * tie->repeat; i++) {
        join(map->channels, part + (size_t)(i / tie->repeat), whole + (size_t)i);
    }
}

static void hold_axis(const channel_map *map, const char **reasons, channel_axis place,
                      const char *reason) {
    const size_t *channels = channel_map_axis(map, place.value, place.axis);
    for (int64_t i = 0; i < place.value->tensor.shape.dims[place.axis]; i++) {
        reasons[channels[i]] = reason;
    }
}

/* Gives each channel that must stay the reason why. */
static void hold_channels(channel_map *map, const graph *network, const channel_links *links,
                          const char **reasons) {
    for (size_t i = 0; i < links->pin_count; i++) {
        const graph_node *node = links->pins[i].node;
        hold_axis(
            map, reasons, links->pins[i].place,
            arena_format(&map->memory, "%s node '%s' needs them all", node->op->name, node->name));
    }
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        for (int axis = 0; axis < value->tensor.shape.rank; axis++) {
            if (value->is_output || value->kind == VALUE_INPUT) {
                hold_axis(map, reasons, (channel_axis){value, axis},
                          value->is_output ? "they are the model's output"
                                           : "they are tied to the model's input");
            }
        }
    }
}

/* `owners` gives, for each channel, the index of its group plus one. */
static void add_layer(channel_map *map, graph_node *layer, const char **reasons, size_t *owners) {
    int axis = rules_of(layer)->filter_axis(layer);
    channel_group own = {.width = (size_t)layer->inputs[1]->tensor.shape.dims[axis],
                         .channels = channel_map_axis(map, layer->inputs[1], axis)};
    size_t owner = own.width == 0 ? 0 : owners[own.channels[0]];
    channel_group *group = &map->groups[owner == 0 ? 0 : owner - 1];
    if (owner == 0 || group->width != own.width ||
        memcmp(group->channels, own.channels, own.width * sizeof *own.channels) != 0) {
        group = &map->groups[map->group_count++];
        *group = own;
        for (size_t i = 0; i < own.width; i++) {
            size_t channel = own.channels[i];
            if (owners[channel] != 0) {
                group->whole_because = map->groups[owners[channel] - 1].whole_because =
                    "they are tied to only some of another layer's";
            } else if (reasons[channel] != NULL) {
                group->whole_because = reasons[channel];
            }
            owners[channel] = map->group_count;
        }
    }
    graph_node **layers =
        arena_grow(&map->memory, group->layers, group->layer_count, sizeof(graph_node *));
    if (layers != NULL) {
        layers[group->layer_count++] = layer;
        group->layers = layers;
    }
}

pare_status channel_map_build(channel_map *map, graph *network, pare_error *error) {
    TRY(number_indices(map, network, error));
    channel_links links = {.memory = &map->memory};
    for (size_t i = 0; i < network->node_count; i++) {
        const op_rules *rules = rules_of(network->nodes[i]);
        (rules->link_channels != NULL ? rules->link_channels : channels_pin_all)(&links,
                                                                                 network->nodes[i]);
    }
    for (size_t i = 0; i < links.tie_count; i++) {
        apply_tie(map, &links.ties[i]);
    }
    for (size_t i = 0; i < map->channel_limit; i++) {
        map->channels[i] = find_root(map->channels, i);
    }

    const char **reasons = arena_allocate(&map->memory, map->channel_limit, sizeof *reasons);
    size_t *owners = arena_allocate(&map->memory, map->channel_limit, sizeof *owners);
    map->groups = arena_allocate(&map->memory, network->node_count, sizeof *map->groups);
    if (reasons == NULL || owners == NULL || map->groups == NULL) {
        return error_out_of_memory(error);
    }
    hold_channels(map, network, &links, reasons);
    for (size_t i = 0; i < network->node_count; i++) {
        if (layer_weights(network->nodes[i]) != NULL) {
            add_layer(map, network->nodes[i], reasons, owners);
        }
    }
    return map->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
