/* Shape inference and reference evaluation. */
#include "ops/infer.h"

#include "ops/op.h"

#include <string.h>

/* Inference computes values up to this size, which covers all arithmetic on shapes. */
#define SMALL_ELEMENT_COUNT 64

/* An ONNX file can hold no more bytes. Stored weights may be widened and rearranged on top. */
#define FIXED_BYTE_LIMIT 0x1p31
#define FIXED_GROWTH_LIMIT 32
#define FIXED_MAC_LIMIT 1e10

static void bind_image_axes(shape *dims, int64_t height, int64_t width) {
    bool is_channels_last = dims->dims[1] == DIM_DYNAMIC && dims->dims[3] != DIM_DYNAMIC;
    int64_t *image = &dims->dims[is_channels_last ? 1 : 2];
    if (image[0] == DIM_DYNAMIC && height > 0) {
        image[0] = height;
    }
    if (image[1] == DIM_DYNAMIC && width > 0) {
        image[1] = width;
    }
}

graph_value *graph_pixel_mask(const graph *network) {
    const bool has_mask = network->input_count == 2 && network->inputs[0]->declared.rank == 4 &&
                          network->inputs[1]->declared.rank == 3 &&
                          strcmp(network->inputs[1]->name, "pixel_mask") == 0;
    return has_mask ? network->inputs[1] : NULL;
}

shape pixel_mask_shape(const graph_value *mask, const shape *images) {
    shape dims = SHAPE(images->dims[0], images->dims[2], images->dims[3]);
    for (int axis = 0; axis < dims.rank; axis++) {
        const int64_t declared = mask->declared.dims[axis];
        dims.dims[axis] = declared == DIM_DYNAMIC ? dims.dims[axis] : declared;
    }
    return dims;
}

pare_status graph_bind_inputs(graph *network, int64_t batch_size, int64_t height, int64_t width,
                              pare_error *error) {
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        shape dims = input->declared;
        if (dims.rank > 0 && dims.dims[0] == DIM_DYNAMIC) {
            dims.dims[0] = batch_size;
        }
        for (int axis = 1; axis < dims.rank && input->usual.rank == dims.rank; axis++) {
            dims.dims[axis] =
                dims.dims[axis] == DIM_DYNAMIC ? input->usual.dims[axis] : dims.dims[axis];
        }
        if (dims.rank == 4) {
            bind_image_axes(&dims, height, width);
        } else if (input == graph_pixel_mask(network)) {
            dims = pixel_mask_shape(input, &network->inputs[0]->tensor.shape);
        }
        for (int axis = 0; axis < dims.rank; axis++) {
            if (dims.dims[axis] == DIM_DYNAMIC) {
                return error_set(error, PARE_UNSUPPORTED,
                                 "the input '%s' has the shape %s; give its size with --shape",
                                 input->name, shape_text(&input->declared).text);
            }
        }
        input->tensor.shape = dims;
    }
    return PARE_OK;
}

pare_status input_check_shape(const graph_value *input, const shape *dims, pare_error *error) {
    bool fits = dims->rank == input->declared.rank;
    for (int axis = 0; fits && axis < dims->rank; axis++) {
        int64_t declared = input->declared.dims[axis];
        fits = declared == DIM_DYNAMIC || declared == dims->dims[axis];
    }
    if (!fits) {
        return error_set(error, PARE_FAILED, "the input '%s' takes the shape %s, not %s",
                         input->name, shape_text(&input->declared).text, shape_text(dims).text);
    }
    return shape_check(dims, error);
}

int64_t graph_fixed_batch_size(const graph *network) {
    bool has_axis = network->input_count > 0 && network->inputs[0]->declared.rank > 0;
    return has_axis ? MAX(network->inputs[0]->declared.dims[0], 0) : 0;
}

