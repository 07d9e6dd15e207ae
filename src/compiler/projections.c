/* Joins sibling layers node by node. Each constant becomes the siblings' constants side by side, so
 * a quantizer gets a scale for each channel. */
#include "compiler/projections.h"

#include "fuse/chain.h"
#include "fuse/index_map.h"
#include "graph/edit.h"
#include "ops/op.h"
#include "ops/strides.h"

#include <string.h>

#define SIBLING_LIMIT 3

/* ONNX Runtime's quantizer makes the longest: MatMul, Quantize, Dequantize, Add, Quantize. */
#define PROJECTION_NODE_LIMIT 5

/* How many moves, scales and conversions may lie between a projection and its attention. */
#define ATTENTION_DISTANCE 32

typedef struct projection {
    graph_node *nodes[PROJECTION_NODE_LIMIT]; /* The MatMul first. */
    size_t node_count;
    int64_t width;
} projection;

typedef struct sibling_list {
    projection items[SIBLING_LIMIT];
    size_t count;
} sibling_list;

/* Finding. */

/* Whether a conversion has constant settings: one of each, or one for each index of the last axis.
 */
static bool converts_by_column(const graph_node *node) {
    const shape *scales = &op_input(node, 1)->shape;
    const int rank = op_output(node)->shape.rank;
    return value_is_constant(node->inputs[1]) &&
           (node_input(node, 2) == NULL || value_is_constant(node->inputs[2])) &&
           (shape_count(scales) == 1 || (scales->rank == 1 && op_axis(node, 1, rank) == rank - 1));
}

/* The stored numbers of a constant of this rank, which may be behind DequantizeLinear; or NULL. */
static const tensor *stored_columns(const graph_value *value, int rank) {
    const graph_node *maker = value_made_by(value, &op_dequantize_linear);
    const graph_value *stored =
        maker != NULL && converts_by_column(maker) ? maker->inputs[0] : value;
    return value_is_constant(stored) && stored->tensor.shape.rank == rank ? &stored->tensor : NULL;
}

static size_t bias_side(const graph_node *sum) {
    return stored_columns(sum->inputs[0], 1) == NULL;
}

/* The one node that reads the value's elements, or NULL. */
static graph_node *only_reader(const graph_value *value) {
    for (size_t i = 0; i < value->consumer_count && private_producer(value) != NULL; i++) {
        if (!value->consumers[i]->op->reads_only_shapes) {
            return value->consumers[i];
        }
    }
    return NULL;
}

/* Whether the value goes to a product of computed tensors, which can read it where it lies. */
static bool leads_to_attention(const graph_value *value) {
    for (int hop = 0; hop < ATTENTION_DISTANCE; hop++) {
        const graph_node *reader = only_reader(value);
        if (reader == NULL || reader->op == &op_matmul) {
            return reader != NULL && stored_columns(reader->inputs[1], 2) == NULL;
        }
        bool has_only_numbers = reader->op == &op_mul || reader->op == &op_div ||
                                reader->op == &op_clip || reader->op == &op_quantize_linear ||
                                reader->op == &op_dequantize_linear;
        for (size_t i = 0; i < reader->input_count && has_only_numbers; i++) {
            const graph_value *input = reader->inputs[i];
            has_only_numbers =
                input == NULL || input == value || shape_count(&input->tensor.shape) == 1;
        }
        if (!has_only_numbers && !node_rearranges(reader)) {
            return false;
        }
        value = reader->outputs[0];
    }
    return false;
}

static bool adds_bias(const graph_node *node, int64_t width) {
    const tensor *bias = node != NULL && node->op == &op_add
                             ? stored_columns(node->inputs[bias_side(node)], 1)
                             : NULL;
    return bias != NULL && bias->shape.dims[0] == width;
}

