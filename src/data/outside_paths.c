/* Finds what a data set reads from outside its own folder. */
#include "base/file.h"
#include "data/layouts/data_yaml.h"

#include <stdlib.h>
#include <string.h>

typedef struct path_collector {
    arena *memory;
    text_list *out;
    text_list covered; /* The real paths of the data set itself, and of all that was added. */
} path_collector;

static pare_status collect(path_collector *self, const char *path, pare_error *error) {
    char real[PATH_MAX];
    if (path == NULL) {
        return error_out_of_memory(error);
    }
    if (realpath(path, real) == NULL) {
        return PARE_OK;
    }
    for (size_t i = 0; i < self->covered.count; i++) {
        const size_t length = strlen(self->covered.items[i]);
        if (strncmp(real, self->covered.items[i], length) == 0 &&
            (real[length] == '/' || real[length] == '\0')) {
            return PARE_OK;
        }
    }
    const char *copy = arena_text(self->memory, real);
    TRY(text_list_add(&self->covered, copy, self->memory, error));
    return self->covered.count == 1 ? PARE_OK : text_list_add(self->out, copy, self->memory, error);
}

pare_status dataset_outside_paths(const char *path, arena *memory, text_list *out,
                                  pare_error *error) {
    const char *yaml_path = path_is_yaml(path) ? path : NULL;
    folder_listing top;
    if (path_is_folder(path) && (folder_list(path, memory, &top, NULL) != PARE_OK ||
                                 data_yaml_find(&top, memory, &yaml_path, NULL) != PARE_OK)) {
        yaml_path = NULL;
    }
    data_yaml yaml;
    if (yaml_path == NULL || data_yaml_read(yaml_path, memory, &yaml, NULL) != PARE_OK) {
        return memory->failed ? error_out_of_memory(error) : PARE_OK;
    }
    path_collector found = {.memory = memory, .out = out};
    TRY(collect(&found, path, error));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        for (size_t i = 0; i < yaml.parts[split].count; i++) {
            const char *part = yaml.parts[split].items[i];
            TRY(collect(&found, part, error));
            TRY(collect(&found, data_yaml_label_folder(part, memory), error));
        }
    }
    return PARE_OK;
}
