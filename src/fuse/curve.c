/* Finds curves, and evaluates them with the reference operators. */
#include "fuse/curve.h"

#include "ops/op.h"

#include <math.h>
#include <string.h>

#define INPUT_LIMIT 3

/* As shares of a value, or of 1 if that is more. Constants in float16 are up to 0.0005 off. */
#define SAME_TOLERANCE 2e-6F
#define LIKE_TOLERANCE 1e-3F

static bool can_join(const graph_node *node) {
    bool fits = op_is_elementwise(node->op) && node->input_count <= INPUT_LIMIT &&
                (op_output(node)->type == PARE_FLOAT32 || type_bytes(op_output(node)->type) == 1);
    for (size_t i = 0; fits && i < node->input_count; i++) {
        const tensor *input = op_input(node, i);
        if (input != NULL && input->data != NULL) {
            fits = shape_count(&input->shape) == 1;
        } else if (input != NULL) {
            bool is_setting = i > 0 && (node->op == &op_clip || node->op == &op_quantize_linear ||
                                        node->op == &op_dequantize_linear);
            fits = !is_setting && shape_equal(&input->shape, &op_output(node)->shape);
        }
    }
    return fits;
}

/* node_count for a node that is not among them. */
static size_t index_of(const curve *part, const graph_node *node) {
    size_t index = 0;
    while (index < part->node_count && part->nodes[index] != node) {
        index++;
    }
    return index;
}

static bool is_read_only_by(const curve *part, const graph_value *value) {
    bool is_inside = !value->is_output;
    for (size_t i = 0; i < value->consumer_count && is_inside; i++) {
        const graph_node *reader = value->consumers[i];
        is_inside &= reader->op->reads_only_shapes || index_of(part, reader) < part->node_count;
    }
    return is_inside;
}

static size_t order_of(const graph_value *value) {
    return value->producer == NULL ? 0 : value->producer->index + 1;
}

/* Sets the source to the latest of the tensors that the nodes take from outside, and says whether
 * it is the only one. */
static bool find_source(curve *part) {
    bool is_alone = true;
    part->source = NULL;
    for (size_t i = 0; i < part->node_count; i++) {
        for (size_t k = 0; k < part->nodes[i]->input_count; k++) {
            const graph_value *input = part->nodes[i]->inputs[k];
            if (input == NULL || input->tensor.data != NULL || input == part->source ||
                index_of(part, input->producer) < part->node_count) {
                continue;
            }
            is_alone &= part->source == NULL;
            if (part->source == NULL || order_of(input) > order_of(part->source)) {
                part->source = input;
            }
        }
    }
    return is_alone && part->source != NULL;
}

/* Takes in nodes until they are a curve again, and returns false if they never are. A curve may
 * share a dequantized source with others, but then it ends there. */
static bool extend(curve *part, const graph_node *last) {
    do {
        const graph_node *next = part->node_count == 0 ? last : value_producer(part->source);
        if (next == NULL || part->node_count == CURVE_NODE_LIMIT || !can_join(next)) {
            return false;
        }
        if (part->node_count > 0 && !is_read_only_by(part, part->source)) {
            if (next->op != &op_dequantize_linear) {
                return false;
            }
            part->is_private = false;
        } else if (part->node_count > 0 && !part->is_private) {
            return false;
        }
        part->nodes[part->node_count++] = next;
    } while (!find_source(part));
    return true;
}

/* `points` and `results` hold CURVE_POINTS elements of the source's and of the last node's type. */
static void evaluate(const curve *part, void *points, void *results) {
    float values[CURVE_NODE_LIMIT][CURVE_POINTS];
    for (size_t i = part->node_count; i-- > 0;) {
        graph_node copy = *part->nodes[i];
        graph_value stand_ins[INPUT_LIMIT + 1];
        graph_value *pointers[INPUT_LIMIT + 1] = {0};
        for (size_t k = 0; k <= copy.input_count; k++) {
            const graph_value *real = k < copy.input_count ? copy.inputs[k] : copy.outputs[0];
            if (real == NULL) {
                continue;
            }
            size_t maker = index_of(part, real->producer);
            tensor content = {real->tensor.type, {0}, real->tensor.data};
            if (content.data == NULL) {
                content.shape = SHAPE(CURVE_POINTS);
                content.data = real == part->source ? points : maker == 0 ? results : values[maker];
            }
            stand_ins[k] = (graph_value){.name = real->name, .tensor = content};
            pointers[k] = &stand_ins[k];
        }
        copy.inputs = pointers;
        copy.outputs = pointers + copy.input_count;
        copy.op->forward(&copy);
    }
}

