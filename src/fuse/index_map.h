/* Where the elements of a tensor lie in another's memory, after any series of Reshape, Transpose,
 * Slice, Split, Gather of one index, and Expand.
 *
 * A map writes an element's number, in row-major order, as digits of mixed sizes, and gives each
 * digit a step in memory. It knows no shape, so a Reshape leaves it as it is, even one that joins
 * axes which are not adjacent in memory. */
#ifndef PARE_FUSE_INDEX_MAP_H
#define PARE_FUSE_INDEX_MAP_H

#include "ops/graph.h"
#include "ops/strides.h"

#define INDEX_DIGIT_LIMIT RANK_LIMIT

typedef struct index_digit {
    int64_t size;
    int64_t step;
} index_digit;

/* No digit has the size 1, and no two neighbours could be one. */
typedef struct index_map {
    int64_t first;
    index_digit digits[INDEX_DIGIT_LIMIT]; /* The slowest first. */
    int digit_count;
    bool is_lost; /* No digits can describe it. That stays so through all the functions below. */
} index_map;

index_map index_map_of(const shape *dims, const strides *layout);

/* Where element number `index` lies. */
int64_t index_map_offset(const index_map *map, int64_t index);

/* The one index that a Gather takes, counted from the front; -1 for any other Gather. */
int64_t node_gathered_index(const graph_node *node);

/* Whether index_map_follow takes the node; and index_map_follow_back. */
bool node_moves_by_index(const graph_node *node);
bool node_rearranges(const graph_node *node);

/* From the map of a node's first input to that of one of its outputs. */
index_map index_map_follow(const index_map *map, const graph_value *output);

/* From the map of a node's output to that of its input. */
index_map index_map_follow_back(const index_map *map, const graph_node *node);

/* From the map of a tensor of shape `from` to that of the same, broadcast to `to`. */
index_map index_map_broadcast(const index_map *map, const shape *from, const shape *to);

/* Cuts the map of a tensor of this shape into one for each axis; only the first keeps `first`.
 * False, with all of them lost, where a digit spans axes unevenly. */
bool index_map_cut(const index_map *map, const shape *dims, index_map axes[RANK_LIMIT]);

/* Makes `faster` the map's last digits. */
void index_map_append(index_map *map, const index_map *faster);

#endif
