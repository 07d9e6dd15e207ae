/* Finds the files that belong to a model. */
#include "models/model_parts.h"

#include "base/file.h"
#include "base/mapped_file.h"
#include "formats/onnx.h"
#include "models/import/side_config.h"

#include <string.h>

static const char *const model_extensions[] = {".onnx", ".safetensors", ".pth", ".pt", ".bin"};
static const char *const configurations[] = {"preprocessor_config.json", "config.json"};

static pare_status add_beside(const char *path, const char *name, arena *memory, text_list *paths,
                              pare_error *error) {
    const int folder_length = (int)(basename(path) - path);
    return text_list_add(paths, arena_format(memory, "%.*s%s", folder_length, path, name), memory,
                         error);
}

pare_status model_list_external_data(const char *path, arena *memory, text_list *paths,
                                     pare_error *error) {
    mapped_file file;
    TRY(mapped_file_open(path, &file, error));
    const char **locations;
    size_t count;
    pare_status status =
        onnx_list_external_data(file.data, file.size, memory, &locations, &count, error);
    mapped_file_release(&file);
    for (size_t i = 0; status == PARE_OK && i < count; i++) {
        status = add_beside(path, locations[i], memory, paths, error);
    }
    return status;
}

pare_status model_list_configurations(const char *path, arena *memory, text_list *paths,
                                      pare_error *error) {
    bool is_model = false;
    for (size_t i = 0; i < ARRAY_COUNT(model_extensions); i++) {
        is_model |= path_has_extension(path, model_extensions[i]);
    }
    for (size_t i = 0; i < ARRAY_COUNT(configurations) && is_model; i++) {
        char found[PATH_MAX];
        TRY(side_config_path(path, configurations[i], found, error));
        TRY(text_list_add(paths, arena_text(memory, found), memory, error));
    }
    return PARE_OK;
}

pare_status model_list_parts(const char *path, arena *memory, text_list *paths, pare_error *error) {
    TRY(model_list_configurations(path, memory, paths, error));

    /* What is missing or empty, or is no regular file, has no external data. */
    return file_read_start(path, &(char){0}, 1) == 0
               ? PARE_OK
               : model_list_external_data(path, memory, paths, error);
}
