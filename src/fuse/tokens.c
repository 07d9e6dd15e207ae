/* Works in two passes. From the last node back, it finds which tokens of each value are read. From
 * the first node on, it shortens each product that is read only in part and all that follows from
 * it, and cuts the same tokens out of their other inputs. */
#include "fuse/tokens.h"

#include "fuse/index_map.h"
#include "ops/op.h"

/* With a tensor's elements taken as [any][length][inner]: tokens first .. end - 1 of the middle
 * axis. A Reshape does not change that description. A length of 0 stands for the whole tensor. */
typedef struct token_range {
    int64_t inner;
    int64_t length;
    int64_t first;
    int64_t end;
} token_range;

#define ALL_TOKENS ((token_range){0})

typedef struct token_demand {
    bool is_read;
    token_range range; /* Of all its readers together. */
    bool is_shortened; /* It holds that range alone. */
} token_demand;

static void widen_demand(token_demand *demand, token_range more) {
    token_range *range = &demand->range;
    if (!demand->is_read) {
        *range = more;
    } else if (range->inner == more.inner && range->length == more.length) {
        range->first = MIN(range->first, more.first);
        range->end = MAX(range->end, more.end);
    } else {
        *range = ALL_TOKENS;
    }
    demand->is_read = true;
}

/* The axis that counts the tokens, perhaps together with the batch or the heads; or -1. */
static int token_axis(token_range range, const shape *dims) {
    for (int axis = 0; axis < dims->rank && range.length > 0 && shape_count(dims) > 0; axis++) {
        const int64_t step = shape_product(dims, axis + 1, dims->rank);
        if (range.inner % step == 0 &&
            step * dims->dims[axis] % (range.inner * range.length) == 0) {
            return axis;
        }
    }
    return -1;
}

static shape shortened_shape(token_range range, shape dims) {
    int64_t *size = &dims.dims[token_axis(range, &dims)];
    *size = *size / range.length * (range.end - range.first);
    return dims;
}

/* Which tokens a node reads. */

static slice_region region_of_slice(const graph_node *node) {
    slice_region region = {0};
    slice_read(node, &region, NULL);
    return region;
}

/* What a Gather of one index, or a Slice along one axis, takes of its input. */
static token_range picked_tokens(const graph_node *node) {
    const shape *dims = &op_input(node, 0)->shape;
    if (node->op == &op_gather && node_gathered_index(node) >= 0) {
        const int axis = op_axis(node, 0, dims->rank);
        return (token_range){shape_product(dims, axis + 1, dims->rank), dims->dims[axis],
                             node_gathered_index(node), node_gathered_index(node) + 1};
    }
    const slice_region region = node->op == &op_slice ? region_of_slice(node) : (slice_region){0};
    token_range range = ALL_TOKENS;
    for (int axis = 0; axis < region.sizes.rank; axis++) {
        const int64_t count = region.sizes.dims[axis];
        if (region.steps[axis] != 1 || count == 0 ||
            (count < dims->dims[axis] && range.length > 0)) {
            return ALL_TOKENS;
        }
        if (count < dims->dims[axis]) {
            range = (token_range){shape_product(dims, axis + 1, dims->rank), dims->dims[axis],
                                  region.starts[axis], region.starts[axis] + count};
        }
    }
    return range;
}

static bool is_matrix_product(const graph_node *node) {
    return node->op == &op_matmul || node->op == &op_gemm;
}

static bool converts_levels(const graph_node *node) {
    return node->op == &op_quantize_linear || node->op == &op_dequantize_linear;
}

/* Whether each index of this axis of the outputs needs only the same index of the inputs. */
static bool keeps_axis_apart(const graph_node *node, int axis) {
    const op_def *op = node->op;
    const shape *dims = &op_input(node, 0)->shape;
    const int rank = op_output(node)->shape.rank;
    if (is_matrix_product(node)) {
        const bool has_computed_columns =
            op == &op_matmul && !node->inputs[1]->is_fixed && !value_is_constant(node->inputs[1]);
        return (axis < rank - 1 || has_computed_columns) && dims->rank >= 2 &&
               op_input(node, 1)->shape.rank >= 2 && !gemm_attributes_of(node).transposes_a;
    }
    if (converts_levels(node)) {
        const shape *scales = &op_input(node, 1)->shape;
        return shape_count(scales) == 1 || (scales->rank == 1 && axis != op_axis(node, 1, rank));
    }
    if (op == &op_layer_normalization) {
        return axis < op_axis(node, -1, rank) && node->output_count == 1;
    }
    if (op == &op_softmax || op == &op_log_softmax) {
        return axis != op_axis(node, -1, rank);
    }
    if (op == &op_split) {
        return axis != op_axis(node, 0, rank);
    }
    if (op == &op_slice) {
        const slice_region region = region_of_slice(node);
        return region.steps[axis] == 1 && region.sizes.dims[axis] == dims->dims[axis];
    }
    if (op->is_reduction) {
        return dims->rank == rank && (reduce_axes(node) >> axis & 1) == 0;
    }
    return op_is_elementwise(op) || op == &op_transpose || op == &op_where || op == &op_is_nan ||
           (op->is_view && node->output_count == 1);
}

