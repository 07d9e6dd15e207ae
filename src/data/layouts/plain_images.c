/* Images without labels, anywhere beneath a folder. */
#include "data/layouts/doubts.h"

pare_status dataset_add_folder(dataset *data, const char *folder, int32_t label,
                               pare_error *error) {
    text_list paths = {0};
    TRY(folder_find_images(folder, SIZE_MAX, &data->memory, &paths, error));
    for (size_t i = 0; i < paths.count; i++) {
        TRY(dataset_add_entry(data, (dataset_entry){.path = paths.items[i], .label = label},
                              error));
    }
    return PARE_OK;
}

pare_status dataset_read_file(const dataset *data, const dataset_entry *entry, sample *out,
                              pare_error *error) {
    return image_load_in(entry->path, data->range, &out->picture, error);
}

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    text_list found = {0};
    TRY(folder_find_images(top->path, 1, &data->memory, &found, error));
    sources[SPLIT_TRAIN].images = found.count > 0 ? top->path : NULL;
    return dataset_needs_labels(data) ? doubts_about_plain_images(data, error) : PARE_OK;
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    return dataset_add_folder(data, source->images, LABEL_NONE, error);
}

const dataset_layout layout_plain_images = {
    .name = "unlabelled images",
    .find_splits = find_splits,
    .list_samples = list_samples,
    .read = dataset_read_file,
};