/* Whether the node is part of the layer's epilogue. A last DequantizeLinear is attention's. */
static bool continues_projection(const graph_node *node, int64_t width) {
    if (node->op == &op_quantize_linear || node->op == &op_dequantize_linear) {
        return converts_by_column(node) && node_input(node, 2) != NULL &&
               (node->op == &op_quantize_linear || adds_bias(only_reader(node->outputs[0]), width));
    }
    return adds_bias(node, width);
}

static bool read_projection(graph_node *node, projection *out) {
    if (node->op != &op_matmul || node->is_removed || node_is_in_tail(node) ||
        op_output(node)->type != PARE_FLOAT32 || shape_count(&op_input(node, 1)->shape) == 0 ||
        stored_columns(node->inputs[1], 2) == NULL) {
        return false;
    }
    *out = (projection){{node}, 1, shape_row_length(&op_output(node)->shape)};
    for (; out->node_count < PROJECTION_NODE_LIMIT; out->node_count++) {
        graph_node *next = value_sole_consumer(node->outputs[0]);
        if (next == NULL || !continues_projection(next, out->width)) {
            break;
        }
        node = out->nodes[out->node_count] = next;
    }

    /* A Clip belongs to the quantizer before it, and its bounds cannot differ by channel. */
    const graph_node *next = only_reader(node->outputs[0]);
    return leads_to_attention(node->outputs[0]) && next->op != &op_clip;
}

/* The weights or the bias that one of a projection's nodes has; NULL for a conversion. */
static graph_value *parameter_of(const graph_node *node) {
    return node->op == &op_matmul ? node->inputs[1]
           : node->op == &op_add  ? node->inputs[bias_side(node)]
                                  : NULL;
}

static bool are_stored_alike(const graph_value *a, const graph_value *b) {
    const int rank = a->tensor.shape.rank;
    return value_is_constant(a) == value_is_constant(b) &&
           stored_columns(a, rank)->type == stored_columns(b, rank)->type;
}

static bool are_alike(const projection *a, const projection *b) {
    bool is_alike = a->node_count == b->node_count && a->nodes[0] != b->nodes[0];
    for (size_t i = 0; i < a->node_count && is_alike; i++) {
        const graph_node *own = a->nodes[i];
        const graph_node *other = b->nodes[i];
        is_alike =
            own->op == other->op && op_output(own)->type == op_output(other)->type &&
            (parameter_of(own) == NULL || are_stored_alike(parameter_of(own), parameter_of(other)));
    }
    return is_alike;
}

static bool find_siblings(graph_node *first, sibling_list *out) {
    if (!read_projection(first, &out->items[0])) {
        return false;
    }
    const graph_value *input = first->inputs[0];
    out->count = 1;
    for (size_t i = 0; i < input->consumer_count && out->count < SIBLING_LIMIT; i++) {
        projection *next = &out->items[out->count];
        out->count += read_projection(input->consumers[i], next) &&
                      next->nodes[0]->inputs[0] == input && are_alike(&out->items[0], next);
    }
    return out->count > 1;
}

/* Joining. */

/* One constant of each sibling, side by side. A lone number stands for all its sibling's columns,
 * and NULL for zeros. `dims` lacks the last axis. */
static graph_value *join_columns(graph *network, const sibling_list *siblings,
                                 const tensor *const *parts, pare_type type, shape dims) {
    const int64_t rows = shape_count(&dims);
    int64_t total = 0;
    for (size_t i = 0; i < siblings->count; i++) {
        total += siblings->items[i].width;
    }
    dims.dims[dims.rank++] = total;
    graph_value *joined =
        graph_add_constant(network, siblings->items[0].nodes[0]->name, type, dims, NULL);
    const size_t bytes = type_bytes(type);
    int64_t first = 0;
    for (size_t i = 0; i < siblings->count && joined != NULL; i++) {
        const int64_t width = siblings->items[i].width;
        const bool is_lone = parts[i] != NULL && shape_count(&parts[i]->shape) < rows * width;
        for (int64_t column = 0; column < width && is_lone; column++) {
            tensor_copy_element(&joined->tensor, first + column, parts[i], 0);
        }
        for (int64_t row = 0; row < rows && parts[i] != NULL && !is_lone; row++) {
            memcpy((char *)joined->tensor.data + (row * total + first) * bytes,
                   (const char *)parts[i]->data + row * width * bytes, width * bytes);
        }
        first += width;
    }
    return joined;
}