static pare_status check_arity(const graph_node *node, pare_error *error) {
    const op_def *op = node->op;
    if (node->input_count < op->input_count.min || node->input_count > op->input_count.max) {
        return error_set(error, PARE_BAD_FILE, "it cannot take %zu inputs", node->input_count);
    }
    for (size_t i = 0; i < node->input_count; i++) {
        const graph_value *input = node->inputs[i];
        if (input == NULL && i < op->input_count.min) {
            return error_set(error, PARE_BAD_FILE, "input %zu is missing", i);
        }
        if (input != NULL && input->tensor.type == PARE_UNDEFINED) {
            return error_set(error, PARE_BAD_FILE, "nothing before it defines '%s'", input->name);
        }
    }
    if (node->output_count == 0 || node->output_count > MAX(op->output_limit, 1)) {
        return error_set(error, PARE_UNSUPPORTED, "%zu outputs are not supported",
                         node->output_count);
    }
    return PARE_OK;
}

static bool follows_from_shapes(const graph_node *node) {
    bool known = node->op->forward != NULL && !node->op->has_varying_length;
    for (size_t i = 0; known && i < node->input_count && !node->op->reads_only_shapes; i++) {
        known = node->inputs[i] == NULL || node->inputs[i]->tensor.data != NULL;
    }
    for (size_t i = 0; known && i < node->output_count; i++) {
        known = shape_count(&node->outputs[i]->tensor.shape) <= SMALL_ELEMENT_COUNT;
    }
    return known;
}

static pare_status infer_outputs(graph_node *node, pare_error *error) {
    TRY(check_arity(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        value_drop_data(node->outputs[i]);
    }
    TRY(node->op->infer(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(shape_check(&node->outputs[i]->tensor.shape, error));
    }
    return PARE_OK;
}

pare_status node_infer_shapes(graph_node *node, pare_error *error) {
    const pare_status status = infer_outputs(node, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "%s node '%s'", node->op->name, node->name);
}

pare_status node_infer(graph_node *node, pare_error *error) {
    TRY(node_infer_shapes(node, error));
    return follows_from_shapes(node) ? node_evaluate(node, error) : PARE_OK;
}

pare_status fixed_work_add_bytes(fixed_work *work, size_t bytes, pare_error *error) {
    work->computed_bytes += (double)bytes;
    return work->computed_bytes <= FIXED_BYTE_LIMIT + FIXED_GROWTH_LIMIT * work->stored_bytes
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED,
                           "the constants that the model computes are past the limit of 2 GiB");
}

pare_status fixed_work_add_node(fixed_work *work, graph_node *node, pare_error *error) {
    bool is_fixed = node->op->forward != NULL;
    for (size_t i = 0; i < node->input_count && !node->op->reads_only_shapes; i++) {
        const graph_value *input = node->inputs[i];
        is_fixed &= input == NULL || input->is_fixed || input->tensor.data != NULL;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->is_fixed = is_fixed;
        TRY(fixed_work_add_bytes(work, is_fixed ? tensor_bytes(&node->outputs[i]->tensor) : 0,
                                 error));
    }
    work->macs += is_fixed && node->op->count_macs != NULL ? (double)node->op->count_macs(node) : 0;
    return work->macs <= FIXED_MAC_LIMIT
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED,
                           "the constants that the model computes are past the limit of 10^10 "
                           "multiplications");
}

/* The tail. The operators' shape rules know only concrete shapes, so it is inferred for a few
 * examples of the lengths that depend on the data. That gives its types, and shows which axes vary.
 */

/* How far back an input that decides a shape is traced. */
#define TRACE_DEPTH_LIMIT 64

/* In place of an example's length: only what is the same in every run is to be computed. */
#define NO_EXAMPLE (-1)

/* For a count in the data, which has no bound. Unlike 0 and 1, it is special to no operator. */
#define PLAIN_LENGTH 2

/* The last one that the graph takes stays. */
static const int64_t example_lengths[] = {0, 1, PLAIN_LENGTH, ELEMENT_COUNT_LIMIT};

static bool is_unknown(const graph_value *value) {
    return value != NULL && value->tensor.data == NULL;
}

static bool may_hold_sizes(const graph_value *value) {
    return !type_is_float(value->tensor.type) && shape_count(&value->tensor.shape) <= RANK_LIMIT;
}

static bool decides_shape(const graph_node *node, size_t input) {
    return (node->op->shape_inputs >> MIN(input, 31) & 1) != 0;
}