/* For a node that keeps them apart: the tokens of an input that these of an output need. Weights,
 * settings and what is broadcast along the tokens are needed whole. */
static token_range tokens_of_input(const graph_node *node, size_t input, token_range range) {
    const shape *to = &op_output(node)->shape;
    const shape *from = &op_input(node, input)->shape;
    const int axis = token_axis(range, to);
    const bool broadcasts = (op_is_elementwise(node->op) && !converts_levels(node)) ||
                            node->op == &op_where || node->op == &op_layer_normalization ||
                            (node->op == &op_gemm && input == 2) ||
                            (node->op == &op_matmul && axis < to->rank - 2);
    const size_t carrier = node->op == &op_matmul && axis == to->rank - 1;
    if (input != carrier && !broadcasts) {
        return ALL_TOKENS;
    }
    if (node->op->is_view) {
        return range;
    }
    const int own = node->op == &op_transpose ? transpose_source_axis(node, axis)
                                              : axis + from->rank - to->rank;
    if (own < 0 || from->dims[own] != to->dims[axis]) {
        return ALL_TOKENS;
    }
    range.inner = range.inner / shape_product(to, axis + 1, to->rank) *
                  shape_product(from, own + 1, from->rank);
    return range;
}

/* The tokens that a node could be shortened to, or ALL_TOKENS. */
static token_range tokens_to_compute(const graph_node *node, const token_demand *demands) {
    const shape *dims = &op_output(node)->shape;
    token_demand all = {0};
    for (size_t i = 0; i < node->output_count; i++) {
        const graph_value *output = node->outputs[i];
        const bool is_alike = shape_equal(&output->tensor.shape, dims);
        widen_demand(&all, is_alike ? demands[output->index].range : ALL_TOKENS);
    }
    const int axis = token_axis(all.range, dims);
    const bool is_worth_it = 2 * (all.range.end - all.range.first) <= all.range.length;
    return axis >= 0 && is_worth_it && keeps_axis_apart(node, axis) ? all.range : ALL_TOKENS;
}

/* What the first pass settles for a node, while all shapes are whole. */
typedef struct token_plan {
    token_range computed;
    token_range *inputs; /* What each must give for that; NULL if all tokens are computed. */
    token_range picked;
    size_t added_end; /* How many nodes the graph has once this one is rewritten. */
} token_plan;

static void note_demands(const graph_node *node, token_demand *demands, token_plan *own,
                         arena *scratch) {
    if (!node_is_in_tail(node) && node->outputs[0]->is_fixed) {
        return;
    }
    if (!node_is_in_tail(node) && node->input_count > 0) {
        own->computed = tokens_to_compute(node, demands);
        own->picked = picked_tokens(node);
    }
    if (own->computed.length > 0) {
        own->inputs = arena_allocate(scratch, node->input_count, sizeof *own->inputs);
    }
    for (size_t i = 0; i < node->input_count; i++) {
        token_range read = i == 0 ? own->picked : ALL_TOKENS;
        if (node->inputs[i] == NULL) {
            continue;
        }
        if (own->inputs != NULL) {
            read = own->inputs[i] = tokens_of_input(node, i, own->computed);
        }
        widen_demand(&demands[node->inputs[i]->index], read);
    }
}

/* Rewriting. New nodes are appended, and put in their places at the end. */

static graph_value *list_constant(graph *network, const char *name, shape numbers) {
    return graph_add_constant(network, name, PARE_INT64, SHAPE(numbers.rank), numbers.dims);
}

static graph_value *with_tensor(graph_value *value, pare_type type, shape dims) {
    if (value != NULL) {
        value->tensor = (tensor){.type = type, .shape = dims};
    }
    return value;
}

/* Slices a value that holds the tokens `held`, into this shape. */
static graph_value *slice_tokens(graph *network, graph_value *value, token_range held,
                                 token_range wanted, shape dims) {
    const char *name = value->name;
    const pare_type type = value->tensor.type;
    shape flat = SHAPE(1, held.end - held.first, held.inner);
    flat.dims[0] = shape_count(&value->tensor.shape) / shape_count(&flat);
    graph_value *target = list_constant(network, name, flat);
    value = with_tensor(graph_apply(network, &op_reshape, name, INPUTS(value, target)), type, flat);

    graph_value *start = list_constant(network, name, SHAPE(0, wanted.first - held.first));
    graph_value *end = list_constant(network, name, SHAPE(flat.dims[0], wanted.end - held.first));
    flat.dims[1] = wanted.end - wanted.first;
    value =
        with_tensor(graph_apply(network, &op_slice, name, INPUTS(value, start, end)), type, flat);

    target = list_constant(network, name, dims);
    return with_tensor(graph_apply(network, &op_reshape, name, INPUTS(value, target)), type, dims);
}

/* These tokens of a value that is whole. Bytes are cut before they are dequantized, so that an
 * integer layer still finds them. */
