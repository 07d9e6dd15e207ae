/* A layout is one way of keeping a data set in a folder. It says what is there; dataset_open.c does
 * all that layouts have in common: splitting, matching classes and skipping broken images. */
#ifndef PARE_DATA_LAYOUTS_LAYOUT_H
#define PARE_DATA_LAYOUTS_LAYOUT_H

#include "data/dataset.h"
#include "data/listing.h"
#include "data/losses.h"
#include "data/names.h"

#include <stdatomic.h>

typedef struct annotation annotation;

typedef struct dataset_entry {
    const char *path;
    uint32_t record; /* Within a file that holds many samples. */
    int32_t label;
    annotation *annotation; /* Its boxes or mask; or NULL. */
} dataset_entry;

/* Where one split is kept. All are NULL for a split that is absent. */
typedef struct split_source {
    const char *images;
    const char *labels; /* For layouts that keep them apart. */
    const char *list;   /* Or NULL: a file that names those of the images which are this split's. */
} split_source;

typedef struct dataset_layout {
    const char *name;
    truth_kind truth;
    bool has_records;          /* A file holds many samples. */
    bool has_numbered_classes; /* Line n of labels.txt names class number n. */

    /* For the functions of pairs.h and tables.h, where they serve below. */
    const struct pair_format *pairs;
    const struct table_format *tables;

    /* Sets no source when the folder has another layout. Data that is not split is SPLIT_TRAIN. */
    pare_status (*find_splits)(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error);

    /* The classes of one split, in the data's order, empty ones too. */
    pare_status (*list_classes)(dataset *data, const split_source *source, text_list *names,
                                pare_error *error);

    /* Adds an entry for each sample, whose label indexes what list_classes gives. */
    pare_status (*list_samples)(dataset *data, const split_source *source, pare_error *error);

    /* For many threads at once. The sample comes reset, with its label. */
    pare_status (*read)(const dataset *data, const dataset_entry *entry, sample *out,
                        pare_error *error);

    /* Optional. Releases what `state` holds; it may be NULL. */
    void (*release)(void *state);
} dataset_layout;

extern const dataset_layout layout_idx, layout_coco, layout_open_images, layout_voc,
    layout_yolo_yaml, layout_yolo, layout_kitti, layout_mask_lists, layout_mask_folders,
    layout_class_folders, layout_plain_images;

struct dataset {
    arena memory;
    const dataset_layout *layout;
    void *state; /* The layout's own. */
    dataset_entry *entries;
    size_t count;
    text_list class_names;
    struct annotation_book *book; /* What the layouts with boxes or masks share; or NULL. */
    bool has_split[SPLIT_COUNT];  /* Those that its folder keeps apart. */
    dataset_options options;      /* Its pointers hold only while the data is listed. */
    pixel_range range;            /* From which its 16-bit images are scaled. */
    const struct data_yaml *yaml; /* Or NULL. */
    dataset_losses losses;
    atomic_bool *is_broken;
    atomic_size_t broken_count;

    /* These hold only while it is listed. */
    const folder_listing *top;
    const split_source *sources; /* Of all splits. */
    const char *yaml_path;       /* The data.yaml that was given in place of a folder; or NULL. */

    /* Why labels that seem to be there are not read; or NULL. */
    const char *doubt;
};

/* Whether faults of the labels can change a result. They cannot in calibration, for one. */
static inline bool dataset_needs_labels(const dataset *data) {
    return !data->options.needs_no_labels || data->options.is_verbatim;
}

/* Sets the range from a sample of the listed images, if they have 16 bits. */
pare_status dataset_find_range(dataset *data, pare_error *error);

/* Lists another split of data that is being listed, quietly. Free *other whatever the status. */
pare_status dataset_list_other(const dataset *data, const split_source *source, bool only_images,
                               dataset **other, pare_error *error);

pare_status dataset_add_entry(dataset *data, dataset_entry entry, pare_error *error);

/* For layouts with a file for each image: adds those in and beneath a folder, and reads one. */
pare_status dataset_add_folder(dataset *data, const char *folder, int32_t label, pare_error *error);
pare_status dataset_read_file(const dataset *data, const dataset_entry *entry, sample *out,
                              pare_error *error);

/* Sets the class names and relabels the entries, which came from `source`. The order is that of
 * the options' names, or else of the folder's labels file, or else of the classes of `reference`.
 */
pare_status dataset_match_classes(dataset *data, const folder_listing *top,
                                  const split_source *source, const split_source *reference,
                                  const dataset_options *options, pare_error *error);

#endif
