/* Reads data.yaml. Its paths lead where Ultralytics' check_det_dataset takes them. That function
 * also knows a folder of data sets from its user's settings, which pare cannot, so the folders
 * around the file are tried in its place. */
#include "data/layouts/data_yaml.h"

#include "base/file.h"
#include "data/names.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

pare_status data_yaml_find(const folder_listing *top, arena *memory, const char **path,
                           pare_error *error) {
    const text_list *files = &top->other_files;
    *path = PATH_NAMED(files, "data.yaml", "dataset.yaml", "data.yml", "dataset.yml");
    if (*path != NULL) {
        return PARE_OK;
    }
    for (size_t i = 0; i < files->count; i++) {
        const yaml_value *settings;
        if (!path_is_yaml(files->items[i]) ||
            yaml_read(files->items[i], memory, &settings, NULL) != PARE_OK ||
            (yaml_find(settings, "names") == NULL &&
             (yaml_find(settings, "nc") == NULL || yaml_find(settings, "train") == NULL))) {
            continue;
        }
        if (*path != NULL) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s' and '%s' both describe the data; give the one that you mean in "
                             "place of the folder",
                             *path, files->items[i]);
        }
        *path = files->items[i];
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

/* A data set that was moved or unpacked elsewhere still has its maker's paths. Leading folders are
 * dropped until the rest exists: any of a whole path, but of a relative one only ".." (as Roboflow
 * writes) and the root's own name, since "night/images/val" is not "images/val". */
static const char *find_moved_part(const char *root, const char *named, arena *memory) {
    char real_root[PATH_MAX];
    if (realpath(root, real_root) == NULL) {
        return NULL;
    }
    const char *own_name = basename(real_root);
    const bool is_whole = named[0] == '/' || (named[0] != '\0' && named[1] == ':');
    for (const char *slash; (slash = strchr(named, '/')) != NULL; named = slash + 1) {
        const size_t length = (size_t)(slash - named);
        const bool may_drop = (is_whole && strcasecmp(slash + 1, "images") != 0) ||
                              strncmp(named, "../", strlen("../")) == 0 ||
                              (length == strlen(own_name) && strncmp(named, own_name, length) == 0);
        const char *path = path_join(root, slash + 1, memory);
        if (may_drop && path != NULL && path_exists(path)) {
            return path;
        }
    }
    return NULL;
}

static pare_status add_part(data_yaml *yaml, dataset_split split, const yaml_entry *entry,
                            arena *memory, pare_error *error) {
    if (entry->value->kind != YAML_TEXT) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s', line %d: a split is a folder, a text file of images, or a list of "
                         "those",
                         yaml->path, entry->line);
    }
    const char *named = path_tidy(entry->value->text, memory);
    const char *path = path_join(yaml->root, named, memory);
    if (path != NULL && !path_exists(path)) {
        const char *moved = find_moved_part(yaml->root, named, memory);
        path = moved == NULL ? path : moved;
    }
    return text_list_add(&yaml->parts[split], path, memory, error);
}

static bool has_existing_part(const text_list *parts) {
    for (size_t i = 0; i < parts->count; i++) {
        if (path_exists(parts->items[i])) {
            return true;
        }
    }
    return false;
}

/* Sets the parts for the root in hand. *fits says whether any of them exists. */
static pare_status find_parts(data_yaml *yaml, arena *memory, bool *fits, pare_error *error) {
    memset(yaml->parts, 0, sizeof yaml->parts);
    *fits = false;
    for (size_t i = 0; i < yaml->settings->count; i++) {
        const yaml_entry *entry = &yaml->settings->entries[i];
        const yaml_value *value = entry->value;
        const int split = split_of_name(entry->key);
        if (split == SPLIT_COUNT || yaml->parts[split].count > 0 || value->kind == YAML_NOTHING ||
            (value->kind == YAML_TEXT && *value->text == '\0')) {
            continue;
        }
        if (value->kind != YAML_LIST) {
            TRY(add_part(yaml, split, entry, memory, error));
        }
        for (size_t k = 0; value->kind == YAML_LIST && k < value->count; k++) {
            TRY(add_part(yaml, split, &value->entries[k], memory, error));
        }
        *fits |= has_existing_part(&yaml->parts[split]);
    }
    if (!has_existing_part(&yaml->parts[SPLIT_TEST])) {
        yaml->parts[SPLIT_TEST] = (text_list){0};
    }
    return PARE_OK;
}

