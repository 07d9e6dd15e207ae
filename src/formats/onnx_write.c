/* Writes a graph as ONNX. The messages are built in an arena and borrow the graph's data. */
#include "formats/onnx.h"

#include "ops/op.h"

#include <onnx.pb-c.h>
#include <string.h>

/* Protocol buffers cannot be larger. */
#define FILE_BYTES_LIMIT INT32_MAX

/* Each function here returns NULL, or a partial message, once the arena has failed. */
#define KEEP(memory, message) arena_copy(memory, &(message), 1, sizeof(message))

static Onnx__TensorProto *tensor_message(arena *memory, const char *name, const tensor *source) {
    Onnx__TensorProto message = ONNX__TENSOR_PROTO__INIT;
    message.name = (char *)name;
    message.n_dims = (size_t)source->shape.rank;
    message.dims = (int64_t *)source->shape.dims;
    message.has_data_type = true;
    message.data_type = (int32_t)source->type;
    message.has_raw_data = true;
    message.raw_data = (ProtobufCBinaryData){tensor_bytes(source), source->data};
    return KEEP(memory, message);
}

/* A graph holds a list of texts as one, joined with commas. */
static void split_texts(arena *memory, char *text, Onnx__AttributeProto *message) {
    message->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
    message->strings = arena_allocate(memory, strlen(text), sizeof *message->strings);
    while (message->strings != NULL && *text != '\0') {
        const size_t length = strcspn(text, ",");
        message->strings[message->n_strings++] = (ProtobufCBinaryData){length, (uint8_t *)text};
        text += length + (text[length] == ',');
    }
}

static Onnx__AttributeProto *attribute_message(arena *memory, const attribute *source) {
    Onnx__AttributeProto message = ONNX__ATTRIBUTE_PROTO__INIT;
    message.name = (char *)source->name;
    message.has_type = true;
    message.type = (Onnx__AttributeProto__AttributeType)source->kind;
    void *data = source->value.data;
    size_t count = (size_t)shape_count(&source->value.shape);
    switch (source->kind) {
    case ATTRIBUTE_FLOAT:
        message.has_f = true;
        message.f = *(float *)data;
        break;
    case ATTRIBUTE_INT:
        message.has_i = true;
        message.i = *(int64_t *)data;
        break;
    case ATTRIBUTE_TEXT:
        if (strcmp(source->name, "activations") == 0) {
            split_texts(memory, data, &message);
            break;
        }
        message.has_s = true;
        message.s = (ProtobufCBinaryData){count - 1, data};
        break;
    case ATTRIBUTE_TENSOR:
        message.t = tensor_message(memory, NULL, &source->value);
        break;
    case ATTRIBUTE_FLOATS:
        message.n_floats = count;
        message.floats = data;
        break;
    case ATTRIBUTE_INTS:
        message.n_ints = count;
        message.ints = data;
        break;
    }
    return KEEP(memory, message);
}

static char **value_names(arena *memory, graph_value *const *values, size_t count) {
    char **names = arena_allocate(memory, count, sizeof *names);
    for (size_t i = 0; names != NULL && i < count; i++) {
        names[i] = (char *)(values[i] == NULL ? "" : values[i]->name);
    }
    return names;
}

static Onnx__NodeProto *node_message(arena *memory, name_map *taken, graph_node *node) {
    /* ONNX Runtime refuses two nodes of one name. */
    const char *name = node->name;
    while (name != NULL && name_map_get(taken, name) != NULL) {
        name = arena_format(memory, "%s_%zu", name, node->index);
    }
    if (name == NULL || !name_map_put(taken, memory, name, node)) {
        return NULL;
    }
    Onnx__NodeProto message = ONNX__NODE_PROTO__INIT;
    message.name = (char *)name;
    message.op_type = (char *)node->op->name;
    message.n_input = node->input_count;
    message.input = value_names(memory, node->inputs, node->input_count);
    message.n_output = node->output_count;
    message.output = value_names(memory, node->outputs, node->output_count);
    message.n_attribute = node->attribute_count;
    message.attribute =
        arena_allocate(memory, node->attribute_count, sizeof(Onnx__AttributeProto *));
    for (size_t i = 0; message.attribute != NULL && i < node->attribute_count; i++) {
        message.attribute[i] = attribute_message(memory, &node->attributes[i]);
    }
    return KEEP(memory, message);
}

static Onnx__TensorShapeProto *shape_message(arena *memory, const graph_value *value) {
    Onnx__TensorShapeProto message = ONNX__TENSOR_SHAPE_PROTO__INIT;
    message.n_dim = (size_t)value->declared.rank;
    message.dim =
        arena_allocate(memory, message.n_dim, sizeof(Onnx__TensorShapeProto__Dimension *));
    for (size_t axis = 0; message.dim != NULL && axis < message.n_dim; axis++) {
        Onnx__TensorShapeProto__Dimension size = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        if (value->declared.dims[axis] != DIM_DYNAMIC) {
            size.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            size.dim_value = value->declared.dims[axis];
        } else if (value->dim_names[axis] != NULL) {
            size.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            size.dim_param = (char *)value->dim_names[axis];
        }
        message.dim[axis] = KEEP(memory, size);
    }
    return KEEP(memory, message);
}