/* One conversion of `input` that does what each of these does to its own columns. */
static graph_value *join_conversions(graph *network, const sibling_list *siblings,
                                     const graph_node *const *nodes, graph_value *input) {
    const graph_node *first = nodes[0];
    const tensor *integers =
        first->op == &op_quantize_linear ? op_output(first) : op_input(first, 0);
    graph_value *inputs[3] = {input};
    for (size_t k = 1; k < ARRAY_COUNT(inputs); k++) {
        const tensor *parts[SIBLING_LIMIT];
        for (size_t i = 0; i < siblings->count; i++) {
            parts[i] = op_input(nodes[i], k);
        }
        inputs[k] = join_columns(network, siblings, parts, k == 1 ? PARE_FLOAT32 : integers->type,
                                 (shape){0});
    }
    graph_value *output = graph_apply(network, first->op, first->name, inputs, ARRAY_COUNT(inputs));
    node_set_int(network, value_producer(output), "axis", integers->shape.rank - 1);
    return output;
}

static graph_value *join_parameters(graph *network, const sibling_list *siblings,
                                    const graph_node *const *nodes) {
    const graph_node *makers[SIBLING_LIMIT] = {0};
    const tensor *parts[SIBLING_LIMIT] = {0};
    shape dims = parameter_of(nodes[0])->tensor.shape;
    for (size_t i = 0; i < siblings->count; i++) {
        makers[i] = parameter_of(nodes[i])->producer;
        parts[i] = stored_columns(parameter_of(nodes[i]), dims.rank);
    }
    const pare_type type = stored_columns(parameter_of(nodes[0]), dims.rank--)->type;
    graph_value *stored = join_columns(network, siblings, parts, type, dims);
    return makers[0] == NULL ? stored : join_conversions(network, siblings, makers, stored);
}

static void join_siblings(graph *network, const sibling_list *siblings) {
    const projection *first = &siblings->items[0];
    graph_value *joined = first->nodes[0]->inputs[0];
    for (size_t k = 0; k < first->node_count; k++) {
        const graph_node *nodes[SIBLING_LIMIT] = {first->nodes[k]};
        for (size_t i = 1; i < siblings->count; i++) {
            nodes[i] = siblings->items[i].nodes[k];
        }
        joined = parameter_of(nodes[0]) == NULL
                     ? join_conversions(network, siblings, nodes, joined)
                     : graph_apply(network, nodes[0]->op, nodes[0]->name,
                                   INPUTS(joined, join_parameters(network, siblings, nodes)));
    }

    int64_t widths[SIBLING_LIMIT];
    for (size_t i = 0; i < siblings->count; i++) {
        widths[i] = siblings->items[i].width;
    }
    const char *name = first->nodes[0]->name;
    graph_value *sizes =
        graph_add_constant(network, name, PARE_INT64, SHAPE((int64_t)siblings->count), widths);
    graph_node *split = graph_add_node(network, &op_split, name, INPUTS(joined, sizes));
    node_set_int(network, split, "axis", -1);
    for (size_t i = 0; i < siblings->count; i++) {
        const projection *own = &siblings->items[i];
        node_add_output(network, split, own->nodes[own->node_count - 1]->outputs[0]);
        for (size_t k = 0; k < own->node_count; k++) {
            own->nodes[k]->is_removed = true;
        }
    }
}

pare_status projections_join(graph *network, pare_error *error) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        sibling_list siblings;
        if (find_siblings(network->nodes[i], &siblings)) {
            join_siblings(network, &siblings);
            TRY(graph_check(network, error));
        }
    }
    return network->node_count == node_count ? PARE_OK : graph_refresh(network, error);
}
