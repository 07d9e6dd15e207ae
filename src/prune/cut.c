/* Cuts constants along their axes; inference then gives every other value its new shape. */
#include "prune/cut.h"

#include "graph/rules.h"
#include "ops/infer.h"

#include <string.h>

static int64_t kept_count(const channel_map *map, const graph_value *value, int axis,
                          const bool *is_dropped) {
    const size_t *channels = channel_map_axis(map, value, axis);
    int64_t kept = 0;
    for (int64_t i = 0; i < value->tensor.shape.dims[axis]; i++) {
        kept += !is_dropped[channels[i]];
    }
    return kept;
}

int64_t cut_count_macs(const channel_map *map, const graph *network, const bool *is_dropped) {
    int64_t total = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        int64_t macs = node->op->count_macs == NULL ? 0 : node->op->count_macs(node);
        const graph_value *weights = layer_weights(node);
        for (int axis = 0; macs > 0 && weights != NULL && axis < weights->tensor.shape.rank;
             axis++) {
            macs = macs / weights->tensor.shape.dims[axis] *
                   kept_count(map, weights, axis, is_dropped);
        }
        total += macs;
    }
    return total;
}

static void cut_axis(const channel_map *map, graph_value *value, int axis, const bool *is_dropped) {
    shape *dims = &value->tensor.shape;
    const size_t *channels = channel_map_axis(map, value, axis);
    size_t bytes =
        (size_t)shape_product(dims, axis + 1, dims->rank) * type_bytes(value->tensor.type);
    const char *source = value->tensor.data;
    char *target = value->tensor.data;
    for (int64_t outer = 0; outer < shape_product(dims, 0, axis); outer++) {
        for (int64_t i = 0; i < dims->dims[axis]; i++, source += bytes) {
            if (!is_dropped[channels[i]]) {
                memmove(target, source, bytes);
                target += bytes;
            }
        }
    }
    dims->dims[axis] = kept_count(map, value, axis, is_dropped);
}

pare_status cut_channels(const channel_map *map, graph *network, const bool *is_dropped,
                         pare_error *error) {
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        for (int axis = 0; value_is_constant(value) && axis < value->tensor.shape.rank; axis++) {
            if (kept_count(map, value, axis, is_dropped) < value->tensor.shape.dims[axis]) {
                cut_axis(map, value, axis, is_dropped);
            }
        }
    }
    return graph_infer(network, error);
}
