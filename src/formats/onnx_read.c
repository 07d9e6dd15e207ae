/* Reads ONNX into a graph. */
#include "formats/onnx.h"

#include "formats/onnx_external.h"
#include "formats/protobuf.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <limits.h>
#include <onnx.pb-c.h>
#include <string.h>

#define LISTED_OPERATOR_LIMIT 12

static const char *text_or_empty(const char *text) {
    return text == NULL ? "" : text;
}

static bool is_standard_domain(const char *domain) {
    return domain == NULL || domain[0] == '\0' || strcmp(domain, "ai.onnx") == 0;
}

static bool is_external(const Onnx__TensorProto *source) {
    return source->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static pare_status read_type(int32_t number, pare_type *type, pare_error *error) {
    if (number < 0 || number > PARE_BFLOAT16 || type_bytes((pare_type)number) == 0) {
        return error_set(error, PARE_UNSUPPORTED, "element type %d is not supported", number);
    }
    *type = (pare_type)number;
    return PARE_OK;
}

static pare_status read_rank(size_t rank, shape *dims, pare_error *error) {
    if (rank > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the limit is %d dimensions", RANK_LIMIT);
    }
    *dims = (shape){.rank = (int)rank};
    return PARE_OK;
}

/* The result points into the message, and has no data if that is external. Types narrower than 32
 * bits that are listed as int32 are packed in place. */
static pare_status read_tensor(Onnx__TensorProto *source, tensor *out, pare_error *error) {
    TRY(read_type(source->data_type, &out->type, error));
    TRY(read_rank(source->n_dims, &out->shape, error));
    for (size_t axis = 0; axis < source->n_dims; axis++) {
        out->shape.dims[axis] = source->dims[axis];
    }
    TRY(shape_check(&out->shape, error));
    if (is_external(source)) {
        out->data = NULL;
        return PARE_OK;
    }

    size_t element_bytes = type_bytes(out->type);
    size_t bytes;
    if (source->has_raw_data) {
        out->data = source->raw_data.data;
        bytes = source->raw_data.len;
    } else if (out->type == PARE_FLOAT32) {
        out->data = source->float_data;
        bytes = source->n_float_data * element_bytes;
    } else if (out->type == PARE_FLOAT64) {
        out->data = source->double_data;
        bytes = source->n_double_data * element_bytes;
    } else if (out->type == PARE_INT64) {
        out->data = source->int64_data;
        bytes = source->n_int64_data * element_bytes;
    } else {
        out->data = source->int32_data;
        bytes = source->n_int32_data * element_bytes;
        for (size_t i = 0; i < source->n_int32_data; i++) {
            memmove((char *)out->data + i * element_bytes, &source->int32_data[i], element_bytes);
        }
    }
    if (bytes != tensor_bytes(out)) {
        return error_set(error, PARE_BAD_FILE, "it holds %zu bytes where its shape %s needs %zu",
                         bytes, shape_text(&out->shape).text, tensor_bytes(out));
    }
    return PARE_OK;
}

static pare_status read_initializer(const onnx_source *file, graph *network,
                                    Onnx__TensorProto *source, pare_error *error) {
    tensor content;
    TRY(read_tensor(source, &content, error));
    if (graph_find_value(network, text_or_empty(source->name)) != NULL) {
        return error_set(error, PARE_BAD_FILE, "it is defined twice");
    }
    graph_value *constant = graph_add_constant(network, text_or_empty(source->name), content.type,
                                               content.shape, content.data);
    if (constant == NULL) {
        return error_out_of_memory(error);
    }
    return is_external(source) ? onnx_read_external(file->path, source, &constant->tensor, error)
                               : PARE_OK;
}

static pare_status read_input(graph *network, const Onnx__ValueInfoProto *source,
                              pare_error *error) {
    const Onnx__TypeProto *type = source->type;
    if (type == NULL || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ||
        type->tensor_type->shape == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "it is not a tensor of known rank");
    }
    const Onnx__TensorShapeProto *sizes = type->tensor_type->shape;
    pare_type element_type;
    shape dims;
    TRY(read_type(type->tensor_type->elem_type, &element_type, error));
    TRY(read_rank(sizes->n_dim, &dims, error));
    const char *names[RANK_LIMIT] = {0};
    for (int axis = 0; axis < dims.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = sizes->dim[axis];
        /* Some exporters write -1 for a size that is not fixed. */
        bool is_fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
                        size->dim_value >= 0;
        dims.dims[axis] = is_fixed ? size->dim_value : DIM_DYNAMIC;
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM) {
            names[axis] = arena_text(&network->memory, size->dim_param);
        }
    }
    graph_value *input = graph_add_input(network, text_or_empty(source->name), element_type, dims);
    if (input != NULL) {
        memcpy(input->dim_names, names, sizeof names);
    }
    return graph_check(network, error);
}

