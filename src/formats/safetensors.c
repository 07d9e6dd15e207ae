/* safetensors: a 64-bit length, a JSON header of that length, then every tensor's bytes. */
#include "formats/safetensors.h"

#include "base/bytes.h"
#include "base/file.h"
#include "formats/json.h"

#include <stdlib.h>
#include <string.h>

#define METADATA_KEY "__metadata__"

/* The format's own limit. */
#define HEADER_LIMIT 100000000

static const struct {
    const char *name;
    pare_type type;
} dtypes[] = {
    {"F32", PARE_FLOAT32}, {"F16", PARE_FLOAT16}, {"BF16", PARE_BFLOAT16}, {"F64", PARE_FLOAT64},
    {"U8", PARE_UINT8},    {"I8", PARE_INT8},     {"U16", PARE_UINT16},    {"I16", PARE_INT16},
    {"I32", PARE_INT32},   {"I64", PARE_INT64},   {"BOOL", PARE_BOOL},
};

static pare_status parse_type(const char *name, pare_type *type, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            *type = dtypes[i].type;
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED, "the element type %s is not supported", name);
}

static pare_status parse_shape(const json_t *list, shape *dims, pare_error *error) {
    if (json_array_size(list) > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "it has more than %d axes", RANK_LIMIT);
    }
    dims->rank = (int)json_array_size(list);
    for (int axis = 0; axis < dims->rank; axis++) {
        const json_t *size = json_array_get(list, axis);
        dims->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return shape_check(dims, error);
}

static pare_status parse_tensor(json_t *entry, const byte_reader *body, tensor *out,
                                pare_error *error) {
    const char *dtype;
    json_t *dims;
    json_int_t begin;
    json_int_t end;
    if (json_unpack(entry, "{s:s, s:o, s:[II]}", "dtype", &dtype, "shape", &dims, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(dims) || begin < 0 || end < begin) {
        return error_set(error, PARE_BAD_FILE, "its entry is damaged");
    }
    TRY(parse_type(dtype, &out->type, error));
    TRY(parse_shape(dims, &out->shape, error));
    if ((uint64_t)(end - begin) != tensor_bytes(out)) {
        return error_set(error, PARE_BAD_FILE, "its size does not fit its shape");
    }
    if ((uint64_t)end > body->left) {
        return error_set(error, PARE_BAD_FILE, "the file is cut off");
    }
    out->data = (void *)(body->next + begin);
    return PARE_OK;
}

static pare_status parse_properties(json_t *metadata, tensor_file *file, pare_error *error) {
    file->properties =
        arena_allocate(&file->memory, json_object_size(metadata), sizeof *file->properties);
    if (file->properties == NULL) {
        return error_out_of_memory(error);
    }
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value)) {
            return error_set(error, PARE_BAD_FILE, "its metadata '%s' is not text", key);
        }
        file->properties[file->property_count++] = (tensor_file_property){
            arena_text(&file->memory, key), arena_text(&file->memory, json_string_value(value))};
    }
    return PARE_OK;
}

static pare_status parse_entries(json_t *header, const byte_reader *body, tensor_file *file,
                                 pare_error *error) {
    TRY(parse_properties(json_object_get(header, METADATA_KEY), file, error));
    json_object_del(header, METADATA_KEY);
    file->tensors = arena_allocate(&file->memory, json_object_size(header), sizeof *file->tensors);
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        const char *copy = arena_text(&file->memory, name);
        if (file->tensors == NULL || copy == NULL) {
            return error_out_of_memory(error);
        }
        named_tensor *item = &file->tensors[file->tensor_count++];
        item->name = copy;
        pare_status status = parse_tensor(entry, body, &item->value, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "tensor '%s'", name);
        }
        name_map_put(&file->tensor_names, &file->memory, item->name, &item->value);
    }
    return file->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status parse_file(tensor_file *file, pare_error *error) {
    byte_reader reader = {.next = file->mapping.data, .left = file->mapping.size};
    uint64_t length = bytes_read_u64(&reader);
    if (reader.left == 0 || reader.next[0] != '{' || length > HEADER_LIMIT) {
        return error_set(error, PARE_BAD_FILE, "it is not a safetensors file");
    }
    const char *text = bytes_read(&reader, length, 1);
    if (text == NULL) {
        return error_set(error, PARE_BAD_FILE, "the file is cut off");
    }
    json_t *header;
    pare_status status = json_parse(text, length, JSON_REJECT_DUPLICATES, &header, error);
    if (status != PARE_OK) {
        return status == PARE_BAD_FILE ? error_prepend(error, status, "its header is damaged")
                                       : status;
    }
    status = parse_entries(header, &reader, file, error);
    json_decref(header);
    return status;
}

