/* Finds a model's functions by name. Their overloads and default attributes are newer than the
 * onnx.proto that some systems have, so those are read by their field numbers. */
#include "formats/onnx_functions.h"

#include "formats/onnx_values.h"
#include "formats/protobuf.h"

#include <stdio.h>

#define NODE_OVERLOAD_FIELD 8
#define FUNCTION_DEFAULT_FIELD 11
#define FUNCTION_OVERLOAD_FIELD 13

/* "domain:name:overload" */
typedef struct function_key {
    char text[1024];
    bool fits;
} function_key;

/* The content of the message's unknown field at `index`, if it has this number and a length. */
static bool read_unknown(const ProtobufCMessage *message, size_t index, uint32_t number,
                         ProtobufCBinaryData *out) {
    const ProtobufCMessageUnknownField *field = &message->unknown_fields[index];
    if (field->tag != number || field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        return false;
    }
    size_t prefix = 1;
    while (prefix < field->len && (field->data[prefix - 1] & 0x80) != 0) {
        prefix++;
    }
    *out = (ProtobufCBinaryData){field->len - prefix, field->data + prefix};
    return true;
}

/* Where the message has a field of this number that its type knows, or NULL. */
static const void *known_field(const ProtobufCMessage *message, uint32_t number, size_t *count) {
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    if (field != NULL && count != NULL) {
        *count = *(const size_t *)((const char *)message + field->quantifier_offset);
    }
    return field == NULL ? NULL : (const char *)message + field->offset;
}

static function_key key_of(const ProtobufCMessage *message, const char *domain, const char *name,
                           uint32_t overload_field) {
    const char *const *known = (const char *const *)known_field(message, overload_field, NULL);
    const char *overload = known == NULL ? "" : text_or_empty(*known);
    function_key key;
    int length = (int)sizeof key.text;
    for (size_t i = 0; i < message->n_unknown_fields; i++) {
        ProtobufCBinaryData content;
        if (read_unknown(message, i, overload_field, &content)) {
            overload = (const char *)content.data;
            length = (int)MIN(content.len, sizeof key.text);
        }
    }
    key.fits = snprintf(key.text, sizeof key.text, "%s:%s:%.*s", text_or_empty(domain),
                        text_or_empty(name), length, overload) < (int)sizeof key.text;
    return key;
}

static bool owns_defaults(const onnx_function *function) {
    return known_field(&function->body->base, FUNCTION_DEFAULT_FIELD, NULL) == NULL;
}

static pare_status read_defaults(onnx_function *function, arena *memory, pare_error *error) {
    const ProtobufCMessage *message = &function->body->base;
    if (!owns_defaults(function)) {
        function->defaults = *(Onnx__AttributeProto * *const *)known_field(
            message, FUNCTION_DEFAULT_FIELD, &function->default_count);
        return PARE_OK;
    }
    function->defaults =
        arena_allocate(memory, message->n_unknown_fields + 1, sizeof(Onnx__AttributeProto *));
    if (function->defaults == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < message->n_unknown_fields; i++) {
        ProtobufCBinaryData content;
        if (!read_unknown(message, i, FUNCTION_DEFAULT_FIELD, &content)) {
            continue;
        }
        ProtobufCMessage *unpacked;
        TRY(protobuf_unpack(&onnx__attribute_proto__descriptor, content.data, content.len,
                            &unpacked, error));
        if (unpacked == NULL) {
            return error_set(error, PARE_BAD_FILE, "a function's attribute is damaged");
        }
        function->defaults[function->default_count++] = (Onnx__AttributeProto *)unpacked;
    }
    return PARE_OK;
}

pare_status onnx_functions_read(const Onnx__ModelProto *source, onnx_functions *out,
                                pare_error *error) {
    arena *memory = &out->memory;
    for (size_t i = 0; i < source->n_functions; i++) {
        if (i == 0) {
            out->items = arena_allocate(memory, source->n_functions, sizeof *out->items);
        }
        const Onnx__FunctionProto *body = source->functions[i];
        const function_key key =
            key_of(&body->base, body->domain, body->name, FUNCTION_OVERLOAD_FIELD);
        if (!key.fits) {
            return error_set(error, PARE_UNSUPPORTED, "a function's name is too long");
        }
        const char *name = arena_text(memory, key.text);
        if (out->items == NULL || name == NULL ||
            !name_map_put(&out->by_name, memory, name, &out->items[i])) {
            return error_out_of_memory(error);
        }
        out->items[out->count++] = (onnx_function){
            .body = body, .packed_bytes = onnx__function_proto__get_packed_size(body)};
        TRY(read_defaults(&out->items[i], memory, error));
    }
    return PARE_OK;
}

void onnx_functions_release(onnx_functions *functions) {
    for (size_t i = 0; i < functions->count; i++) {
        const onnx_function *function = &functions->items[i];
        for (size_t k = 0; k < function->default_count && owns_defaults(function); k++) {
            protobuf_c_message_free_unpacked(&function->defaults[k]->base, NULL);
        }
    }
    arena_release(&functions->memory);
}

onnx_function *onnx_functions_find(const onnx_functions *functions, const Onnx__NodeProto *node) {
    if (functions->count == 0) {
        return NULL;
    }
    const function_key key = key_of(&node->base, node->domain, node->op_type, NODE_OVERLOAD_FIELD);
    return key.fits ? name_map_get(&functions->by_name, key.text) : NULL;
}