static Onnx__ValueInfoProto **port_messages(arena *memory, graph_value *const *values,
                                            size_t count) {
    Onnx__ValueInfoProto **ports = arena_allocate(memory, count, sizeof(Onnx__ValueInfoProto *));
    for (size_t i = 0; ports != NULL && i < count; i++) {
        Onnx__TypeProto__Tensor tensor_type = ONNX__TYPE_PROTO__TENSOR__INIT;
        tensor_type.has_elem_type = true;
        tensor_type.elem_type = (int32_t)values[i]->tensor.type;
        tensor_type.shape = shape_message(memory, values[i]);
        Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
        type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
        type.tensor_type = KEEP(memory, tensor_type);
        Onnx__ValueInfoProto port = ONNX__VALUE_INFO_PROTO__INIT;
        port.name = (char *)values[i]->name;
        port.type = KEEP(memory, type);
        ports[i] = KEEP(memory, port);
    }
    return ports;
}

static Onnx__GraphProto *graph_message(arena *memory, const graph *network) {
    Onnx__GraphProto message = ONNX__GRAPH_PROTO__INIT;
    message.name = "main";
    message.n_input = network->input_count;
    message.input = port_messages(memory, network->inputs, network->input_count);
    message.n_output = network->output_count;
    message.output = port_messages(memory, network->outputs, network->output_count);
    message.node = arena_allocate(memory, network->node_count, sizeof(Onnx__NodeProto *));
    message.initializer = arena_allocate(memory, network->value_count, sizeof(Onnx__TensorProto *));
    if (message.node == NULL || message.initializer == NULL) {
        return NULL;
    }
    name_map taken = {0};
    for (size_t i = 0; i < network->node_count; i++) {
        message.node[message.n_node++] = node_message(memory, &taken, network->nodes[i]);
    }
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        if (value->kind == VALUE_CONSTANT) {
            message.initializer[message.n_initializer++] =
                tensor_message(memory, value->name, &value->tensor);
        }
    }
    return KEEP(memory, message);
}

/* The oldest opset, from the canonical one on, that has all that a node uses. */
static int node_opset(const graph_node *node) {
    const op_def *op = node->op;
    pare_type input = node->input_count == 0 ? PARE_UNDEFINED : node->inputs[0]->tensor.type;
    if (op == &op_cum_prod || op == &op_swish) {
        return op == &op_swish ? 24 : 26;
    }
    if (op == &op_quantize_linear || op == &op_dequantize_linear) {
        return type_bytes(input) == 2 || type_bytes(op_output(node)->type) == 2 ? 21
                                                                                : CANONICAL_OPSET;
    }
    if (op == &op_gelu || (op->is_reduction && input == PARE_BOOL) ||
        (op == &op_grid_sample && op_output(node)->shape.rank != 4) ||
        (op == &op_is_inf && type_bytes(input) == 2)) {
        return 20;
    }
    bool needs_19 =
        op == &op_deform_conv ||
        (op == &op_average_pool && node_attribute(node, "dilations") != NULL) ||
        strcmp(node_text(node, "mode", ""), "wrap") == 0 ||
        strcmp(node_text(node, "coordinate_transformation_mode", ""), "half_pixel_symmetric") == 0;
    return needs_19 ? 19 : CANONICAL_OPSET;
}

int onnx_usual_opset(const graph *network) {
    int opset = CANONICAL_OPSET;
    for (size_t i = 0; i < network->node_count; i++) {
        opset = MAX(opset, node_opset(network->nodes[i]));
    }
    return opset;
}

typedef struct stream_buffer {
    ProtobufCBuffer base;
    FILE *stream;
} stream_buffer;

static void append_to_stream(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    if (size > 0) {
        fwrite(data, 1, size, ((stream_buffer *)buffer)->stream);
    }
}

pare_status onnx_write(const model *subject, int version, arena *memory, FILE *stream,
                       pare_error *error) {
    /* The first opset of each version of the file format, from 7 on. */
    static const int first_opsets[] = {12, 15, 19, 21, 23, 24, 25};
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        if (node_opset(node) > MAX(version, CANONICAL_OPSET)) {
            return error_set(error, PARE_UNSUPPORTED, "%s node '%s' needs opset %d or later",
                             node->op->name, node->name, node_opset(node));
        }
    }
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    Onnx__OperatorSetIdProto *opsets[] = {&opset};
    opset.domain = "";
    opset.has_version = true;
    opset.version = version;

    Onnx__ModelProto message = ONNX__MODEL_PROTO__INIT;
    message.has_ir_version = true;
    message.ir_version = 6;
    for (size_t i = 0; i < ARRAY_COUNT(first_opsets); i++) {
        message.ir_version += version >= first_opsets[i];
    }
    message.producer_name = "pare";
    message.producer_version = (char *)pare_version();
    message.n_opset_import = 1;
    message.opset_import = opsets;
    message.graph = graph_message(memory, subject->graph);
    message.metadata_props =
        arena_allocate(memory, subject->property_count, sizeof(Onnx__StringStringEntryProto *));
    for (size_t i = 0; message.metadata_props != NULL && i < subject->property_count; i++) {
        Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
        entry.key = (char *)subject->properties[i].key;
        entry.value = (char *)subject->properties[i].value;
        message.metadata_props[message.n_metadata_props++] = KEEP(memory, entry);
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }

    size_t size = onnx__model_proto__get_packed_size(&message);
    if (size > FILE_BYTES_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "ONNX files end at 2 GiB");
    }
    stream_buffer buffer = {{append_to_stream}, stream};
    onnx__model_proto__pack_to_buffer(&message, &buffer.base);
    return PARE_OK;
}
