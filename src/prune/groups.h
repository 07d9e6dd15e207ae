/* Works out which channels of a graph must stay or go together. */
#ifndef PARE_PRUNE_GROUPS_H
#define PARE_PRUNE_GROUPS_H

#include "graph/channels.h"

/* Layers whose filters are tied, index for index. */
typedef struct channel_group {
    graph_node **layers;
    size_t layer_count;
    size_t width;
    const size_t *channels;    /* For each filter index. */
    const char *whole_because; /* Why it keeps every filter; NULL if it can lose some. */
} channel_group;

/* Each index of each axis of each value belongs to one channel. Starts as {0}; release `memory`. */
typedef struct channel_map {
    arena memory;
    size_t (*axis_starts)[RANK_LIMIT]; /* By value index; into `channels`. */
    size_t *channels;
    size_t channel_limit; /* Channels are numbered below this. */
    channel_group *groups;
    size_t group_count;
} channel_map;

/* The graph must be inferred. */
pare_status channel_map_build(channel_map *map, graph *network, pare_error *error);

/* The channel of each index of an axis. */
static inline const size_t *channel_map_axis(const channel_map *map, const graph_value *value,
                                             int axis) {
    return map->channels + map->axis_starts[value->index][axis];
}

#endif
