/* Pad that reflects, repeats the edge or wraps around, as copies. Along each axis the output is a
 * few stretches, each of which reads the input at even steps. */
#include "ops/op.h"
#include "runtime/layers/copy.h"

#include <string.h>

/* Three stretches on each of five axes. Only margins far wider than the input make more. */
#define PAD_PIECE_LIMIT 243

typedef struct padded_axis {
    char mode;
    int64_t before;
    int64_t input;
    int64_t output;
} padded_axis;

typedef struct stretch {
    int64_t source;
    int64_t step;
    int64_t length;
} stretch;

static padded_axis padded_axis_of(const graph_node *node, int axis) {
    pad_amounts amounts;
    pad_read(node, &amounts, NULL);
    return (padded_axis){node_text(node, "mode", "constant")[0], amounts.before[axis],
                         op_input(node, 0)->shape.dims[axis], op_output(node)->shape.dims[axis]};
}

static int64_t padded_source(const padded_axis *axis, int64_t position) {
    return pad_source_index(axis->mode, position - axis->before, axis->input);
}

/* The one that starts at this position of the output. The input's own place is always one whole. */
static stretch stretch_at(const padded_axis *axis, int64_t position) {
    const int64_t source = padded_source(axis, position);
    if (position - axis->before == source) {
        return (stretch){source, 1, MIN(axis->input - source, axis->output - position)};
    }
    const int64_t end = position < axis->before ? MIN(axis->before, axis->output) : axis->output;
    stretch result = {source, padded_source(axis, position + 1) - source, 1};
    while (position + result.length < end &&
           padded_source(axis, position + result.length) == source + result.length * result.step) {
        result.length++;
    }
    return result;
}

static bool pad_match(graph_match *found) {
    const graph_node *node = found->last;
    if (node->op != &op_pad || strcmp(node_text(node, "mode", "constant"), "constant") == 0 ||
        !type_is_movable(op_output(node)->type)) {
        return false;
    }
    found->inputs[0].value = node->inputs[0];
    int64_t piece_count = 1;
    for (int index = 0; index < op_output(node)->shape.rank && piece_count <= PAD_PIECE_LIMIT;
         index++) {
        const padded_axis axis = padded_axis_of(node, index);
        int64_t count = 0;
        for (int64_t done = 0; done < axis.output; done += stretch_at(&axis, done).length) {
            count++;
        }
        piece_count *= count;
    }
    return piece_count <= PAD_PIECE_LIMIT;
}

/* Adds a piece for each choice of stretches along the axes from `index` on. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tensor has axes. */
static void add_stretches(copy_list *list, const graph_node *node, int index, shape dims,
                          region source, region target) {
    if (index == dims.rank) {
        copy_list_add(list, &dims, source, target);
        return;
    }
    const padded_axis axis = padded_axis_of(node, index);
    for (int64_t done = 0; done < axis.output; done += dims.dims[index]) {
        const stretch next = stretch_at(&axis, done);
        region from = source;
        region to = target;
        from.first += next.source * source.steps.steps[index];
        from.steps.steps[index] *= next.step;
        to.first += done * target.steps.steps[index];
        dims.dims[index] = next.length;
        add_stretches(list, node, index + 1, dims, from, to);
    }
}

static void pad_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    copy_list list = {.work = work, .type = op_output(node)->type};
    add_stretches(&list, node, 0, op_output(node)->shape, port_region(&self->inputs[0]),
                  port_region(&self->outputs[0]));
    copy_list_emit(&list, node->name);
}

const layer_type pad_layer = {"pad", pad_match, assign_layout_at_hand, pad_emit};
