/* YOLO's two layouts: the splits that a data.yaml names, and else the usual folders. */
#include "data/layouts/yolo.h"
#include "base/file.h"
#include "base/log.h"
#include "data/labels.h"
#include "data/layouts/data_yaml.h"

/* Sets data->yaml, if there is one. */
static pare_status read_yaml(dataset *data, pare_error *error) {
    const char *path = data->yaml_path;
    if (path == NULL) {
        TRY(data_yaml_find(data->top, &data->memory, &path, error));
    }
    if (path == NULL) {
        return PARE_OK;
    }
    data_yaml *yaml = arena_allocate(&data->memory, 1, sizeof *yaml);
    if (yaml == NULL) {
        return error_out_of_memory(error);
    }
    TRY(data_yaml_read(path, &data->memory, yaml, error));
    data->yaml = yaml;
    return PARE_OK;
}

static bool are_same_parts(const text_list *a, const text_list *b) {
    bool are_same = a->count > 0 && a->count == b->count;
    for (size_t i = 0; i < a->count && are_same; i++) {
        are_same = path_is_same_file(a->items[i], b->items[i]);
    }
    return are_same;
}

/* Many files, Ultralytics' own coco128.yaml among them, give one folder for two splits. The later
 * is then taken to be absent, so that val becomes a fifth that is not trained on. */
static void drop_repeated_splits(const dataset *data, split_source sources[SPLIT_COUNT]) {
    const data_yaml *yaml = data->yaml;
    for (dataset_split later = SPLIT_VAL; later < SPLIT_COUNT; later++) {
        for (dataset_split earlier = SPLIT_TRAIN; earlier < later; earlier++) {
            if (sources[later].images == NULL ||
                !are_same_parts(&yaml->parts[earlier], &yaml->parts[later])) {
                continue;
            }
            sources[later] = (split_source){0};
            if (!data->options.is_quiet) {
                log_note("'%s' gives the same images for %s and %s, so it has no %s split",
                         yaml->path, dataset_split_name(earlier), dataset_split_name(later),
                         dataset_split_name(later));
            }
        }
    }
}

/* The source's folder is the one beneath which images are named, when a fifth is held out. */
static split_source source_of_parts(dataset *data, const text_list *parts) {
    const char *folder = parts->items[0];
    if (parts->count > 1 || !path_is_folder(folder)) {
        const char *usual = path_join(data->yaml->root, "images", &data->memory);
        folder = usual != NULL && path_is_folder(usual) ? usual : data->yaml->root;
    }
    return (split_source){folder, data->yaml->path, NULL};
}

/* Why the folder's data.yaml is of no use. Its data may still be in another layout. */
static pare_status check_yaml(dataset *data, bool *names_splits, pare_error *error) {
    TRY(read_yaml(data, error));
    const data_yaml *yaml = data->yaml;
    *names_splits = yaml != NULL && yaml->parts[SPLIT_TRAIN].count + yaml->parts[SPLIT_VAL].count +
                                            yaml->parts[SPLIT_TEST].count >
                                        0;
    if (!*names_splits || data->yaml_path != NULL) {
        return PARE_OK;
    }
    bool has_labels;
    TRY(yolo_parts_have_labels(data, &has_labels, error));
    for (dataset_split split = 0; split < SPLIT_COUNT && !has_labels; split++) {
        for (size_t i = 0; i < yaml->parts[split].count; i++) {
            TRY(data_yaml_require_part(yaml, split, yaml->parts[split].items[i], error));
        }
    }
    if (!has_labels) {
        return error_set(error, PARE_BAD_FILE,
                         "the images that '%s' names have no label files, which belong at the same "
                         "path with \"labels\" for \"images\"",
                         yaml->path);
    }
    return PARE_OK;
}

