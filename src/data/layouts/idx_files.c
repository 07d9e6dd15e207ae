/* Pairs of IDX files, named as MNIST's are: train-images-idx3-ubyte and train-labels-idx1-ubyte. */
#include "data/layouts/layout.h"

#include "base/file.h"
#include "formats/idx.h"

#include <string.h>

/* The split that a file belongs to, or SPLIT_COUNT. */
static int split_of_file(const char *name) {
    static const struct {
        const char *word;
        dataset_split split;
    } words[] = {
        {"train", SPLIT_TRAIN}, {"t10k", SPLIT_TEST}, {"test", SPLIT_TEST}, {"val", SPLIT_VAL}};
    bool is_idx = path_has_extension(name, "ubyte") || path_has_extension(name, "ubyte.gz");
    bool has_role = strcasestr(name, "labels") != NULL || strcasestr(name, "images") != NULL;
    for (size_t i = 0; is_idx && has_role && i < ARRAY_COUNT(words); i++) {
        if (strcasestr(name, words[i].word) != NULL) {
            return words[i].split;
        }
    }
    return SPLIT_COUNT;
}

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    (void)data;
    for (size_t i = 0; i < top->other_files.count; i++) {
        const char *path = top->other_files.items[i];
        int split = split_of_file(basename(path));
        if (split == SPLIT_COUNT) {
            continue;
        }
        bool holds_labels = strcasestr(basename(path), "labels") != NULL;
        const char **role = holds_labels ? &sources[split].labels : &sources[split].images;
        if (*role == NULL) {
            *role = path;
        } else if (strncmp(*role, path, strlen(*role)) != 0) {
            /* That lets a file's packed copy, which sorts after it, lie beside it. */
            return error_set(error, PARE_BAD_FILE,
                             "'%s' and '%s' serve the same purpose; move one of them away", *role,
                             path);
        }
    }
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const split_source *source = &sources[split];
        if ((source->images == NULL) != (source->labels == NULL)) {
            return error_set(error, PARE_BAD_FILE, "'%s' needs its IDX file of %s beside it",
                             source->images == NULL ? source->labels : source->images,
                             source->images == NULL ? "images" : "labels");
        }
    }
    return PARE_OK;
}

static pare_status read_labels(const char *path, idx_file *labels, pare_error *error) {
    TRY(idx_read(path, labels, error));
    if (labels->rank != 1) {
        idx_release(labels);
        return error_set(error, PARE_BAD_FILE, "'%s' is not a list of labels", path);
    }
    return PARE_OK;
}

static pare_status list_classes(dataset *data, const split_source *source, text_list *names,
                                pare_error *error) {
    idx_file labels;
    TRY(read_labels(source->labels, &labels, error));
    int last = -1;
    for (size_t i = 0; i < labels.dims[0]; i++) {
        last = MAX(last, labels.data[i]);
    }
    idx_release(&labels);
    for (int number = 0; number <= last; number++) {
        TRY(text_list_add(names, arena_format(&data->memory, "%d", number), &data->memory, error));
    }
    return PARE_OK;
}

static int channels_of(const idx_file *images) {
    return images->rank == 4 ? (int)MIN(images->dims[3], 4) : 1;
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    idx_file *images = data->state = arena_allocate(&data->memory, 1, sizeof *images);
    if (images == NULL) {
        return error_out_of_memory(error);
    }
    TRY(idx_read(source->images, images, error));
    if (images->rank < 3 || images->data == NULL ||
        (channels_of(images) != 1 && channels_of(images) != 3)) {
        return error_set(error, PARE_BAD_FILE, "'%s' holds no grey or RGB images", source->images);
    }

    idx_file labels;
    TRY(read_labels(source->labels, &labels, error));
    pare_status status = PARE_OK;
    if (labels.dims[0] != images->dims[0]) {
        status = error_set(error, PARE_BAD_FILE, "'%s' has %zu labels for the %zu images of '%s'",
                           source->labels, labels.dims[0], images->dims[0], source->images);
    }
    for (size_t i = 0; status == PARE_OK && i < labels.dims[0]; i++) {
        dataset_entry entry = {source->images, (uint32_t)i, labels.data[i], NULL};
        status = dataset_add_entry(data, entry, error);
    }
    idx_release(&labels);
    return status;
}

static pare_status read_record(const dataset *data, const dataset_entry *entry, sample *out,
                               pare_error *error) {
    const idx_file *images = data->state;
    pare_status status = image_reserve(&out->picture, (int64_t)images->dims[2],
                                       (int64_t)images->dims[1], channels_of(images), error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot read '%s'", entry->path);
    }
    size_t bytes = image_bytes(&out->picture);
    memcpy(out->picture.pixels, images->data + entry->record * bytes, bytes);
    return PARE_OK;
}

static void release(void *state) {
    if (state != NULL) {
        idx_release(state);
    }
}

const dataset_layout layout_idx = {
    .name = "IDX files",
    .truth = TRUTH_LABEL,
    .has_records = true,
    .has_numbered_classes = true,
    .find_splits = find_splits,
    .list_classes = list_classes,
    .list_samples = list_samples,
    .read = read_record,
    .release = release,
};
