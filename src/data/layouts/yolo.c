/* YOLO: a line for each object, with its class's number and a box or polygon in shares of the
 * sides. */
#include "base/file.h"
#include "data/labels.h"
#include "data/layouts/pairs.h"
#include "formats/text.h"
#include "formats/yaml.h"

#include <math.h>
#include <string.h>

#define CLASS_LIMIT 100000

/* Without a file of names, classes are called by their numbers. */
static pare_status name_by_number(dataset *data, size_t count, pare_error *error) {
    while (data->book->names.count < count) {
        char name[24];
        int32_t number;
        snprintf(name, sizeof name, "%zu", data->book->names.count);
        TRY(annotations_class(data, name, &number, error));
    }
    return PARE_OK;
}

static pare_status parse_line(dataset *data, annotation *notes, char *line, int number,
                              pare_error *error) {
    double first[5] = {0};
    float low[2] = {INFINITY, INFINITY};
    float high[2] = {-INFINITY, -INFINITY};
    size_t count = 0;
    bool is_whole = true;
    for (char *word; (word = strtok_r(line, " \t", &line)) != NULL; count++) {
        double value;
        is_whole &= text_to_number(word, &value);
        if (count < ARRAY_COUNT(first)) {
            first[count] = value;
        }
        if (count > 0) {
            low[1 - count % 2] = fminf(low[1 - count % 2], (float)value);
            high[1 - count % 2] = fmaxf(high[1 - count % 2], (float)value);
        }
    }
    const bool is_polygon = count > 6 && !data->book->has_keypoints;
    if (!is_whole || count < 5 || first[0] != floor(first[0]) || (is_polygon && count % 2 == 0)) {
        return annotations_report(
            data, error,
            "'%s', line %d: an object is a class's number, a centre and a size, or a polygon",
            notes->file, number);
    }
    const size_t class_count = data->book->has_all_classes ? data->book->names.count : CLASS_LIMIT;
    if (first[0] < 0 || first[0] >= (double)class_count) {
        return annotations_report(data, error, "'%s', line %d: the classes are 0 to %zu, not %g",
                                  notes->file, number, class_count - 1, first[0]);
    }
    for (size_t axis = 0; axis < 2 && !is_polygon; axis++) {
        low[axis] = (float)(first[1 + axis] - first[3 + axis] / 2);
        high[axis] = (float)(first[1 + axis] + first[3 + axis] / 2);
    }
    TRY(name_by_number(data, (size_t)first[0] + 1, error));
    return annotations_add_box(
        data, notes,
        (stored_box){{low[0], low[1], high[0], high[1], .label = (int32_t)first[0]},
                     .line = number},
        error);
}

static pare_status parse(dataset *data, annotation *notes, char *text, pare_error *error) {
    notes->width = notes->height = 1;
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        TRY(parse_line(data, notes, line, lines.number, error));
    }
    return PARE_OK;
}

static bool recognizes(char *text) {
    char *words[5];
    double number;
    return split_words(line_reader_next(&(line_reader){.rest = text}), words, 5) >= 5 &&
           text_to_number(words[0], &number) && text_to_number(words[4], &number);
}

static const pair_format format = {
    .extension = ".txt",
    .folder_names = (const char *const[]){"labels", "annotations", NULL},
    .lists_folder = "Main",
    .recognizes = recognizes,
    .may_lack_file = true,
    .parse = parse,
};

/* data.yaml, or else the first YAML file that names classes. *out is NULL without one. */
static pare_status read_settings(dataset *data, const char **path, const yaml_value **out,
                                 pare_error *error) {
    const text_list *files = &data->top->other_files;
    *out = NULL;
    if ((*path = PATH_NAMED(files, "data.yaml", "dataset.yaml", "data.yml")) != NULL) {
        return yaml_read(*path, &data->memory, out, error);
    }
    for (size_t i = 0; i < files->count && *out == NULL; i++) {
        const yaml_value *root;
        *path = files->items[i];
        if (path_has_extension(*path, ".yaml") &&
            yaml_read(*path, &data->memory, &root, NULL) == PARE_OK &&
            yaml_find(root, "names") != NULL) {
            *out = root;
        }
    }
    return PARE_OK;
}

