/* One split of a data set, whose layout is recognised from its folder or its data.yaml. */
#ifndef PARE_DATA_DATASET_H
#define PARE_DATA_DATASET_H

#include "base/arena.h"
#include "data/listing.h"
#include "data/sample.h"

typedef struct dataset dataset;

/* Data without a validation split gives up a fifth of each class, always the same images, or
 * lends its test split. */
typedef enum dataset_split {
    SPLIT_TRAIN,
    SPLIT_VAL,
    SPLIT_TEST,
    SPLIT_ALL, /* The whole of data that has only one split, with nothing held out. */
    SPLIT_ANY, /* For calibration: the first split that exists, or images without labels. */
} dataset_split;

#define SPLIT_COUNT 3

/* "train", "val", "test" or "all", in any letter case; "valid" and "validation" too. */
pare_status dataset_split_parse(const char *name, dataset_split *out, pare_error *error);
const char *dataset_split_name(dataset_split split);

/* A split's two halves treat every class alike, and are always the same images. */
typedef enum dataset_half {
    HALF_BOTH,
    HALF_FIRST,
    HALF_SECOND,
} dataset_half;

/* What the data says of each image. */
typedef enum truth_kind {
    TRUTH_NONE,
    TRUTH_LABEL,
    TRUTH_BOXES,
    TRUTH_MASK,
} truth_kind;

typedef struct dataset_options {
    dataset_split split;

    /* A model's stored names, which the labels then index; images of another class are an error.
     * With none, the data's own order holds. */
    const char *const *class_names;
    size_t class_count;

    /* Unless this is TRUTH_NONE, labels of another kind are an error; and where a folder holds
     * several kinds, as Pascal VOC does, it says which. */
    truth_kind truth;

    /* The labels will not be read, so images without any are split as others are. */
    bool needs_no_labels;

    /* Data that has only one split gives all of it, for training and validation alike. */
    bool holds_nothing_out;

    /* With SPLIT_ANY, images without labels give up the fifth that validates, as others do. */
    bool holds_out_unlabelled;

    /* Optional: other data that validates, whose images are left out of this training split. */
    const char *validation_path;

    /* The data itself is the subject, and no model. Whatever labels it has must be sound, and an
     * image that is in two splits stays in both. */
    bool is_verbatim;

    /* Losses are no error until dataset_check_losses is called, so that all can be listed first. */
    bool defers_losses;

    /* Only the paths are wanted, so a layout need not read boxes or masks, and no sample is read.
     */
    bool lists_only_images;

    dataset_half half;
    bool is_strict; /* A broken image or annotation is an error, instead of being skipped. */
    bool is_quiet;  /* No notes or warnings about the listing, for data that was opened before. */
} dataset_options;

/* Whether the path is a folder or a YAML file, which is what dataset_open takes. */
bool path_may_be_dataset(const char *path);

/* Lists the images. Never gives an empty set, and only for SPLIT_ANY or needs_no_labels one without
 * labels. Training images that also validate or test are left out, and so are test images that
 * validate. It is an error if a class, or a tenth of the images or of the boxes, cannot be used. */
pare_status dataset_open(const char *path, const dataset_options *options, dataset **out,
                         pare_error *error);

/* For prediction: these files, and every image beneath these folders, without labels. */
pare_status dataset_open_images(const char *const *paths, size_t path_count, bool is_strict,
                                dataset **out, pare_error *error);

/* For KITTI's labels and their images, in folders of any names. */
pare_status dataset_open_kitti(const char *images, const char *labels, dataset **out,
                               pare_error *error);

/* Appends the files and folders that the data set at `path`, a folder or a data.yaml, reads from
 * elsewhere. Each exists. There are none for what is no data set, or cannot be opened. */
pare_status dataset_outside_paths(const char *path, arena *memory, text_list *out,
                                  pare_error *error);

/* Whether that split has images of its own, which no other lends to it. */
bool dataset_has_split(const dataset *data, dataset_split split);

/* Accepts NULL. */
void dataset_free(dataset *data);

size_t dataset_count(const dataset *data);

/* Owned by the data set. The count is 0 for images without labels. */
size_t dataset_class_count(const dataset *data);
const char *const *dataset_class_names(const dataset *data);

/* Whether a model with these names knows that class of the data. */
bool dataset_class_is_among(const dataset *data, size_t label, const char *const *names,
                            size_t count);

truth_kind dataset_truth(const dataset *data);

/* All 16-bit images of a split are scaled from one range, so that a dark one stays darker than a
 * bright one. This makes it a model's range, if the model has one. Not while threads read. */
void dataset_use_range(dataset *data, pixel_range range);

/* For training: makes a model's range the data's, unless it holds that already. */
void dataset_fit_range(const dataset *data, pixel_range *range);

/* Such as "class folders". */
const char *dataset_layout_name(const dataset *data);

/* COCO's numbers for an image and a class. In other layouts they count from 1; but images that
 * are all named by numbers have those, and COCO's 80 classes have the ids that COCO gives them. */
int64_t dataset_image_id(const dataset *data, size_t index);
int64_t dataset_category_id(const dataset *data, int32_t label);

/* What was wrong with annotations so far, each a line that names its file. Not while threads read.
 */
size_t dataset_problems(const dataset *data, const char *const **lines);

/* LABEL_NONE for an image without one. */
int32_t dataset_label(const dataset *data, size_t index);

/* For people: the image's path, or "file#number". name_bytes of PATH_MAX are enough. */
void dataset_sample_name(const dataset *data, size_t index, char *name, size_t name_bytes);

/* Decodes one sample; threads may share the data set. Unless it is strict, a broken image is no
 * error: it sets *is_broken, is counted, and is named in a warning the first time. But if a class
 * or a tenth of the data is lost like that, this call and all later ones fail. */
pare_status dataset_read(dataset *data, size_t index, sample *out, bool *is_broken,
                         pare_error *error);

/* The same, but a broken image is an error, and is neither counted nor named. */
pare_status dataset_read_or_fail(const dataset *data, size_t index, sample *out, pare_error *error);

/* Counts an image that dataset_read_or_fail could not read, and fails as dataset_read would. */
pare_status dataset_count_as_broken(dataset *data, size_t index, const char *cause,
                                    pare_error *error);

/* Fails if a class, or a tenth of the images or of the boxes, was found to be lost so far. */
pare_status dataset_check_losses(dataset *data, pare_error *error);

/* How many different images were found broken so far. */
size_t dataset_broken_count(const dataset *data);

/* Names and counts those that other ranks found, too. */
pare_status dataset_share_broken(dataset *data, pare_error *error);

/* What `pare init` needs to know. Starts as {0}; its text lives in `memory`. */
typedef struct dataset_summary {
    arena memory;
    truth_kind truth;
    const char *layout;               /* Such as "class folders". */
    size_t image_counts[SPLIT_COUNT]; /* By dataset_split; 0 for one that is absent. */
    const char **class_names;
    size_t class_count; /* 0 without labels; the images then count as SPLIT_TRAIN. */

    /* From a sample of the images. */
    int width; /* The medians. */
    int height;
    int channels;  /* 1 when every one is grey. */
    float mean[3]; /* Of R, G and B, for pixels of 0 to 255. */
    float deviation[3];
} dataset_summary;

/* On failure *out is left as {0}. */
pare_status dataset_summarize(const char *folder, truth_kind wanted, dataset_summary *out,
                              pare_error *error);
void dataset_summary_release(dataset_summary *summary);

#endif
