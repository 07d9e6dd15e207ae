/* Solves the operators' statements about channels with a union-find over every index. */
#include "prune/groups.h"

#include "base/random.h"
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

const size_t *channel_map_filters(const channel_map *map, const graph_node *layer) {
    return channel_map_axis(map, layer->inputs[1], rules_of(layer)->filter_axis(layer));
}

layer_inputs channel_map_inputs(const channel_map *map, const graph_node *layer) {
    const int filter_axis = rules_of(layer)->filter_axis(layer);
    const int axis = filter_axis == 0 ? 1 : 0;
    const int64_t *dims = layer->inputs[1]->tensor.shape.dims;
    const size_t groups = (size_t)conv_groups(layer);
    return (layer_inputs){.channels = groups > 1 ? channel_map_axis(map, layer->inputs[0], 1)
                                                 : channel_map_axis(map, layer->inputs[1], axis),
                          .count = (size_t)dims[axis] * groups,
                          .width = (size_t)dims[axis],
                          .filters_per_group = (size_t)dims[filter_axis] / groups};
}

/* Equal for channels that occur equally often in each axis. */
static void sign_channels(const channel_map *map, const graph *network, uint64_t *signatures) {
    random_stream random = random_open(0, "axes", 0, 0);
    for (size_t i = 0; i < network->value_count; i++) {
        const shape *dims = &network->values[i]->tensor.shape;
        for (int axis = 0; axis < dims->rank; axis++) {
            const size_t *channels = channel_map_axis(map, network->values[i], axis);
            const uint64_t mark = random_next(&random);
            for (int64_t k = 0; k < dims->dims[axis]; k++) {
                signatures[channels[k]] += mark;
            }
        }
    }
}

typedef struct grouping {
    channel_map *map;
    const char **reasons;
    uint64_t *signatures;
} grouping;

/* Channels that are alike first occur in the same layer, so only its groups need be searched. */
static channel_group *group_for(const grouping *job, size_t channel, size_t first_own) {
    channel_map *map = job->map;
    for (size_t i = map->group_count; i-- > first_own;) {
        if (job->signatures[map->groups[i]->channels[0]] == job->signatures[channel]) {
            return map->groups[i];
        }
    }
    channel_group *group = arena_allocate(&map->memory, 1, sizeof *group);
    channel_group **groups =
        arena_grow(&map->memory, map->groups, map->group_count, sizeof(channel_group *));
    if (group == NULL || groups == NULL) {
        return NULL;
    }
    *group = (channel_group){.part_count = 1, .whole_because = job->reasons[channel]};
    map->groups = groups;
    return groups[map->group_count++] = group;
}

static bool add_layer(const grouping *job, graph_node *layer) {
    channel_map *map = job->map;
    const size_t *channels = channel_map_filters(map, layer);
    const size_t first_own = map->group_count;
    for (int64_t i = 0; i < layer_filter_layout(layer).count; i++) {
        channel_group *group = map->owners[channels[i]];
        if (group == NULL) {
            group = map->owners[channels[i]] = group_for(job, channels[i], first_own);
            if (group == NULL ||
                (group->channels = arena_grow(&map->memory, group->channels, group->width,
                                              sizeof(size_t))) == NULL) {
                return false;
            }
            group->channels[group->width++] = channels[i];
        }
        if (group->layer_count == 0 || group->layers[group->layer_count - 1] != layer) {
            group->layers =
                arena_grow(&map->memory, group->layers, group->layer_count, sizeof(graph_node *));
            if (group->layers == NULL) {
                return false;
            }
            group->layers[group->layer_count++] = layer;
            group->has_depthwise |= layer_is_depthwise(layer);
        }
    }
    return true;
}

static void add_user(channel_map *map, graph_node *layer, const size_t *channels, size_t count) {
    for (size_t i = 0; i < count && !map->memory.failed; i++) {
        channel_group *group = map->owners[channels[i]];
        if (group != NULL &&
            (group->user_count == 0 || group->users[group->user_count - 1] != layer) &&
            (group->users = arena_grow(&map->memory, group->users, group->user_count,
                                       sizeof(graph_node *))) != NULL) {
            group->users[group->user_count++] = layer;
        }
    }
}

static void find_users(channel_map *map, const graph *network) {
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (layer_weights(node) != NULL) {
            const layer_inputs inputs = channel_map_inputs(map, node);
            add_user(map, node, inputs.channels, inputs.count);
            add_user(map, node, channel_map_filters(map, node),
                     (size_t)layer_filter_layout(node).count);
        }
    }
}

/* For the input or the output of a grouped convolution. */
static void require_equal_parts(channel_map *map, const graph_node *layer,
                                const graph_value *side) {
    const size_t *channels = channel_map_axis(map, side, 1);
    const size_t width = (size_t)side->tensor.shape.dims[1];
    channel_group *group = width == 0 ? NULL : map->owners[channels[0]];
    if (group != NULL && group->width == width &&
        memcmp(group->channels, channels, width * sizeof *channels) == 0) {
        const size_t earlier = group->part_count;
        while (group->part_count % (size_t)conv_groups(layer) != 0) {
            group->part_count += earlier;
        }
        return;
    }
    const char *reason = arena_format(
        &map->memory, "they are only some of the channels of the grouped Conv '%s'", layer->name);
    for (size_t i = 0; i < width; i++) {
        if (map->owners[channels[i]] != NULL) {
            map->owners[channels[i]]->whole_because = reason;
        }
    }
}

pare_status channel_map_build(channel_map *map, graph *network, pare_error *error) {
    TRY(number_indices(map, network, error));
    channel_links *links = &map->links;
    *links = (channel_links){.memory = &map->memory};
    for (size_t i = 0; i < network->node_count; i++) {
        const op_rules *rules = rules_of(network->nodes[i]);
        const bool has_rule = rules->link_channels != NULL && !node_is_in_tail(network->nodes[i]);
        (has_rule ? rules->link_channels : channels_pin_all)(links, network->nodes[i]);
    }
    for (size_t i = 0; i < links->tie_count; i++) {
        apply_tie(map, &links->ties[i]);
    }
    for (size_t i = 0; i < map->channel_limit; i++) {
        map->channels[i] = find_root(map->channels, i);
    }

    const grouping job = {map, arena_allocate(&map->memory, map->channel_limit, sizeof(char *)),
                          arena_allocate(&map->memory, map->channel_limit, sizeof(uint64_t))};
    map->owners = arena_allocate(&map->memory, map->channel_limit, sizeof(channel_group *));
    if (job.reasons == NULL || job.signatures == NULL || map->owners == NULL) {
        return error_out_of_memory(error);
    }
    hold_channels(map, network, links, job.reasons);
    sign_channels(map, network, job.signatures);
    for (size_t i = 0; i < network->node_count; i++) {
        if (layer_weights(network->nodes[i]) != NULL && !add_layer(&job, network->nodes[i])) {
            return error_out_of_memory(error);
        }
    }
    find_users(map, network);
    for (size_t i = 0; i < links->grouped_count; i++) {
        require_equal_parts(map, links->grouped[i], links->grouped[i]->inputs[0]);
        require_equal_parts(map, links->grouped[i], links->grouped[i]->outputs[0]);
    }
    return map->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
