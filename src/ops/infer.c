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
        if (input != NULL && input->producer != NULL && input->producer->op->has_varying_length) {
            return error_set(error, PARE_UNSUPPORTED,
                             "'%s' varies in length, which is supported only for a model's outputs",
                             input->name);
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

pare_status node_infer(graph_node *node, pare_error *error) {
    pare_status status = infer_outputs(node, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "%s node '%s'", node->op->name, node->name);
    }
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
        work.stored_bytes += value_is_constant(value) ? (double)tensor_bytes(&value->tensor) : 0;
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (!network->nodes[i]->is_removed) {
            TRY(node_infer(network->nodes[i], error));
            TRY(fixed_work_add_node(&work, network->nodes[i], error));
        }
    }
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
        if (!network->nodes[i]->is_removed) {
            TRY(node_evaluate(network->nodes[i], error));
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