pare_status safetensors_map(const char *path, tensor_file *out, pare_error *error) {
    *out = (tensor_file){0};
    TRY(mapped_file_open(path, &out->mapping, error));
    pare_status status = parse_file(out, error);
    if (status != PARE_OK) {
        tensor_file_release(out);
        return error_prepend(error, status, "cannot read '%s'", path);
    }
    return PARE_OK;
}

pare_status safetensors_read(const char *path, tensor_file *out, pare_error *error) {
    TRY(safetensors_map(path, out, error));
    for (size_t i = 0; i < out->tensor_count; i++) {
        tensor *array = &out->tensors[i].value;
        if ((uintptr_t)array->data % type_bytes(array->type) != 0) {
            array->data = arena_copy(&out->memory, array->data, tensor_bytes(array), 1);
        }
    }
    if (out->memory.failed) {
        tensor_file_release(out);
        return error_out_of_memory(error);
    }
    return PARE_OK;
}

/* NULL on failure. */
static json_t *describe_tensor(const tensor *array, size_t offset) {
    const char *dtype = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(dtypes); i++) {
        dtype = dtypes[i].type == array->type ? dtypes[i].name : dtype;
    }
    json_t *dims = json_array();
    for (int axis = 0; axis < array->shape.rank; axis++) {
        if (json_array_append_new(dims, json_integer(array->shape.dims[axis])) != 0) {
            json_decref(dims);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype, "shape", dims, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + (json_int_t)tensor_bytes(array));
}

/* For free(); NULL on failure. */
static char *format_header(const named_tensor *tensors, size_t tensor_count,
                           const tensor_file_property *properties, size_t property_count) {
    json_t *header = json_pack("{s:{}}", METADATA_KEY);
    json_t *metadata = json_object_get(header, METADATA_KEY);
    int failed = 0;
    for (size_t i = 0; i < property_count; i++) {
        failed |=
            json_object_set_new(metadata, properties[i].key, json_string(properties[i].value));
    }
    size_t offset = 0;
    for (size_t i = 0; i < tensor_count; i++) {
        failed |= json_object_set_new(header, tensors[i].name,
                                      describe_tensor(&tensors[i].value, offset));
        offset += tensor_bytes(&tensors[i].value);
    }
    bool is_whole = !failed && json_object_size(header) == tensor_count + 1;
    char *text = is_whole ? json_write(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static pare_status write_file(const char *path, const char *header, const named_tensor *tensors,
                              size_t tensor_count, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    int64_t length = round_up((int64_t)strlen(header), sizeof length);
    fwrite(&length, sizeof length, 1, file.stream);
    fprintf(file.stream, "%-*s", (int)length, header);
    for (size_t i = 0; i < tensor_count; i++) {
        if (tensor_bytes(&tensors[i].value) > 0) {
            fwrite(tensors[i].value.data, 1, tensor_bytes(&tensors[i].value), file.stream);
        }
    }
    return atomic_file_commit(&file, error);
}

pare_status safetensors_write(const char *path, const named_tensor *tensors, size_t tensor_count,
                              const tensor_file_property *properties, size_t property_count,
                              pare_error *error) {
    char *header = format_header(tensors, tensor_count, properties, property_count);
    if (header == NULL) {
        return error_set(error, PARE_FAILED,
                         "cannot write '%s': a name is repeated or not UTF-8, or memory ran out",
                         path);
    }
    pare_status status = write_file(path, header, tensors, tensor_count, error);
    free(header);
    return status;
}