static bool only_works_on_sizes(const graph_node *node) {
    bool does = !node->op->has_varying_length;
    for (size_t i = 0; i < node->input_count; i++) {
        does &= !is_unknown(node->inputs[i]) || may_hold_sizes(node->inputs[i]);
    }
    return does;
}

static pare_status fill_with_example(graph_value *value, int64_t length, pare_error *error) {
    value->tensor.data = memory_allocate_aligned(tensor_bytes(&value->tensor), 1);
    value->owns_data = true;
    if (value->tensor.data == NULL) {
        return error_out_of_memory(error);
    }
    for (int64_t i = 0; i < shape_count(&value->tensor.shape); i++) {
        tensor_set_integer(&value->tensor, i, MIN(length, PLAIN_LENGTH));
    }
    return PARE_OK;
}

/* Gives a value its data if it can. Where sizes are counted in the data, as by a sum over a mask,
 * the example's length stands in for them. */
/* NOLINTNEXTLINE(misc-no-recursion): TRACE_DEPTH_LIMIT bounds it. */
static pare_status work_out(graph_value *value, int64_t length, int depth, pare_error *error) {
    if (!is_unknown(value) || value->producer == NULL || depth == TRACE_DEPTH_LIMIT) {
        return PARE_OK;
    }
    graph_node *node = value->producer;
    if (!value->is_fixed && (length == NO_EXAMPLE || !may_hold_sizes(value))) {
        return PARE_OK;
    }
    if (!value->is_fixed && !only_works_on_sizes(node)) {
        return fill_with_example(value, length, error);
    }
    for (size_t i = 0; i < node->input_count && !node->op->reads_only_shapes; i++) {
        TRY(work_out(node->inputs[i], length, depth + 1, error));
        if (is_unknown(node->inputs[i])) {
            return PARE_OK;
        }
    }
    return node_evaluate(node, error);
}

/* Marks the node's outputs if it is in the tail. Otherwise it computes the inputs that its shapes
 * need, where those are the same in every run. */
static pare_status tail_admit(graph_node *node, pare_error *error) {
    /* Suppression takes time that no limit on a model's constants counts. */
    bool is_in_tail = node->op == &op_non_max_suppression;
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *input = node->inputs[i];
        is_in_tail |= input != NULL && input->is_in_tail;
        if (is_unknown(input) && (node->op->has_varying_length || decides_shape(node, i))) {
            TRY(work_out(input, NO_EXAMPLE, 0, error));
            is_in_tail |=
                is_unknown(input) && (node->op->has_varying_length ||
                                      (input->kind == VALUE_COMPUTED && may_hold_sizes(input)));
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->is_in_tail = is_in_tail;
    }
    return PARE_OK;
}

static void forget_example(graph *network) {
    for (size_t i = 0; i < network->value_count; i++) {
        if (network->values[i]->kind == VALUE_COMPUTED && !network->values[i]->is_fixed) {
            value_drop_data(network->values[i]);
        }
    }
}

static pare_status infer_node_example(graph_node *node, int64_t length, pare_error *error) {
    for (size_t i = 0; i < node->input_count; i++) {
        TRY(decides_shape(node, i) ? work_out(node->inputs[i], length, 0, error) : PARE_OK);
    }
    TRY(node_infer(node, error));
    if (node->op->has_varying_length) {
        shape *dims = &op_output(node)->shape;
        const int axis = node->op == &op_non_zero ? 1 : op_axis(node, 0, dims->rank);
        int64_t *bound = &dims->dims[CLAMP(axis, 0, RANK_LIMIT - 1)];
        *bound = MIN(*bound, length);
    }
    return PARE_OK;
}

pare_status tail_infer_example(graph *network, int64_t length, pare_error *error) {
    forget_example(network);
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (!node->is_removed && node_is_in_tail(node)) {
            TRY(infer_node_example(node, length, error));
        }
    }
    return PARE_OK;
}

/* `first` holds the shapes of the first example that the graph took, by value index. */
static void note_varying_axes(graph *network, shape *first, bool is_first) {
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        const shape *now = &value->tensor.shape;
        first[i] = is_first ? *now : first[i];
        for (int axis = 0; axis < now->rank; axis++) {
            const bool differs =
                now->rank != first[i].rank || now->dims[axis] != first[i].dims[axis];
            value->varying_axes |= (unsigned)differs << axis;
        }
    }
}