/* A split that the settings put into a folder of any name, whose labels lie where "images" in its
 * path is "labels"; or that they give as a list of some of the whole. */
static void follow_setting(dataset *data, const yaml_entry *entry, split_source whole,
                           split_source *source) {
    if (entry == NULL || entry->value->kind != YAML_TEXT) {
        return;
    }
    char *images = arena_format(&data->memory, "%s/%s", data->top->path, entry->value->text);
    if (images != NULL && path_has_extension(images, ".txt") && path_exists(images) &&
        whole.images == PATH_NAMED(&data->top->folders, "images")) {
        *source = (split_source){whole.images, whole.labels, images};
        return;
    }
    char *labels = arena_text(&data->memory, images);
    char *word = labels == NULL ? NULL : strstr(labels + strlen(data->top->path), "images");
    if (word != NULL && !path_has_extension(images, "/")) {
        for (const char *letter = "labels"; *letter != '\0'; letter++) {
            *word++ = *letter;
        }
        *source = path_is_folder(images) && path_is_folder(labels)
                      ? (split_source){images, labels, NULL}
                      : *source;
    }
}

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    TRY(pairs_find_splits(data, top, sources, error));
    const char *path;
    const yaml_value *settings = NULL;
    if (sources[SPLIT_TRAIN].images != NULL) {
        TRY(read_settings(data, &path, &settings, error));
    }
    const split_source whole = sources[SPLIT_TRAIN];
    for (int split = 0; split < SPLIT_COUNT && settings != NULL; split++) {
        follow_setting(data, yaml_find(settings, dataset_split_name(split)), whole,
                       &sources[split]);
    }
    return PARE_OK;
}

static pare_status read_listed_names(dataset *data, const char *path, const yaml_value *list,
                                     text_list *names, pare_error *error) {
    for (size_t i = 0; i < list->count; i++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        const yaml_entry *entry = list->kind == YAML_MAP ? yaml_find(list, key) : &list->entries[i];
        if (entry == NULL || entry->value->kind != YAML_TEXT) {
            return error_set(error, PARE_BAD_FILE, "'%s' has no name for class %zu", path, i);
        }
        TRY(text_list_add(names, entry->value->text, &data->memory, error));
    }
    return PARE_OK;
}

static pare_status read_names(dataset *data, const split_source *source, text_list *names,
                              pare_error *error) {
    const char *path;
    const yaml_value *settings;
    TRY(read_settings(data, &path, &settings, error));
    const yaml_entry *listed = settings == NULL ? NULL : yaml_find(settings, "names");
    data->book->has_keypoints = settings != NULL && yaml_find(settings, "kpt_shape") != NULL;
    if (listed != NULL) {
        return read_listed_names(data, path, listed->value, names, error);
    }
    const text_list *files = &data->top->other_files;
    path = PATH_NAMED(files, "classes.txt", "labels.txt");
    for (size_t i = 0; i < files->count && path == NULL; i++) {
        path = path_has_extension(files->items[i], ".names") ? files->items[i] : NULL;
    }
    path = path != NULL ? path : arena_format(&data->memory, "%s/classes.txt", source->labels);
    return path != NULL && path_exists(path) ? labels_read(path, &data->memory, names, error)
                                             : PARE_OK;
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    TRY(read_names(data, source, &data->book->names, error));
    data->book->has_all_classes = data->book->names.count > 0;
    return pairs_list_samples(data, source, error);
}

const dataset_layout layout_yolo = {
    .name = "YOLO",
    .truth = TRUTH_BOXES,
    .pairs = &format,
    .find_splits = find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = annotations_read_boxes,
};
