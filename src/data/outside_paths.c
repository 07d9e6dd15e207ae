/* Finds what a data set reads from outside its own folder. */
#include "base/file.h"
#include "data/layouts/annotations.h"
#include "data/layouts/data_yaml.h"

#include <stdlib.h>
#include <string.h>

typedef struct path_collector {
    arena *memory;
    text_list *out;
    text_list folders; /* The real paths of the data set itself, and of the folders in `out`. */
    name_map files;    /* Those in `out`. */
} path_collector;

static bool is_covered(const path_collector *self, const char *real) {
    for (size_t i = 0; i < self->folders.count; i++) {
        const size_t length = strlen(self->folders.items[i]);
        if (strncmp(real, self->folders.items[i], length) == 0 &&
            (real[length] == '/' || real[length] == '\0')) {
            return true;
        }
    }
    return name_map_get(&self->files, real) != NULL;
}

static pare_status collect(path_collector *self, const char *path, pare_error *error) {
    char real[PATH_MAX];
    if (path == NULL || realpath(path, real) == NULL || is_covered(self, real)) {
        return PARE_OK;
    }
    char *copy = arena_text(self->memory, real);
    TRY(text_list_add(self->out, copy, self->memory, error));
    if (path_is_folder(real)) {
        return text_list_add(&self->folders, copy, self->memory, error);
    }
    return name_map_put(&self->files, self->memory, copy, copy) ? PARE_OK
                                                                : error_out_of_memory(error);
}

/* Whole folders, so that a file which is added to one counts too. */
static pare_status collect_parts(path_collector *self, const data_yaml *yaml, pare_error *error) {
    for (int split = 0; split < SPLIT_COUNT; split++) {
        for (size_t i = 0; i < yaml->parts[split].count; i++) {
            const char *part = yaml->parts[split].items[i];
            TRY(collect(self, part, error));
            TRY(collect(self, data_yaml_label_folder(part, self->memory), error));
        }
    }
    return PARE_OK;
}

static pare_status collect_split(path_collector *self, const char *path, dataset_split split,
                                 pare_error *error) {
    const dataset_options options = {.split = split,
                                     .needs_no_labels = true,
                                     .holds_nothing_out = true,
                                     .is_verbatim = true,
                                     .lists_only_images = true,
                                     .is_quiet = true};
    dataset *data;
    pare_status status = dataset_open(path, &options, &data, error);
    if (status != PARE_OK) {
        return status == PARE_OUT_OF_MEMORY ? status : PARE_OK;
    }
    if (data->yaml != NULL) {
        status = collect_parts(self, data->yaml, error);
    }
    for (size_t i = 0; i < data->count && data->book != NULL && status == PARE_OK; i++) {
        status = collect(self, data->entries[i].path, error);
        if (status == PARE_OK) {
            status = collect(self, data->entries[i].annotation->file, error);
        }
    }
    if (status == PARE_OK && data->book != NULL) {
        status = collect(self, data->book->names_path, error);
    }
    dataset_free(data);
    return status;
}

/* Only a data.yaml and COCO's files hold paths that pare follows out of the folder. */
static pare_status may_reach_outside(const char *folder, bool *out, pare_error *error) {
    dataset probe = {.layout = &layout_coco};
    folder_listing top;
    split_source sources[SPLIT_COUNT] = {0};
    const char *yaml_path = NULL;
    probe.top = &top;
    pare_status status;
    TRY_OR_DONE(folder_list(folder, &probe.memory, &top, NULL));
    TRY_OR_DONE(data_yaml_find(&top, &probe.memory, &yaml_path, NULL));
    TRY_OR_DONE(layout_coco.find_splits(&probe, &top, sources, NULL));

done:
    *out = yaml_path != NULL;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        *out |= sources[split].images != NULL;
    }
    arena_release(&probe.memory);
    return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
}

pare_status dataset_outside_paths(const char *path, arena *memory, text_list *out,
                                  pare_error *error) {
    bool may_reach = path_is_yaml(path);
    if (path_is_folder(path)) {
        TRY(may_reach_outside(path, &may_reach, error));
    }
    char real[PATH_MAX];
    if (!may_reach || realpath(path, real) == NULL) {
        return PARE_OK;
    }
    path_collector found = {.memory = memory, .out = out};
    TRY(text_list_add(&found.folders, arena_text(memory, real), memory, error));
    for (dataset_split split = 0; split < SPLIT_COUNT; split++) {
        TRY(collect_split(&found, path, split, error));
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}
