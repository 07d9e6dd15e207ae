/* A part is a folder, whose images may lie at any depth, or a text file with a path on each line.
 * Each image's own folder says where its labels are. */
#include "data/layouts/yolo.h"

#include "base/file.h"
#include "data/image_finder.h"
#include "data/layouts/data_yaml.h"
#include "data/layouts/pairs.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>

#define PROBE_COUNT 1000

typedef struct label_file {
    const char *path;
    bool is_paired;
} label_file;

/* The label files for one folder of images. */
typedef struct label_folder {
    const char *images;
    const char *path;
    label_file *files;
    size_t file_count;
    name_map by_key;
    struct label_folder *next;
} label_folder;

typedef struct part_reader {
    const data_yaml *yaml;
    arena memory;
    name_map folders; /* By the folder of images. */
    label_folder *first_folder;
    image_finder finder;
    text_list images;
    text_list missing; /* A message for each line of a list that names no image. */
} part_reader;

static void part_reader_release(part_reader *self) {
    image_finder_release(&self->finder);
    arena_release(&self->memory);
}

static pare_status read_label_folder(part_reader *self, const char *images, label_folder **out,
                                     pare_error *error) {
    arena *memory = &self->memory;
    label_folder *folder = *out = arena_allocate(memory, 1, sizeof *folder);
    const char *path = data_yaml_label_folder(images, memory);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    folder_listing listing;
    TRY(folder_list(path, memory, &listing, error));
    *folder = (label_folder){.images = images, .path = path, .next = self->first_folder};
    self->first_folder = folder;
    folder->files = arena_allocate(memory, listing.other_files.count, sizeof *folder->files);
    for (size_t i = 0; i < listing.other_files.count && !memory->failed; i++) {
        const char *file = listing.other_files.items[i];
        const char *key = path_has_extension(file, ".txt") ? stem_key(file, memory) : NULL;
        if (key != NULL) {
            label_file *item = &folder->files[folder->file_count++];
            item->path = file;
            name_map_put(&folder->by_key, memory, key, item);

            /* No key has a slash, so the whole path can share the map. */
            name_map_put(&folder->by_key, memory, file, item);
        }
    }
    name_map_put(&self->folders, memory, images, folder);
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

/* *out is NULL for an image without one. */
static pare_status find_label_file(part_reader *self, const char *path, label_file **out,
                                   pare_error *error) {
    const char *images = path_folder(path, &self->memory);
    if (images == NULL) {
        return error_out_of_memory(error);
    }
    label_folder *folder = name_map_get(&self->folders, images);
    if (folder == NULL) {
        TRY(read_label_folder(self, images, &folder, error));
    }
    char exact[PATH_MAX];
    const char *name = basename(path);
    TRY(path_format(exact, error, "%s/%.*s.txt", folder->path, path_stem_length(name), name));
    *out = name_map_get(&folder->by_key, exact);
    const char *key = *out == NULL ? stem_key(path, &self->memory) : NULL;
    if (key != NULL) {
        *out = name_map_get(&folder->by_key, key);
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* To Ultralytics, a line that starts with "./" is seen from its list, and any other from the
 * current folder. That may be anywhere for pare, so the data's own folders come first. */
static pare_status find_listed(part_reader *self, const char *list, const char *line,
                               const char **out, pare_error *error) {
    arena *memory = &self->memory;
    const char *written = path_tidy(line, memory);
    const char *places[] = {path_join(path_folder(list, memory), written, memory),
                            path_join(self->yaml->root, written, memory), written};
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < ARRAY_COUNT(places); i++) {
        if (path_exists(places[i]) && !path_is_folder(places[i])) {
            *out = places[i];
            return PARE_OK;
        }
    }
    return image_finder_find(&self->finder, written, out, error);
}

static pare_status read_list(part_reader *self, const char *list, size_t enough,
                             pare_error *error) {
    char *text;
    TRY(text_read(list, &text, error));
    line_reader lines = {.rest = arena_text(&self->memory, text)};
    free(text);
    if (lines.rest == NULL) {
        return error_out_of_memory(error);
    }
    for (char *line; self->images.count < enough && (line = line_reader_next(&lines)) != NULL;) {
        const char *path;
        TRY(find_listed(self, list, line, &path, error));
        if (path != NULL) {
            TRY(text_list_add(&self->images, path, &self->memory, error));
        } else {
            const char *message = arena_format(
                &self->memory, "'%s', line %d: there is no image '%s'", list, lines.number, line);
            TRY(text_list_add(&self->missing, message, &self->memory, error));
        }
    }
    return PARE_OK;
}

static pare_status read_part(part_reader *self, const char *part, size_t enough,
                             pare_error *error) {
    return path_is_folder(part)
               ? folder_find_images(part, enough, &self->memory, &self->images, error)
               : read_list(self, part, enough, error);
}

static pare_status report_orphans(dataset *data, const part_reader *self, size_t bare_count,
                                  pare_error *error) {
    for (const label_folder *folder = self->first_folder; folder != NULL; folder = folder->next) {
        for (size_t i = 0; i < folder->file_count && folder->path != folder->images; i++) {
            if (!folder->files[i].is_paired) {
                TRY(pairs_report_orphan(data, folder->files[i].path, folder->images, &bare_count,
                                        error));
            }
        }
    }
    return PARE_OK;
}

static pare_status list_parts(dataset *data, part_reader *self, dataset_split split,
                              pare_error *error) {
    const text_list *parts = &self->yaml->parts[split];
    bool has_lists = false;
    for (size_t i = 0; i < parts->count; i++) {
        TRY(data_yaml_require_part(self->yaml, split, parts->items[i], error));
        const size_t count_before = self->images.count + self->missing.count;
        TRY(read_part(self, parts->items[i], SIZE_MAX, error));
        if (self->images.count + self->missing.count == count_before) {
            return error_set(error, PARE_BAD_FILE, "'%s', which '%s' names, has no images",
                             parts->items[i], self->yaml->path);
        }
        has_lists |= !path_is_folder(parts->items[i]);
    }
    for (size_t i = 0; i < self->missing.count; i++) {
        TRY(annotations_drop(data, DROPPED_IMAGE, error, "%s", self->missing.items[i]));
    }
    size_t bare_count = 0;
    for (size_t i = 0; i < self->images.count; i++) {
        label_file *file;
        TRY(find_label_file(self, self->images.items[i], &file, error));
        if (file != NULL) {
            file->is_paired = true;
        }
        bare_count += file == NULL;
        TRY(pairs_add(data, self->images.items[i], file == NULL ? NULL : file->path, error));
    }
    /* A list leaves some of a folder's files to other splits. */
    return has_lists ? PARE_OK : report_orphans(data, self, bare_count, error);
}

pare_status yolo_parts_list(dataset *data, dataset_split split, pare_error *error) {
    part_reader reader = {.yaml = data->yaml, .finder = {.folder = data->yaml->root}};
    const pare_status status = list_parts(data, &reader, split, error);
    part_reader_release(&reader);
    return status;
}

static pare_status probe_part(part_reader *self, const char *part, bool *out, pare_error *error) {
    self->images = (text_list){0};
    TRY(read_part(self, part, PROBE_COUNT, error));
    for (size_t i = 0; i < self->images.count && !*out; i++) {
        label_file *file;
        TRY(find_label_file(self, self->images.items[i], &file, error));
        *out = file != NULL;
    }
    return PARE_OK;
}

pare_status yolo_parts_have_labels(const dataset *data, bool *out, pare_error *error) {
    part_reader reader = {.yaml = data->yaml, .finder = {.folder = data->yaml->root}};
    pare_status status = PARE_OK;
    *out = false;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const text_list *parts = &data->yaml->parts[split];
        for (size_t i = 0; i < parts->count && status == PARE_OK && !*out; i++) {
            if (path_exists(parts->items[i])) {
                status = probe_part(&reader, parts->items[i], out, error);
            }
        }
    }
    part_reader_release(&reader);
    return status;
}