static pare_status tail_infer(graph *network, pare_error *error) {
    arena scratch = {0};
    shape *first = arena_allocate(&scratch, network->value_count, sizeof *first);
    pare_status status = first == NULL ? error_out_of_memory(error) : PARE_OK;
    int64_t taken = NO_EXAMPLE;
    for (size_t i = 0; i < ARRAY_COUNT(example_lengths) && status != PARE_OUT_OF_MEMORY; i++) {
        status = tail_infer_example(network, example_lengths[i], error);
        if (status == PARE_OK && first != NULL) {
            note_varying_axes(network, first, taken == NO_EXAMPLE);
            taken = example_lengths[i];
        }
    }
    if (status != PARE_OK && status != PARE_OUT_OF_MEMORY && taken != NO_EXAMPLE) {
        status = tail_infer_example(network, taken, error);
    }
    forget_example(network);
    arena_release(&scratch);
    return status;
}

static pare_status infer_in_turn(graph *network, graph_node *node, fixed_work *work,
                                 pare_error *error) {
    TRY(tail_admit(node, error));
    if (node_is_in_tail(node)) {
        network->has_tail = true;
        return PARE_OK;
    }
    TRY(node_infer(node, error));
    TRY(fixed_work_add_node(work, node, error));

    /* Outside the tail, such a node has known inputs, and its length comes of computing it. */
    return node->op->has_varying_length ? node_evaluate(node, error) : PARE_OK;
}

pare_status graph_infer(graph *network, pare_error *error) {
    fixed_work work = {0};
    graph_link(network);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        if (value->kind != VALUE_CONSTANT) {
            value_drop_data(value);
        }
        if (value->kind == VALUE_COMPUTED) {
            value->tensor = (tensor){0};
        } else {
            TRY(shape_check(&value->tensor.shape, error));
        }
        value->is_fixed = value->is_in_tail = false;
        value->varying_axes = 0;
        work.stored_bytes += value_is_constant(value) ? (double)tensor_bytes(&value->tensor) : 0;
    }
    network->has_tail = false;
    for (size_t i = 0; i < network->node_count; i++) {
        if (!network->nodes[i]->is_removed) {
            TRY(infer_in_turn(network, network->nodes[i], &work, error));
        }
    }
    TRY(network->has_tail ? tail_infer(network, error) : PARE_OK);
    for (size_t i = 0; i < network->output_count; i++) {
        if (network->outputs[i]->tensor.type == PARE_UNDEFINED) {
            return error_set(error, PARE_BAD_FILE, "nothing defines the output '%s'",
                             network->outputs[i]->name);
        }
    }
    return PARE_OK;
}

static pare_status allocate_data(graph_value *value, pare_error *error) {
    value_drop_data(value);
    value->tensor.data = memory_allocate_aligned(tensor_bytes(&value->tensor), 1);
    value->owns_data = true;
    return value->tensor.data == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status node_forward(const graph_node *node, pare_error *error) {
    if (node->op->forward == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "%s node '%s' runs only in training",
                         node->op->name, node->name);
    }
    if (!node->op->forward(node)) {
        return error_set(error, PARE_FAILED, "%s node '%s': an input is out of range",
                         node->op->name, node->name);
    }
    return PARE_OK;
}

pare_status node_evaluate(graph_node *node, pare_error *error) {
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(allocate_data(node->outputs[i], error));
    }
    return node_forward(node, error);
}

pare_status graph_evaluate(graph *network, const void *const *inputs, pare_error *error) {
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        TRY(allocate_data(input, error));
        memcpy(input->tensor.data, inputs[i], tensor_bytes(&input->tensor));
    }
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (!node->is_removed) {
            TRY(node_is_in_tail(node) ? node_infer_shapes(node, error) : PARE_OK);
            TRY(node_evaluate(node, error));
        }
    }
    return PARE_OK;
}

pare_status graph_check_node_count(size_t count, pare_error *error) {
    return count <= NODE_COUNT_LIMIT
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "it has %zu nodes, and the limit is %d", count,
                           NODE_COUNT_LIMIT);
}
