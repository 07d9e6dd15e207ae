/* Removes channels from a graph. */
#ifndef PARE_PRUNE_CUT_H
#define PARE_PRUNE_CUT_H

#include "prune/groups.h"

/* In each, is_dropped has a flag for every channel of the map. */

/* The multiply-accumulates that the nodes would have left. */
int64_t cut_count_macs(const channel_map *map, graph_node *const *nodes, size_t node_count,
                       const bool *is_dropped);

/* Takes the channels out of every constant, and infers the graph again. Afterwards only the
 * map's groups are of use. */
pare_status cut_channels(const channel_map *map, graph *network, const bool *is_dropped,
                         pare_error *error);

#endif