static pare_status find_yaml_splits(dataset *data, const folder_listing *top,
                                    split_source sources[SPLIT_COUNT], pare_error *error) {
    pare_error cause;
    bool names_splits = false;
    const pare_status status = check_yaml(data, &names_splits, &cause);
    if (status == PARE_BAD_FILE && data->yaml_path == NULL) {
        data->doubt = arena_text(&data->memory, cause.message);
        return data->doubt == NULL ? error_out_of_memory(error) : PARE_OK;
    }
    if (status != PARE_OK) {
        return error_set(error, status, "%s", cause.message);
    }
    if (data->yaml == NULL || (!names_splits && data->yaml_path == NULL)) {
        return PARE_OK;
    }
    const text_list *parts = data->yaml->parts;
    if (parts[SPLIT_TRAIN].count == 0 || parts[SPLIT_VAL].count == 0) {
        TRY(pairs_find_splits(data, top, sources, error));
    }
    bool has_split = false;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (parts[split].count > 0) {
            sources[split] = source_of_parts(data, &parts[split]);
        }
        has_split |= sources[split].images != NULL;
    }
    if (!has_split) {
        return error_set(error, PARE_BAD_FILE, "'%s' names no images; it needs train and val",
                         data->yaml->path);
    }
    if (!data->options.is_verbatim) {
        drop_repeated_splits(data, sources);
    }
    return data->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* The usual folders are no stand-in for those that a faulty data.yaml names. */
static pare_status find_usual_splits(dataset *data, const folder_listing *top,
                                     split_source sources[SPLIT_COUNT], pare_error *error) {
    TRY(pairs_find_splits(data, top, sources, error));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (sources[split].images != NULL && data->doubt != NULL) {
            return error_set(error, PARE_BAD_FILE, "%s", data->doubt);
        }
    }
    return PARE_OK;
}

/* LabelImg keeps the names among a split's labels, and Roboflow among its images. */
static const char *find_names_of_split(dataset *data, const split_source *source) {
    const char *labels = source->labels;
    if (data->yaml != NULL && labels == data->yaml->path) {
        labels = data_yaml_label_folder(source->images, &data->memory);
    }
    const char *paths[] = {
        path_join(labels, "classes.txt", &data->memory),
        path_join(labels, "_darknet.labels", &data->memory),
        path_join(path_folder(labels, &data->memory), "classes.txt", &data->memory)};
    const size_t count = labels == data->top->path ? 2 : ARRAY_COUNT(paths);
    for (size_t i = 0; i < count; i++) {
        if (paths[i] != NULL && path_exists(paths[i])) {
            return paths[i];
        }
    }
    return NULL;
}

static pare_status read_names(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book;
    if (data->yaml != NULL) {
        TRY(data_yaml_names(data->yaml, &data->memory, &book->names, error));
    }
    const text_list *files = &data->top->other_files;
    const char *path = PATH_NAMED(files, "classes.txt", "labels.txt");
    for (size_t i = 0; i < files->count && path == NULL; i++) {
        path = path_has_extension(files->items[i], ".names") ? files->items[i] : NULL;
    }
    book->has_shared_classes = book->names.count > 0 || path != NULL;
    if (book->names.count > 0) {
        return PARE_OK;
    }
    if (path == NULL) {
        path = find_names_of_split(data, source);
    }
    for (int split = 0; split < SPLIT_COUNT && path == NULL; split++) {
        if (data->sources[split].images != NULL) {
            path = find_names_of_split(data, &data->sources[split]);
        }
    }
    if (data->memory.failed) {
        return error_out_of_memory(error);
    }
    book->names_path = path;
    return path == NULL ? PARE_OK : labels_read(path, &data->memory, &book->names, error);
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    const data_yaml *yaml = data->yaml;
    TRY(annotations_start(data, source, error));
    TRY(read_names(data, source, error));
    data->book->has_declared_classes = data->book->names.count > 0;
    data->book->has_shared_classes &= data->book->has_declared_classes;
    TRY(yolo_lines_start(data, yaml != NULL && yaml_find(yaml->settings, "kpt_shape") != NULL,
                         error));
    if (yaml != NULL && source->labels == yaml->path) {
        TRY(yolo_parts_list(data, (dataset_split)(source - data->sources), error));
    } else {
        TRY(pairs_list_samples(data, source, error));
    }
    return yolo_lines_finish(data, error);
}

const dataset_layout layout_yolo_yaml = {
    .name = "YOLO",
    .truth = TRUTH_BOXES,
    .pairs = &yolo_format,
    .find_splits = find_yaml_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = annotations_read_boxes,
};

const dataset_layout layout_yolo = {
    .name = "YOLO",
    .truth = TRUTH_BOXES,
    .pairs = &yolo_format,
    .find_splits = find_usual_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = annotations_read_boxes,
};
