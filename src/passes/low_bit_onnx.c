/* Writes Binarize and Levels in ONNX's operators, and recognizes them there. Levels are read by
 * their arithmetic, as other programs split the same factors differently. */
#include "passes/low_bit_onnx.h"

#include "graph/binarize.h"
#include "graph/edit.h"

#include <math.h>

/* Factors that were rounded to float apart agree this well. */
#define FACTOR_TOLERANCE 1e-6

/* NAN unless that input is one constant number, which broadcasts to nothing larger. */
static double number_at(const graph_node *node, size_t index) {
    const graph_value *value = node == NULL ? NULL : node_input(node, index);
    return value_is_constant(value) && value->tensor.type == PARE_FLOAT32 &&
                   value->tensor.shape.rank <= 1 && shape_count(&value->tensor.shape) == 1
               ? tensor_get(&value->tensor, 0)
               : NAN;
}

/* Steps back over multiplications and divisions by numbers, and returns what they come to. */
static double skip_factors(graph_value **value) {
    double factor = 1;
    for (int count = 0; count < 2; count++) {
        const graph_node *times = value_made_by(*value, &op_mul);
        const graph_node *node = times != NULL ? times : value_made_by(*value, &op_div);
        const size_t side = times != NULL && isnan(number_at(node, 1)) ? 0 : 1;
        if (isnan(number_at(node, side))) {
            break;
        }
        factor *= times != NULL ? number_at(node, side) : 1 / number_at(node, side);
        *value = node_input(node, 1 - side);
    }
    return factor;
}

static void recognize_levels(graph *network, graph_node *last) {
    graph_value *value = last->outputs[0];
    const double spacing = skip_factors(&value);
    const graph_node *floor_node = value_made_by(value, &op_floor);
    const graph_node *raise =
        floor_node == NULL ? NULL : value_made_by(floor_node->inputs[0], &op_add);
    const size_t side = number_at(raise, 1) == 0.5 ? 1 : 0;
    if (raise == NULL || number_at(raise, side) != 0.5) {
        return;
    }
    value = node_input(raise, 1 - side);
    const double factor = skip_factors(&value);
    const graph_node *clip = value_made_by(value, &op_clip);
    const double top = number_at(clip, 2);
    const double steps = rint(top * factor);
    if (clip != NULL && number_at(clip, 1) == 0 && top > 0 && steps >= 1 && steps <= UINT8_MAX &&
        fabs(top * factor / steps - 1) < FACTOR_TOLERANCE &&
        fabs(spacing * factor - 1) < FACTOR_TOLERANCE) {
        node_become(last, &op_levels, clip->inputs[0]);
        node_set_float(network, last, "top", (float)top);
        node_set_int(network, last, "steps", (int64_t)steps);
    }
}

/* The one axis that a mean with kept axes leaves out; -1 for none, and else -2. */
static int spared_axis(const graph_node *mean, int rank) {
    const graph_value *axes = node_input(mean, 1);
    unsigned mask = 0;
    if (node_int(mean, "keepdims", 1) == 0 || node_int(mean, "noop_with_empty_axes", 0) != 0 ||
        (axes != NULL &&
         (!value_is_constant(axes) || op_axes_mask(&axes->tensor, rank, &mask, NULL) != PARE_OK))) {
        return -2;
    }
    const unsigned spared = mask == 0 ? 0 : ~mask & ((1U << rank) - 1);
    return spared == 0 ? -1 : (spared & (spared - 1)) == 0 ? __builtin_ctz(spared) : -2;
}

static void recognize_binarize(graph *network, graph_node *last) {
    const graph_node *signs =
        last->op == &op_mul ? value_made_by(node_input(last, 0), &op_where) : NULL;
    const graph_node *mean = value_made_by(node_input(last, 1), &op_reduce_mean);
    if (signs == NULL || mean == NULL) {
        return;
    }
    const graph_node *test = value_made_by(signs->inputs[0], &op_less);
    const graph_node *sizes = value_made_by(mean->inputs[0], &op_abs);
    graph_value *weights = test == NULL ? NULL : test->inputs[0];
    if (!value_is_constant(weights) || sizes == NULL || sizes->inputs[0] != weights ||
        number_at(test, 1) != 0 || number_at(signs, 1) != -1 || number_at(signs, 2) != 1) {
        return;
    }
    const int axis = spared_axis(mean, weights->tensor.shape.rank);
    if (axis >= -1 && weights->tensor.shape.rank > 1) {
        node_become(last, &op_binarize, weights);
        if (axis >= 0) {
            node_set_int(network, last, "axis", axis);
        }
    }
}

void pass_recognize_low_bit(graph *network) {
    for (size_t i = network->node_count; i-- > 0;) {
        recognize_levels(network, network->nodes[i]);
        recognize_binarize(network, network->nodes[i]);
    }
}

static graph_value *add_number(graph *network, const graph_node *node, const char *role,
                               float number) {
    return graph_add_constant(network, arena_format(&network->memory, "%s.%s", node->name, role),
                              PARE_FLOAT32, (shape){0}, &number);
}

static graph_value *add_part(graph *network, const graph_node *node, const op_def *op,
                             graph_value *const *inputs, size_t input_count) {
    return graph_apply(network, op, arena_format(&network->memory, "%s.%s", node->name, op->name),
                       inputs, input_count);
}

/* The node itself becomes the last of its parts, and so keeps its name. */
static void become_product(graph *network, graph_node *node, graph_value *a, graph_value *b) {
    node_become(node, &op_mul, a);
    node_set_input(network, node, 1, b);
}

static void spell_levels(graph *network, graph_node *node) {
    const level_scale scale = level_scale_of(node);
    graph_value *zero = add_number(network, node, "zero", 0);
    graph_value *top = add_number(network, node, "top", scale.top);
    graph_value *x = add_part(network, node, &op_clip, INPUTS(node->inputs[0], zero, top));
    x = add_part(network, node, &op_mul,
                 INPUTS(x, add_number(network, node, "factor", scale.factor)));
    x = add_part(network, node, &op_add, INPUTS(x, add_number(network, node, "half", 0.5F)));
    x = add_part(network, node, &op_floor, INPUTS(x));
    become_product(network, node, x, add_number(network, node, "spacing", scale.spacing));
}

static void spell_binarize(graph *network, graph_node *node) {
    graph_value *weights = node->inputs[0];
    int64_t axes[RANK_LIMIT];
    int64_t count = 0;
    for (int axis = 0; axis < weights->tensor.shape.rank; axis++) {
        axes[count] = axis;
        count += axis != node_int(node, "axis", -1);
    }
    graph_value *list =
        graph_add_constant(network, arena_format(&network->memory, "%s.axes", node->name),
                           PARE_INT64, SHAPE(count), axes);
    graph_value *sizes = add_part(network, node, &op_abs, INPUTS(weights));
    graph_value *means = add_part(network, node, &op_reduce_mean, INPUTS(sizes, list));
    graph_value *test =
        add_part(network, node, &op_less, INPUTS(weights, add_number(network, node, "zero", 0)));
    graph_value *minus = add_number(network, node, "minus", -1);
    graph_value *plus = add_number(network, node, "plus", 1);
    become_product(network, node, add_part(network, node, &op_where, INPUTS(test, minus, plus)),
                   means);
}

void pass_spell_low_bit(graph *network) {
    for (size_t i = 0, count = network->node_count; i < count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_levels) {
            spell_levels(network, node);
        } else if (node->op == &op_binarize) {
            spell_binarize(network, node);
        }
    }
}
