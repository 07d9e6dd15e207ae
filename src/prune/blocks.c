/* Finds residual blocks from the graph's shape alone. */
#include "prune/blocks.h"

#include "graph/edit.h"
#include "graph/layer.h"
#include "graph/names.h"

#include <math.h>
#include <string.h>

/* Marks the nodes that would be dead without one input of the sum, and returns their work. */
static int64_t mark_branch(const graph *network, const graph_node *sum, size_t side,
                           bool *is_inside) {
    int64_t macs = 0;
    memset(is_inside, 0, network->node_count * sizeof *is_inside);
    for (size_t i = sum->index; i-- > 0;) {
        const graph_node *node = network->nodes[i];
        is_inside[i] = true;
        for (size_t k = 0; k < node->output_count; k++) {
            const graph_value *output = node->outputs[k];
            is_inside[i] &= !output->is_output;
            for (size_t use = 0; use < output->consumer_count; use++) {
                const graph_node *reader = output->consumers[use];
                is_inside[i] &=
                    is_inside[reader->index] || (reader == sum && output != sum->inputs[1 - side]);
            }
        }
        macs += is_inside[i] && layer_weights(node) != NULL ? node->op->count_macs(node) : 0;
    }
    return macs;
}

pare_status blocks_find(const graph *network, arena *memory, block_list *out, pare_error *error) {
    *out = (block_list){arena_allocate(memory, network->node_count, sizeof(residual_block)), 0};
    for (size_t i = 0; i < network->node_count && !memory->failed; i++) {
        residual_block block = {.sum = network->nodes[i]};
        if (!node_is_residual_add(block.sum) ||
            (block.is_inside = arena_allocate(memory, network->node_count, sizeof(bool))) == NULL) {
            continue;
        }
        const int64_t first_macs = mark_branch(network, block.sum, 0, block.is_inside);
        block.shortcut = first_macs > mark_branch(network, block.sum, 1, block.is_inside);
        mark_branch(network, block.sum, 1 - block.shortcut, block.is_inside);

        /* Were the branch to hold another block, it would be the network's trunk. */
        bool is_trunk = false;
        for (size_t k = 0; k < i; k++) {
            block.last = block.is_inside[k] && layer_weights(network->nodes[k]) != NULL
                             ? network->nodes[k]
                             : block.last;
            is_trunk |= block.is_inside[k] && node_is_residual_add(network->nodes[k]);
        }
        if (block.last != NULL && !is_trunk) {
            out->blocks[out->count++] = block;
        }
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static bool has_layer(const graph *network, const residual_block *block, const char *name) {
    bool is_found = false;
    for (size_t i = 0; i < block->sum->index; i++) {
        is_found |= block->is_inside[i] && layer_is_called(network->nodes[i], name);
    }
    return is_found;
}

static bool rectifies(const graph_node *node) {
    float low;
    float high;
    return node != NULL && clamp_bounds(node, &low, &high) && low == 0 && high == INFINITY;
}

static void drop_block(graph *network, const residual_block *block) {
    graph_value *shortcut = block->sum->inputs[block->shortcut];
    graph_node *next = value_sole_consumer(block->sum->outputs[0]);
    graph_bypass_node(network, block->sum, shortcut);
    if (rectifies(next) && rectifies(shortcut->producer)) {
        graph_bypass_node(network, next, shortcut);
    }
}

pare_status blocks_drop(graph *network, const char *const *layers, size_t count,
                        pare_error *error) {
    arena memory = {0};
    block_list list;
    pare_status status = PARE_OK;
    TRY_OR_DONE(blocks_find(network, &memory, &list, error));
    for (size_t k = 0; k < count; k++) {
        size_t i = 0;
        while (i < list.count && !has_layer(network, &list.blocks[i], layers[k])) {
            i++;
        }
        if (i == list.count) {
            status = error_set(
                error, PARE_INVALID_ARGUMENT,
                "no residual block has a layer '%s' in its branch; `pare analyze` lists the layers",
                layers[k]);
            goto done;
        }
        if (!list.blocks[i].sum->is_removed) {
            drop_block(network, &list.blocks[i]);
        }
    }
    status = graph_refresh(network, error);
done:
    arena_release(&memory);
    return status;
}
