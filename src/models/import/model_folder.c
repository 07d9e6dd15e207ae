/* Finds a model's configuration, its weights and their shards. */
#include "models/import/model_folder.h"

#include "models/families/weight_loader.h"
#include "models/import/weights.h"

#include <string.h>

#define INDEX_ENDING ".index.json"
#define SHARD_COUNT_LIMIT 1000

static const char *const weight_files[] = {HUB_WEIGHTS_NAME, (HUB_WEIGHTS_NAME INDEX_ENDING),
                                           "pytorch_model.bin", ("pytorch_model.bin" INDEX_ENDING)};

static pare_status locate(const model_folder *folder, const char *file_name, char path[PATH_MAX],
                          bool *is_absent, pare_error *error) {
    if (folder->snapshot != NULL) {
        const bool is_text = path_has_extension(file_name, ".json");
        return hub_fetch(folder->snapshot, file_name,
                         is_text ? HUB_CONFIG_BYTE_LIMIT : WEIGHTS_BYTE_LIMIT, path, is_absent,
                         error);
    }
    *is_absent = false;
    TRY(path_format(path, error, "%s/%s", folder->path, file_name));
    *is_absent = !path_exists(path);
    return *is_absent ? error_set(error, PARE_IO_ERROR,
                                  "cannot read '%s': No such file or directory", path)
                      : PARE_OK;
}

/* What a mirror sent may have been, say, a proxy's login page; the next attempt then asks again.
 * The shared cache is left alone, since it holds only what the hub vouched for. */
static pare_status forget_if_bad(const model_folder *folder, const char *path, pare_status status) {
    if (status == PARE_BAD_FILE && folder->snapshot != NULL &&
        folder->snapshot->commit[0] == '\0') {
        path_remove(path, NULL);
    }
    return status;
}

pare_status model_folder_read_json(const model_folder *folder, const char *file_name,
                                   bool is_optional, json_t **out, pare_error *error) {
    *out = NULL;
    char path[PATH_MAX];
    bool is_absent;
    const pare_status status = locate(folder, file_name, path, &is_absent, error);
    if (status != PARE_OK) {
        /* Offline, a file that was never downloaded looks like one that the model lacks. */
        const bool is_certain = folder->snapshot == NULL || !folder->snapshot->settings.is_offline;
        return is_absent && is_optional && is_certain ? PARE_OK : status;
    }
    return forget_if_bad(folder, path, json_read(path, "JSON", out, error));
}

static pare_status add_shard(const model_folder *folder, const char *file_name, tensor_file *out,
                             pare_error *error) {
    if (strchr(file_name, '/') != NULL || out->shard_count == SHARD_COUNT_LIMIT) {
        return error_set(error, PARE_BAD_FILE,
                         "the index must name at most %d files beside it, and '%.200s' is not one",
                         SHARD_COUNT_LIMIT, file_name);
    }
    char path[PATH_MAX];
    bool is_absent;
    const pare_status status = locate(folder, file_name, path, &is_absent, error);
    if (status != PARE_OK) {
        return is_absent ? error_prepend(error, status, "the shard %s is missing", file_name)
                         : status;
    }
    tensor_file shard;
    TRY(forget_if_bad(folder, path, weights_read(path, &shard, error)));
    return tensor_file_add_shard(out, &shard, error);
}

/* "weight_map" names the shard of each tensor. */
static pare_status read_shards(const model_folder *folder, const json_t *index, tensor_file *out,
                               pare_error *error) {
    json_t *map = json_object_get(index, "weight_map");
    if (json_object_size(map) == 0) {
        return error_set(error, PARE_BAD_FILE, "the index of the shards has no weight_map");
    }
    if (json_number_at(index, "metadata.total_size") > (double)WEIGHTS_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the weights are past the 2 GiB of an ONNX file");
    }
    name_map opened = {0};
    const char *tensor_name;
    json_t *shard;
    json_object_foreach(map, tensor_name, shard) {
        const char *file_name = json_string_value(shard);
        if (file_name == NULL) {
            return error_set(error, PARE_BAD_FILE, "the index names no shard for '%s'",
                             tensor_name);
        }
        if (name_map_get(&opened, file_name) == NULL) {
            TRY(add_shard(folder, file_name, out, error));
            TRY(name_map_put(&opened, &out->memory, file_name, shard) ? PARE_OK
                                                                      : error_out_of_memory(error));
        }
        if (tensor_file_find(out, tensor_name) == NULL) {
            return error_set(error, PARE_BAD_FILE, "the tensor '%s' is missing from the shard %s",
                             tensor_name, file_name);
        }
    }
    return PARE_OK;
}

static pare_status read_located(const model_folder *folder, const char *path, tensor_file *out,
                                pare_error *error) {
    if (!path_has_extension(path, INDEX_ENDING)) {
        return forget_if_bad(folder, path, weights_read(path, out, error));
    }
    json_t *index;
    TRY(forget_if_bad(folder, path, json_read(path, "JSON", &index, error)));
    const pare_status status = read_shards(folder, index, out, error);
    json_decref(index);
    return status;
}

pare_status model_folder_read_file(const model_folder *folder, const char *file_name,
                                   tensor_file *out, pare_error *error) {
    *out = (tensor_file){0};
    char path[PATH_MAX];
    bool is_absent;
    TRY(locate(folder, file_name, path, &is_absent, error));
    return read_located(folder, path, out, error);
}

pare_status model_folder_read_weights(const model_folder *folder, tensor_file *out,
                                      pare_error *error) {
    *out = (tensor_file){0};
    for (size_t i = 0; i < ARRAY_COUNT(weight_files) && folder->snapshot != NULL; i++) {
        if (hub_has_cached(folder->snapshot, weight_files[i])) {
            return model_folder_read_file(folder, weight_files[i], out, error);
        }
    }
    /* If there is none, the message is that for the usual one. */
    pare_error causes[ARRAY_COUNT(weight_files)];
    for (size_t i = 0; i < ARRAY_COUNT(weight_files); i++) {
        char path[PATH_MAX];
        bool is_absent;
        const pare_status status = locate(folder, weight_files[i], path, &is_absent, &causes[i]);
        if (status == PARE_OK) {
            return read_located(folder, path, out, error);
        }
        if (!is_absent) {
            return error_set(error, status, "%s", causes[i].message);
        }
    }
    return error_set(error, PARE_IO_ERROR, "%s", causes[0].message);
}