pare_status data_yaml_read(const char *path, arena *memory, data_yaml *out, pare_error *error) {
    *out = (data_yaml){.path = path};
    TRY(yaml_read(path, memory, &out->settings, error));
    if (out->settings->kind != YAML_MAP) {
        return error_set(error, PARE_BAD_FILE, "'%s' has no keys such as train, val and names",
                         path);
    }
    const yaml_entry *entry = yaml_find(out->settings, "path");
    const bool has_root = entry != NULL && entry->value->kind == YAML_TEXT;
    const char *named = path_tidy(has_root ? entry->value->text : ".", memory);
    const char *own = path_folder(path, memory);

    if (named == NULL || own == NULL) {
        return error_out_of_memory(error);
    }
    /* Ultralytics takes "path: ." for the current folder, but people mean the file's own. */
    const char *const *roots = (const char *const[]){own, has_root ? "." : NULL, NULL};
    const char *const elsewhere[] = {named,
                                     path_join(own, named, memory),
                                     path_join(path_join(own, "..", memory), named, memory),
                                     path_join(path_join(own, "datasets", memory), named, memory),
                                     path_join("datasets", named, memory),
                                     own,
                                     NULL};
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    if (strcmp(named, ".") != 0) {
        roots = elsewhere;
    }
    bool fits = false;
    for (size_t i = 0; roots[i] != NULL && !fits; i++) {
        out->root = roots[i];
        TRY(find_parts(out, memory, &fits, error));
    }
    if (!fits) {
        out->root = roots[0]; /* An error then names the path that the file gives. */
        TRY(find_parts(out, memory, &fits, error));
    }
    return PARE_OK;
}

pare_status data_yaml_require_part(const data_yaml *yaml, dataset_split split, const char *part,
                                   pare_error *error) {
    if (!path_exists(part)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' puts the %s split at '%s', which does not exist; correct its paths",
                         yaml->path, dataset_split_name(split), part);
    }
    return PARE_OK;
}

pare_status data_yaml_names(const data_yaml *yaml, arena *memory, text_list *names,
                            pare_error *error) {
    const yaml_entry *listed = yaml_find(yaml->settings, "names");
    const yaml_entry *stated = yaml_find(yaml->settings, "nc");
    const yaml_value *list = listed == NULL ? NULL : listed->value;
    if (list != NULL && list->kind == YAML_TEXT) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s', line %d: names must be a list, such as [cat, dog]", yaml->path,
                         listed->line);
    }
    for (size_t i = 0; list != NULL && i < list->count; i++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        const yaml_entry *entry = list->kind == YAML_MAP ? yaml_find(list, key) : &list->entries[i];
        if (entry == NULL || entry->value->kind != YAML_TEXT) {
            return error_set(error, PARE_BAD_FILE, "'%s' has no name for class %zu", yaml->path, i);
        }
        TRY(text_list_add(names, entry->value->text, memory, error));
    }
    double count;
    if (stated == NULL) {
        return PARE_OK;
    }
    if (stated->value->kind != YAML_TEXT || !text_to_number(stated->value->text, &count) ||
        count < 1 || count > YOLO_CLASS_LIMIT || count != (double)(size_t)count) {
        return error_set(error, PARE_BAD_FILE, "'%s', line %d: nc must be the number of classes",
                         yaml->path, stated->line);
    }
    if (names->count > 0 && names->count != (size_t)count) {
        return error_set(error, PARE_BAD_FILE, "'%s' has %zu names, but its nc is %g", yaml->path,
                         names->count, count);
    }
    while (names->count < (size_t)count) {
        TRY(text_list_add(names, arena_format(memory, "%zu", names->count), memory, error));
    }
    return PARE_OK;
}

/* NULL unless that folder exists. Darknet does the same for Pascal VOC's "JPEGImages". */
static const char *swap_last_images(const char *path, arena *memory) {
    for (const char *end = path + strlen(path); end > path;) {
        const char *slash = memrchr(path, '/', (size_t)(end - path));
        const char *start = slash == NULL ? path : slash + 1;
        char part[NAME_MAX + 1];
        snprintf(part, sizeof part, "%.*s", (int)(end - start), start);
        if (strcasecmp(part, "images") == 0 || strcasecmp(part, "JPEGImages") == 0) {
            const char *labels = arena_format(memory, "%.*s%sabels%s", (int)(start - path), path,
                                              part[0] == 'I' ? "L" : "l", end);
            return labels != NULL && path_is_folder(labels) ? labels : NULL;
        }
        end = slash == NULL ? path : slash;
    }
    return NULL;
}

const char *data_yaml_label_folder(const char *images, arena *memory) {
    const char *labels = swap_last_images(images, memory);
    char real[PATH_MAX];
    if (labels == NULL && realpath(images, real) != NULL) {
        labels = swap_last_images(real, memory); /* The folder may be a link into a data set. */
    }
    if (memory->failed) {
        return NULL;
    }
    return labels == NULL ? images : labels;
}
