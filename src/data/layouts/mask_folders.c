/* A folder of masks, each named as its image is. */
#include "data/layouts/masks.h"
#include "data/layouts/pairs.h"

static const pair_format format = {
    .extension = ".png",
    .folder_names = (const char *const[]){"masks", "SegmentationClassPNG", "SegmentationClass",
                                          "mask", "labels", "annotations", NULL},
    .lists_folder = "Segmentation",
};

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    TRY(pairs_list_samples(data, source, error));
    return masks_settle_classes(data, source, error);
}

const dataset_layout layout_mask_folders = {
    .name = "mask folders",
    .truth = TRUTH_MASK,
    .pairs = &format,
    .find_splits = pairs_find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = masks_read,
};
