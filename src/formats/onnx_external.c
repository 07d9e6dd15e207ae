/* Reads external data. */
#include "formats/onnx_external.h"

#include "base/file.h"
#include "base/mapped_file.h"
#include "base/name_map.h"
#include "formats/onnx.h"
#include "formats/protobuf.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static const char *setting(const Onnx__TensorProto *source, const char *key, const char *fallback) {
    for (size_t i = 0; i < source->n_external_data; i++) {
        const Onnx__StringStringEntryProto *entry = source->external_data[i];
        if (entry->key != NULL && entry->value != NULL && strcmp(entry->key, key) == 0) {
            return entry->value;
        }
    }
    return fallback;
}

/* Whether a path lies beneath the folder that holds `file`, with all links followed. */
static bool is_beside(const char *real_path, const char *file, bool follows_file) {
    char copy[PATH_MAX];
    char folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", file);
    if ((follows_file && realpath(file, copy) == NULL) || realpath(dirname(copy), folder) == NULL) {
        return false;
    }
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(real_path, folder, length) == 0 && real_path[length] == '/';
}

static pare_status locate(const char *model_path, const char *location, char real_path[PATH_MAX],
                          pare_error *error) {
    char copy[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(copy, error, "%s", model_path));
    TRY(path_format(path, error, "%s/%s", dirname(copy), location));
    if (realpath(path, real_path) == NULL) {
        return error_set(error, PARE_IO_ERROR, "cannot read its data from '%s': %s", path,
                         strerror(errno));
    }
    /* In a hub's cache, the model and its data are both links into one other folder. */
    if (!is_beside(real_path, model_path, false) && !is_beside(real_path, model_path, true)) {
        return error_set(error, PARE_BAD_FILE, "its data, '%s', is outside the model's folder",
                         location);
    }
    return PARE_OK;
}

pare_status onnx_read_external(const char *model_path, const Onnx__TensorProto *source,
                               const tensor *target, pare_error *error) {
    char path[PATH_MAX];
    mapped_file file;
    TRY(locate(model_path, setting(source, "location", ""), path, error));
    TRY(mapped_file_open(path, &file, error));
    size_t bytes = tensor_bytes(target);
    unsigned long long offset = strtoull(setting(source, "offset", "0"), NULL, 10);
    const char *length = setting(source, "length", NULL);
    bool fits = offset <= file.size && bytes <= file.size - offset &&
                (length == NULL || strtoull(length, NULL, 10) == bytes);
    if (fits && bytes > 0) {
        memcpy(target->data, file.data + offset, bytes);
    }
    mapped_file_release(&file);
    return fits ? PARE_OK
                : error_set(error, PARE_BAD_FILE, "'%s' is cut off, or does not match its shape",
                            path);
}

static pare_status list_locations(const Onnx__GraphProto *source, arena *memory, name_map *seen,
                                  const char ***locations, size_t *count, pare_error *error) {
    for (size_t i = 0; i < source->n_node; i++) {
        for (size_t k = 0; k < source->node[i]->n_attribute; k++) {
            const Onnx__GraphProto *branch = source->node[i]->attribute[k]->g;
            if (branch != NULL) {
                TRY(list_locations(branch, memory, seen, locations, count, error));
            }
        }
    }
    for (size_t i = 0; i < source->n_initializer; i++) {
        const char *location = setting(source->initializer[i], "location", NULL);
        if (source->initializer[i]->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL ||
            location == NULL || name_map_get(seen, location) != NULL) {
            continue;
        }
        char *copy = arena_text(memory, location);
        *locations = arena_grow(memory, *locations, *count, sizeof **locations);
        if (copy == NULL || *locations == NULL || !name_map_put(seen, memory, copy, copy)) {
            return error_out_of_memory(error);
        }
        (*locations)[(*count)++] = copy;
    }
    return PARE_OK;
}

pare_status onnx_list_external_data(const uint8_t *bytes, size_t size, arena *memory,
                                    const char ***locations, size_t *count, pare_error *error) {
    *locations = NULL;
    *count = 0;
    /* Unpacking copies all the weights, and most files can be ruled out without that. */
    if (size == 0 || memmem(bytes, size, "location", strlen("location")) == NULL) {
        return PARE_OK;
    }
    ProtobufCMessage *unpacked;
    const pare_status unpacking =
        protobuf_unpack(&onnx__model_proto__descriptor, bytes, size, &unpacked, NULL);
    if (unpacked == NULL) {
        return unpacking == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
    }
    const Onnx__GraphProto *source = ((Onnx__ModelProto *)unpacked)->graph;
    const pare_status status =
        source == NULL ? PARE_OK
                       : list_locations(source, memory, &(name_map){0}, locations, count, error);
    protobuf_c_message_free_unpacked(unpacked, NULL);
    return status;
}