static pare_status read_attribute(graph *network, graph_node *node, Onnx__AttributeProto *source,
                                  pare_error *error) {
    attribute setting = {.name = text_or_empty(source->name), .kind = (attribute_kind)source->type};
    switch (setting.kind) {
    case ATTRIBUTE_FLOAT:
        setting.value = (tensor){.type = PARE_FLOAT32, .data = &source->f};
        break;
    case ATTRIBUTE_INT:
        setting.value = (tensor){.type = PARE_INT64, .data = &source->i};
        break;
    case ATTRIBUTE_FLOATS:
        setting.value = (tensor){PARE_FLOAT32, SHAPE((int64_t)source->n_floats), source->floats};
        break;
    case ATTRIBUTE_INTS:
        setting.value = (tensor){PARE_INT64, SHAPE((int64_t)source->n_ints), source->ints};
        break;
    case ATTRIBUTE_TEXT: {
        char *text = arena_format(&network->memory, "%.*s", (int)source->s.len,
                                  text_or_empty((char *)source->s.data));
        if (text == NULL) {
            return error_out_of_memory(error);
        }
        setting.value = (tensor){PARE_UINT8, SHAPE((int64_t)strlen(text) + 1), text};
        break;
    }
    default:
        if (setting.kind != ATTRIBUTE_TENSOR || source->t == NULL || is_external(source->t)) {
            return error_set(error, PARE_UNSUPPORTED,
                             "the attribute '%s' is of a kind that is not supported", setting.name);
        }
        TRY(read_tensor(source->t, &setting.value, error));
    }
    node_set_attribute(network, node, &setting);
    return PARE_OK;
}

/* Nodes need not be in order, so a name may be used before it is defined. */
static graph_value *value_named(graph *network, const char *name) {
    graph_value *value = graph_find_value(network, name);
    return value != NULL ? value : graph_add_value(network, name);
}

static const char *node_name(const Onnx__NodeProto *source) {
    bool is_named = source->name != NULL && source->name[0] != '\0';
    return is_named || source->n_output == 0 ? text_or_empty(source->name) : source->output[0];
}

static const op_def *node_operator(const onnx_source *file, const Onnx__NodeProto *source) {
    return file->find_operator(is_standard_domain(source->domain) ? "" : source->domain,
                               text_or_empty(source->op_type));
}

static pare_status read_node(const onnx_source *file, graph *network, const Onnx__NodeProto *source,
                             pare_error *error) {
    graph_node *node =
        graph_add_node(network, node_operator(file, source), node_name(source), NULL, 0);
    for (size_t i = 0; i < source->n_input; i++) {
        if (source->input[i][0] != '\0') {
            node_set_input(network, node, i, value_named(network, source->input[i]));
        }
    }
    size_t output_count = source->n_output;
    while (output_count > 0 && source->output[output_count - 1][0] == '\0') {
        output_count--;
    }
    for (size_t i = 0; i < output_count; i++) {
        const char *name = source->output[i];
        graph_value *output =
            name[0] == '\0' ? graph_add_value(network, "unused") : value_named(network, name);
        if (output != NULL && (output->kind != VALUE_COMPUTED || output->producer != NULL)) {
            return error_set(error, PARE_BAD_FILE, "the tensor '%s' is defined twice", name);
        }
        node_add_output(network, node, output);
    }
    for (size_t i = 0; i < source->n_attribute; i++) {
        TRY(read_attribute(network, node, source->attribute[i], error));
    }
    return graph_check(network, error);
}

