/* Mends the pooling windows, and checks the Reshape nodes, of a model whose image size changes. */
#include "passes/size_change.h"

#include "ops/op.h"
#include "ops/window.h"

/* A window of 2 halves the map, and covers one of 2 pixels only by chance. */
static bool covers_axis(const window_axis *axis) {
    return axis->kernel == axis->input && axis->kernel > 2 && axis->dilation == 1 &&
           axis->pad_begin == 0 && axis->pad_end == 0;
}

static void make_pooling_global(graph *network) {
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if ((node->op != &op_average_pool && node->op != &op_max_pool) || node->output_count > 1) {
            continue;
        }
        const window frame = window_of(node);
        if (covers_axis(&frame.y) && covers_axis(&frame.x)) {
            node->op = node->op == &op_max_pool ? &op_global_max_pool : &op_global_average_pool;
            node->attribute_count = 0;
        }
    }
}

static bool knows_size(const model *subject) {
    bool is_fixed = true;
    for (size_t i = 0; i < subject->graph->input_count; i++) {
        const shape *dims = &subject->graph->inputs[i]->declared;
        for (int axis = 1; axis < dims->rank; axis++) {
            is_fixed &= dims->dims[axis] != DIM_DYNAMIC;
        }
    }
    return is_fixed || subject->preprocess.channels != 0;
}

pare_status size_change_begin(size_change *self, model *subject, pare_error *error) {
    *self = (size_change){0};
    const pare_status status =
        knows_size(subject) ? model_infer_typical(subject, NULL) : PARE_FAILED;
    if (status != PARE_OK) {
        return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
    }
    make_pooling_global(subject->graph);
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &self->before, error));
    return model_infer_typical(&self->before, error);
}

/* A Reshape's output has a border before `axis`. This gives one bit for each border of its input
 * that lies at the same place, with as many elements before it. Turning [1, 8, 4, 4] into
 * [1, 8, 16] keeps the borders before axes 1 and 2. */
static unsigned kept_borders(const graph_node *node, int axis) {
    const shape *input = &op_input(node, 0)->shape;
    unsigned borders = 0;
    for (int i = 1; i < input->rank; i++) {
        if (shape_product(input, 0, i) == shape_product(&op_output(node)->shape, 0, axis)) {
            borders |= 1U << i;
        }
    }
    return borders;
}

static pare_status check_reshapes(const graph *before, const graph *after, pare_error *error) {
    for (size_t i = 0; i < after->node_count; i++) {
        const graph_node *node = after->nodes[i];
        const graph_node *old = value_producer(graph_find_value(before, node->outputs[0]->name));
        if (node->op != &op_reshape || old == NULL || old->op != &op_reshape ||
            (!value_is_constant(node->inputs[1]) && !node->inputs[1]->is_fixed)) {
            continue;
        }
        for (int axis = 1; axis < op_output(node)->shape.rank; axis++) {
            const unsigned kept = kept_borders(old, axis);
            if (kept != 0 && (kept & kept_borders(node, axis)) == 0) {
                return error_set(error, PARE_UNSUPPORTED,
                                 "node '%s' has the old size written into it, and would turn %s "
                                 "into %s; export the model again at the new size",
                                 node->name, shape_text(&op_input(node, 0)->shape).text,
                                 shape_text(&op_output(node)->shape).text);
            }
        }
    }
    return PARE_OK;
}

pare_status size_change_end(size_change *self, model *subject, pare_status status,
                            pare_error *error) {
    if (status == PARE_OK) {
        status = model_infer_typical(subject, error);
    }
    if (status == PARE_OK && self->before.graph != NULL) {
        status = check_reshapes(self->before.graph, subject->graph, error);
    }
    model_release(&self->before);
    return status;
}