/* A Clip just after a quantizer is no curve, as the quantizer's own rounding can do it. */
static bool only_narrows_quantizer(const curve *part) {
    const graph_node *maker = part->source->producer;
    return part->node_count == 1 && part->is_private && maker != NULL &&
           maker->op == &op_quantize_linear && part->source->tensor.type == PARE_UINT8;
}

bool curve_of_bytes(const graph_node *last, curve *out) {
    const bool gives_bytes = last->op == &op_quantize_linear ||
                             (last->op == &op_clip && type_bytes(op_output(last)->type) == 1);
    bool is_found = false;
    curve part = {.is_private = true};
    while (gives_bytes && extend(&part, last)) {
        if (type_bytes(part.source->tensor.type) == 1) {
            *out = part;
            out->is_private &= is_read_only_by(&part, part.source);
            is_found = !only_narrows_quantizer(out);
        }
    }
    return is_found;
}

void curve_tabulate(const curve *bytes, uint8_t table[CURVE_POINTS]) {
    uint8_t points[CURVE_POINTS];
    for (size_t i = 0; i < CURVE_POINTS; i++) {
        points[i] = (uint8_t)i;
    }
    evaluate(bytes, points, table);
}

/* Whether the kernels' activation gives `expected` at `points`. */
static bool activation_fits(const activation *rule, const float *points, const float *expected,
                            float tolerance) {
    /* Most candidates fail on the first few points. */
    float actual[8];
    for (size_t i = 0; i < CURVE_POINTS; i++) {
        const size_t k = i % ARRAY_COUNT(actual);
        if (k == 0) {
            kernel_sets[kernel_set_count - 1]->activate(
                rule, points + i, (block_size){1, ARRAY_COUNT(actual), 0}, actual);
        }
        if (!(fabsf(actual[k] - expected[i]) <= tolerance * fmaxf(fabsf(actual[k]), 1))) {
            return false;
        }
    }
    return true;
}

/* Tries each kind of activation, with the last node's settings if it is of that kind. */
static bool recognize(const curve *part, float tolerance, activation *rule) {
    /* Settings other than ONNX's defaults that exporters spell out: PyTorch's hard sigmoid, and
     * CLIP's quick GELU. */
    static const activation spelled[] = {{ACTIVATION_HARD_SIGMOID, 1.0F / 6, 0.5F},
                                         {ACTIVATION_SWISH, 1.702F, 0}};

    /* The points crowd where activations bend, and reach past any clipping that a model could mean.
     */
    float points[CURVE_POINTS];
    float expected[CURVE_POINTS];
    for (int i = 0; i < CURVE_POINTS; i++) {
        float place = (float)(2 * i - CURVE_POINTS) / CURVE_POINTS;
        points[i] = 12 * place + 1e9F * powf(place, 41);
    }
    evaluate(part, points, expected);

    const activation own = activation_of(part->nodes[0]);
    for (activation_kind kind = ACTIVATION_NONE + 1; kind < ACTIVATION_LEVELS; kind++) {
        *rule = own.kind == kind ? own : activation_default(kind);
        if (activation_fits(rule, points, expected, tolerance)) {
            return true;
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(spelled); i++) {
        *rule = spelled[i];
        if (activation_fits(rule, points, expected, tolerance)) {
            return true;
        }
    }
    return false;
}

static bool find_activation(const graph_node *last, float tolerance, curve *out, activation *rule) {
    bool is_found = false;
    curve part = {.is_private = true};
    activation candidate;
    while (op_output(last)->type == PARE_FLOAT32 && extend(&part, last) &&
           part.source->tensor.type == PARE_FLOAT32) {
        if (recognize(&part, tolerance, &candidate)) {
            *out = part;
            out->is_private &= is_read_only_by(&part, part.source);
            *rule = candidate;
            is_found = true;
        }
    }
    return is_found;
}

bool curve_of_activation(const graph_node *last, curve *out, activation *rule) {
    return find_activation(last, SAME_TOLERANCE, out, rule);
}

bool curve_like_activation(const graph_node *last, curve *out, activation *rule) {
    return find_activation(last, LIKE_TOLERANCE, out, rule);
}