static graph_value *cut_tokens(graph *network, graph_value *value, token_range wanted) {
    const token_range held = {wanted.inner, wanted.length, 0, wanted.length};
    const shape dims = shortened_shape(wanted, value->tensor.shape);
    const graph_node *maker = value->producer;
    if (maker == NULL || maker->op != &op_dequantize_linear ||
        !keeps_axis_apart(maker, token_axis(wanted, &value->tensor.shape))) {
        return slice_tokens(network, value, held, wanted, dims);
    }
    graph_value *bytes = slice_tokens(network, maker->inputs[0], held, wanted, dims);
    graph_value *floats =
        graph_apply(network, maker->op, maker->name, maker->inputs, maker->input_count);
    node_set_input(network, value_producer(floats), 0, bytes);
    node_copy_attributes(network, value_producer(floats), maker);
    return with_tensor(floats, value->tensor.type, dims);
}

/* The same of a value that is shortened already, perhaps to more tokens than these. */
static graph_value *narrow_tokens(graph *network, graph_value *value, token_range held,
                                  token_range wanted) {
    if (held.first == wanted.first && held.end == wanted.end) {
        return value;
    }
    const token_range within = {held.inner, held.end - held.first, wanted.first, wanted.end};
    return slice_tokens(network, value, held, wanted, shortened_shape(within, value->tensor.shape));
}

static bool has_shortened_input(const graph_node *node, const token_demand *demands) {
    bool has_one = false;
    for (size_t i = 0; i < node->input_count; i++) {
        has_one |= node->inputs[i] != NULL && demands[node->inputs[i]->index].is_shortened;
    }
    return has_one;
}

static void shorten_node(graph *network, graph_node *node, const token_plan *own,
                         token_demand *demands) {
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *input = node->inputs[i];
        if (own->inputs[i].length > 0) {
            const token_demand *held = &demands[input->index];
            node->inputs[i] = held->is_shortened
                                  ? narrow_tokens(network, input, held->range, own->inputs[i])
                                  : cut_tokens(network, input, own->inputs[i]);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *output = node->outputs[i];
        output->tensor.shape = shortened_shape(own->computed, output->tensor.shape);
        demands[output->index] = (token_demand){true, own->computed, true};
    }
}

static void rewrite_for_tokens(graph *network, graph_node *node, const token_plan *own,
                               token_demand *demands) {
    if (own->inputs != NULL) {
        if (is_matrix_product(node) || has_shortened_input(node, demands)) {
            shorten_node(network, node, own, demands);
        }
    } else if (own->picked.length > 0 && has_shortened_input(node, demands)) {
        graph_value *input = node->inputs[0];
        node->op = &op_reshape;
        node->attribute_count = 0;
        node->input_count = 2;
        node->inputs[0] = narrow_tokens(network, input, demands[input->index].range, own->picked);
        node->inputs[1] = list_constant(network, node->name, op_output(node)->shape);
    }
}

/* Puts the nodes that were added for each of the first `old_count` before it. */
static void place_added_nodes(graph *network, const token_plan *plans, size_t old_count,
                              arena *scratch) {
    graph_node **nodes =
        arena_copy(scratch, network->nodes, network->node_count, sizeof(graph_node *));
    for (size_t i = 0, added = old_count, place = 0; i < old_count && nodes != NULL; i++) {
        while (added < plans[i].added_end) {
            network->nodes[place++] = nodes[added++];
        }
        network->nodes[place++] = nodes[i];
    }
    for (size_t i = 0; i < network->node_count; i++) {
        network->nodes[i]->index = i;
    }
}

static void shorten_graph(graph *network, arena *scratch) {
    const size_t node_count = network->node_count;
    token_demand *demands = arena_allocate(scratch, network->value_count, sizeof *demands);
    token_plan *plans = arena_allocate(scratch, node_count, sizeof *plans);
    if (demands == NULL || plans == NULL) {
        return;
    }
    for (size_t i = 0; i < network->output_count; i++) {
        widen_demand(&demands[network->outputs[i]->index], ALL_TOKENS);
    }
    for (size_t i = node_count; i-- > 0;) {
        note_demands(network->nodes[i], demands, &plans[i], scratch);
    }
    for (size_t i = 0; i < node_count && !scratch->failed && !network->memory.failed; i++) {
        rewrite_for_tokens(network, network->nodes[i], &plans[i], demands);
        plans[i].added_end = network->node_count;
    }
    if (network->node_count > node_count && !network->memory.failed) {
        place_added_nodes(network, plans, node_count, scratch);
        graph_link(network);
    }
}

pare_status graph_drop_unread_tokens(graph *network, pare_error *error) {
    /* An emitted library has zeros in place of these operators unless it can use them here. */
    if (op_slice.name == NULL || op_reshape.name == NULL) {
        return PARE_OK;
    }
    arena scratch = {0};
    shorten_graph(network, &scratch);
    const bool has_failed = scratch.failed;
    arena_release(&scratch);
    return has_failed ? error_out_of_memory(error) : graph_check(network, error);
}
