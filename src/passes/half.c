/* Conversions of whole graphs between float32 and float16. */
#include "passes/half.h"

#include "graph/edit.h"
#include "ops/op.h"

#include <math.h>

#define LEAST_HALF 0x1p-24

static graph_value *apply_cast(graph *network, graph_value *value, pare_type type) {
    const char *name = value == NULL
                           ? NULL
                           : arena_format(&network->memory, "%s_%s", value->name, type_name(type));
    graph_value *result = graph_apply(network, &op_cast, name, INPUTS(value));
    node_set_int(network, value_producer(result), "to", type);
    if (result != NULL) {
        result->tensor.type = type;
    }
    return result;
}

/* An epsilon must not become zero, so no number does. */
static void convert_numbers(const tensor *from, const tensor *to) {
    const int64_t count = shape_count(&from->shape);
    for (int64_t i = 0; i < count; i++) {
        const double number = tensor_get(from, i);
        tensor_set(to, i,
                   number != 0 && fabs(number) < LEAST_HALF ? copysign(LEAST_HALF, number)
                                                            : number);
    }
}

static void convert_constant(graph *network, graph_value *constant, pare_type type) {
    arena scratch = {0};
    tensor old = constant->tensor;
    old.data = arena_copy(&scratch, old.data, tensor_bytes(&old), 1);
    graph_set_constant(network, constant, type, old.shape, NULL);
    network->memory.failed |= scratch.failed;
    if (!network->memory.failed) {
        convert_numbers(&old, &constant->tensor);
    }
    arena_release(&scratch);
}

/* The node makes a new value instead of its output, which is then cast from that. */
static graph_value *cast_after(graph *network, graph_value *output, pare_type made_as) {
    graph_node *maker = output->producer;
    graph_value *inner = graph_add_value(
        network, arena_format(&network->memory, "%s_%s", output->name, type_name(made_as)));
    for (size_t i = 0; i < maker->output_count && inner != NULL; i++) {
        maker->outputs[i] = maker->outputs[i] == output ? inner : maker->outputs[i];
        inner->producer = maker;
        inner->tensor.type = made_as;
    }
    node_replace_output(value_producer(apply_cast(network, inner, output->tensor.type)), output);
    return inner;
}

static void widen_attributes(graph *network, graph_node *node) {
    if (node->op == &op_cast && node_int(node, "to", 0) == PARE_FLOAT16) {
        node_set_int(network, node, "to", PARE_FLOAT32);
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        tensor *content = &node->attributes[i].value;
        if (content->type == PARE_FLOAT16) {
            const tensor wide = {PARE_FLOAT32, content->shape,
                                 arena_allocate(&network->memory, tensor_bytes(content), 2)};
            if (wide.data != NULL) {
                convert_numbers(content, &wide);
                *content = wide;
            }
        }
    }
}

void pass_widen_halves(graph *network) {
    for (size_t i = 0; i < network->node_count; i++) {
        widen_attributes(network, network->nodes[i]);
    }
    const size_t value_count = network->value_count;
    for (size_t i = 0; i < value_count; i++) {
        graph_value *value = network->values[i];
        if (value->tensor.type != PARE_FLOAT16) {
            continue;
        }
        if (value->kind == VALUE_INPUT) {
            graph_replace_uses(network, value, apply_cast(network, value, PARE_FLOAT32));
        } else if (value->kind == VALUE_CONSTANT) {
            convert_constant(network, value, PARE_FLOAT32);
        } else if (value->is_output) {
            graph_replace_uses(network, value, cast_after(network, value, PARE_FLOAT32));
        }
    }
}

bool node_narrows_input(const graph_node *node, size_t index) {
    return op_input(node, index) != NULL && op_input(node, index)->type == PARE_FLOAT32 &&
           (node->op->shape_inputs >> MIN(index, 31) & 1) == 0;
}

bool node_can_narrow(const graph_node *node) {
    bool has_floats = false;
    for (size_t i = 0; i < node->input_count; i++) {
        has_floats |= node_narrows_input(node, i);
    }
    return has_floats && op_output(node)->data == NULL && !node->op->reads_only_shapes &&
           node->op != &op_cast && !node->op->needs_float32;
}

/* By value index: what the graph has of a value that was float32. */
typedef struct float_forms {
    graph_value *single;
    graph_value *half;
} float_forms;

static graph_value *add_half(graph *network, graph_value *value) {
    if (!value_is_constant(value)) {
        return apply_cast(network, value, PARE_FLOAT16);
    }
    if (value_sole_consumer(value) == NULL) {
        value = graph_add_constant(network, value->name, PARE_FLOAT32, value->tensor.shape,
                                   value->tensor.data);
    }
    if (value != NULL) {
        convert_constant(network, value, PARE_FLOAT16);
    }
    return value;
}

static void narrow_node(graph *network, graph_node *node, bool is_half, float_forms *forms) {
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *input = node->inputs[i];
        float_forms *own = input == NULL ? NULL : &forms[input->index];
        if (own != NULL && is_half && node_narrows_input(node, i)) {
            node->inputs[i] = own->half = own->half != NULL ? own->half : add_half(network, input);
        } else if (own != NULL && own->half == input && node->op->reads_only_shapes) {
            continue;
        } else if (own != NULL && own->half == input) {
            node->inputs[i] = own->single =
                own->single != NULL ? own->single : apply_cast(network, input, PARE_FLOAT32);
        }
    }
    for (size_t i = 0; i < node->output_count && is_half; i++) {
        graph_value *output = node->outputs[i];
        if (output->tensor.type == PARE_FLOAT32) {
            forms[output->index].half =
                output->is_output ? cast_after(network, output, PARE_FLOAT16) : output;
        }
    }
}

pare_status pass_narrow(graph *network, const bool *is_half, pare_error *error) {
    const size_t node_count = network->node_count;
    const size_t value_count = network->value_count;
    float_forms *forms = arena_allocate(&network->memory, value_count, sizeof *forms);
    if (forms == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < node_count && !network->memory.failed; i++) {
        narrow_node(network, network->nodes[i], is_half[i], forms);
    }
    for (size_t i = 0; i < value_count && !network->memory.failed; i++) {
        if (forms[i].half != NULL) {
            forms[i].half->tensor.type = PARE_FLOAT16;
        }
    }
    return graph_tidy(network, error);
}
