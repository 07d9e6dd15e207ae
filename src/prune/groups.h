/* Works out which channels of a graph must stay or go together. */
#ifndef PARE_PRUNE_GROUPS_H
#define PARE_PRUNE_GROUPS_H

#include "graph/channels.h"

/* Channels that occur in just the same axes of the graph, so that any of them could go in place of
 * another. Most often they are all the filters of one layer, or of layers that are added. */
typedef struct channel_group {
    graph_node **layers; /* That make them. */
    size_t layer_count;
    bool has_depthwise; /* Among those. */
    graph_node **users; /* The layers that make or read them. */
    size_t user_count;
    size_t *channels; /* In the order of the first layer's filters. */
    size_t width;
    size_t part_count;         /* So many equal runs of the channels must each lose as many. */
    const char *whole_because; /* Why it keeps every channel; NULL if it can lose some. */
} channel_group;

/* Each index of each axis of each value belongs to one channel. Starts as {0}; release `memory`. */
typedef struct channel_map {
    arena memory;
    size_t (*axis_starts)[RANK_LIMIT]; /* By value index; into `channels`. */
    size_t *channels;
    size_t channel_limit;   /* Channels are numbered below this. */
    channel_group **owners; /* For each channel; NULL for one that no layer makes. */
    channel_links links;
    channel_group **groups;
    size_t group_count;
} channel_map;

/* The graph must be inferred. */
pare_status channel_map_build(channel_map *map, graph *network, pare_error *error);

/* Those of a layer's filters. */
const size_t *channel_map_filters(const channel_map *map, const graph_node *layer);

/* A layer's filter number f reads `width` channels, from number f / filters_per_group * width on.
 */
typedef struct layer_inputs {
    const size_t *channels;
    size_t count;
    size_t width;
    size_t filters_per_group;
} layer_inputs;

layer_inputs channel_map_inputs(const channel_map *map, const graph_node *layer);

/* The channel of each index of an axis. */
static inline const size_t *channel_map_axis(const channel_map *map, const graph_value *value,
                                             int axis) {
    return map->channels + map->axis_starts[value->index][axis];
}

#endif