static pare_status check_operators(const onnx_source *file, const Onnx__GraphProto *source,
                                   arena *memory, pare_error *error) {
    name_map seen = {0};
    const char *list = "";
    for (size_t i = 0; i < source->n_node && list != NULL; i++) {
        Onnx__NodeProto *node = source->node[i];
        const char *type = text_or_empty(node->op_type);
        if (node_operator(file, node) != NULL || name_map_get(&seen, type) != NULL ||
            !name_map_put(&seen, memory, type, node)) {
            continue;
        }
        bool is_standard = is_standard_domain(node->domain);
        if (seen.count <= LISTED_OPERATOR_LIMIT) {
            list = arena_format(memory, "%s%s%s%s%s (node '%.60s')", list,
                                seen.count == 1 ? "" : ", ", is_standard ? "" : node->domain,
                                is_standard ? "" : ".", type, node_name(node));
        } else {
            list = arena_format(memory, "%.900s, %s", list, type);
        }
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    if (seen.count > 0) {
        return error_set(error, PARE_UNSUPPORTED, "unsupported operator%s: %s",
                         seen.count == 1 ? "" : "s", list);
    }
    return PARE_OK;
}

static pare_status read_graph(const onnx_source *file, graph *network,
                              const Onnx__GraphProto *source, pare_error *error) {
    TRY(graph_check_node_count(source->n_node, error));
    TRY(check_operators(file, source, &network->memory, error));
    if (source->n_sparse_initializer > 0) {
        return error_set(error, PARE_UNSUPPORTED, "sparse initializers are not supported");
    }
    for (size_t i = 0; i < source->n_initializer; i++) {
        pare_status status = read_initializer(file, network, source->initializer[i], error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "tensor '%s'",
                                 text_or_empty(source->initializer[i]->name));
        }
    }
    for (size_t i = 0; i < source->n_input; i++) {
        /* Older files list their weights among the inputs too. */
        const char *name = text_or_empty(source->input[i]->name);
        pare_status status = graph_find_value(network, name) != NULL
                                 ? PARE_OK
                                 : read_input(network, source->input[i], error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "input '%s'", name);
        }
    }
    for (size_t i = 0; i < source->n_node; i++) {
        pare_status status = read_node(file, network, source->node[i], error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "node '%s'", node_name(source->node[i]));
        }
    }
    for (size_t i = 0; i < source->n_output; i++) {
        graph_value *output = value_named(network, text_or_empty(source->output[i]->name));
        const Onnx__TypeProto *type = source->output[i]->type;
        if (output != NULL && output->kind == VALUE_COMPUTED && type != NULL &&
            type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
            type->tensor_type->elem_type == PARE_FLOAT16) {
            output->tensor.type = PARE_FLOAT16;
        }
        graph_add_output(network, output);
    }
    if (source->n_output == 0) {
        return error_set(error, PARE_BAD_FILE, "the graph has no outputs");
    }
    return graph_check(network, error);
}

static pare_status read_model(const onnx_source *file, const Onnx__ModelProto *source, model *out,
                              int *opset, pare_error *error) {
    *opset = 0;
    for (size_t i = 0; source != NULL && i < source->n_opset_import; i++) {
        if (is_standard_domain(source->opset_import[i]->domain)) {
            *opset = (int)CLAMP(source->opset_import[i]->version, 0, INT_MAX);
        }
    }
    if (source == NULL || source->graph == NULL || source->n_opset_import == 0) {
        return error_set(error, PARE_BAD_FILE, "it is not an ONNX model, or it is cut off");
    }
    out->graph = graph_create();
    if (out->graph == NULL) {
        return error_out_of_memory(error);
    }
    arena *memory = &out->graph->memory;
    out->properties = arena_allocate(memory, source->n_metadata_props, sizeof *out->properties);
    for (size_t i = 0; out->properties != NULL && i < source->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *entry = source->metadata_props[i];
        out->properties[out->property_count++] =
            (model_property){arena_text(memory, text_or_empty(entry->key)),
                             arena_text(memory, text_or_empty(entry->value))};
    }
    return read_graph(file, out->graph, source->graph, error);
}

pare_status onnx_read(const onnx_source *file, model *out, int *opset, pare_error *error) {
    *out = (model){0};
    ProtobufCMessage *message;
    TRY(protobuf_unpack(&onnx__model_proto__descriptor, file->bytes, file->size, &message, error));
    const pare_status status = read_model(file, (Onnx__ModelProto *)message, out, opset, error);
    protobuf_c_message_free_unpacked(message, NULL);
    return status;
}
