/* Each value of the tail has memory of its own, which is kept from run to run. It starts at the
 * inferred size, which as a rule is the largest, and at least doubles whenever it is too small. */
#include "runtime/plan/tail.h"

#include "ops/infer.h"
#include "ops/op.h"

/* The largest shapes can be far beyond any that occur, as for the overlaps of all pairs of boxes.
 */
#define RESERVED_BYTE_LIMIT ((size_t)16 << 20)

typedef struct tail_room {
    void *data;
    size_t bytes;
} tail_room;

static bool make_room(plan *work, tail_room *room, size_t bytes) {
    if (room->data == NULL || room->bytes < bytes) {
        room->bytes = MAX(bytes, 2 * room->bytes);
        room->data = arena_allocate(&work->memory, room->bytes + MEMORY_ALIGNMENT, 1);
    }
    return room->data != NULL;
}

void *tail_reserve(plan *work, const graph_node *node) {
    tail_room *rooms = arena_allocate(&work->memory, node->output_count, sizeof *rooms);
    for (size_t i = 0; rooms != NULL && i < node->output_count; i++) {
        graph_value *output = node->outputs[i];
        const size_t bytes = tensor_bytes(&output->tensor);
        make_room(work, &rooms[i], output->is_output ? bytes : MIN(bytes, RESERVED_BYTE_LIMIT));
        output->tensor.data = output->is_output ? rooms[i].data : NULL;
    }
    return rooms;
}

pare_status tail_run(plan *work, const operation *next, pare_error *error) {
    graph_node *node = work->graph->nodes[next->node->index];
    tail_room *rooms = next->state;
    if (node_infer_shapes(node, error) != PARE_OK) {
        return PARE_FAILED;
    }
    bool has_elements = false;
    for (size_t i = 0; i < node->output_count; i++) {
        tensor *output = &node->outputs[i]->tensor;
        if (!make_room(work, &rooms[i], tensor_bytes(output))) {
            return error_out_of_memory(error);
        }
        output->data = rooms[i].data;
        has_elements |= shape_count(&output->shape) > 0;
    }
    return has_elements ? node_forward(node, error) : PARE_OK;
}
