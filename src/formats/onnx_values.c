/* From ONNX's messages to a graph's values and attributes. */
#include "formats/onnx_values.h"

#include "formats/onnx_external.h"

#include <string.h>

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
 * bits that are listed as int32 are packed into the scratch memory. */
static pare_status read_tensor(const Onnx__TensorProto *source, arena *scratch, tensor *out,
                               pare_error *error) {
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
        out->data = arena_allocate(scratch, source->n_int32_data + 1, element_bytes);
        if (out->data == NULL) {
            return error_out_of_memory(error);
        }
        bytes = source->n_int32_data * element_bytes;
        for (size_t i = 0; i < source->n_int32_data; i++) {
            memcpy((char *)out->data + i * element_bytes, &source->int32_data[i],
                   MIN(element_bytes, sizeof(int32_t)));
        }
    }
    if (bytes != tensor_bytes(out)) {
        return error_set(error, PARE_BAD_FILE, "it holds %zu bytes where its shape %s needs %zu",
                         bytes, shape_text(&out->shape).text, tensor_bytes(out));
    }
    return PARE_OK;
}

pare_status onnx_read_constant(const char *model_path, graph *network,
                               const Onnx__TensorProto *source, graph_value **out,
                               pare_error *error) {
    arena scratch = {0};
    tensor content;
    const pare_status status = read_tensor(source, &scratch, &content, error);
    *out = status != PARE_OK ? NULL
                             : graph_add_constant(network, text_or_empty(source->name),
                                                  content.type, content.shape, content.data);
    arena_release(&scratch);
    TRY(status);
    if (*out == NULL) {
        return error_out_of_memory(error);
    }
    return is_external(source) ? onnx_read_external(model_path, source, &(*out)->tensor, error)
                               : PARE_OK;
}

pare_status onnx_read_input(graph *network, const Onnx__ValueInfoProto *source, graph_value **out,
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
    *out = input;
    return graph_check(network, error);
}

static pare_status join_texts(const ProtobufCBinaryData *texts, size_t count, arena *memory,
                              attribute *out, pare_error *error) {
    size_t size = 1;
    for (size_t i = 0; i < count; i++) {
        size += texts[i].len + 1;
    }
    char *joined = arena_allocate(memory, size, 1);
    if (joined == NULL) {
        return error_out_of_memory(error);
    }
    char *end = joined;
    for (size_t i = 0; i < count; i++) {
        if (i > 0) {
            *end++ = ',';
        }
        if (texts[i].len > 0) {
            end = mempcpy(end, texts[i].data, texts[i].len);
        }
    }
    out->kind = ATTRIBUTE_TEXT;
    out->value = (tensor){PARE_UINT8, SHAPE((int64_t)strlen(joined) + 1), joined};
    return PARE_OK;
}

pare_status onnx_read_attribute(graph *network, graph_node *node, const char *name,
                                const Onnx__AttributeProto *source, pare_error *error) {
    attribute setting = {.name = name, .kind = (attribute_kind)source->type};
    switch (source->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        setting.value = (tensor){.type = PARE_FLOAT32, .data = (void *)&source->f};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        setting.value = (tensor){.type = PARE_INT64, .data = (void *)&source->i};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        setting.value = (tensor){PARE_FLOAT32, SHAPE((int64_t)source->n_floats), source->floats};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        setting.value = (tensor){PARE_INT64, SHAPE((int64_t)source->n_ints), source->ints};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        TRY(join_texts(&source->s, 1, &network->memory, &setting, error));
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS:
        TRY(join_texts(source->strings, source->n_strings, &network->memory, &setting, error));
        break;
    default:
        if (setting.kind != ATTRIBUTE_TENSOR || source->t == NULL || is_external(source->t)) {
            return error_set(error, PARE_UNSUPPORTED,
                             "the attribute '%s' is of a kind that is not supported", name);
        }
        TRY(read_tensor(source->t, &network->memory, &setting.value, error));
    }
    node_set_attribute(network, node, &setting);
    return PARE_OK;
}
