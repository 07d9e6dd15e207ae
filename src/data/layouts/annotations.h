/* What the layouts with boxes or masks share: storing them, vetting them, and fitting them to the
 * picture once that is decoded. */
#ifndef PARE_DATA_LAYOUTS_ANNOTATIONS_H
#define PARE_DATA_LAYOUTS_ANNOTATIONS_H

#include "base/name_map.h"
#include "data/layouts/layout.h"

#include <pthread.h>
#include <stdio.h>

/* KITTI's truncation, occlusion and angle, and its box in the world. */
#define KITTI_EXTRA_COUNT 10

typedef struct stored_box {
    labelled_box box; /* An area of 0 stands for the box's own. */
    int64_t line;     /* In its file; or in JSON, the annotation's id. */
} stored_box;

struct annotation {
    const char *file; /* Where the boxes are written; or the mask. */
    int64_t id;

    /* What the boxes' numbers are measured in: the size that the file states, 1 for shares of the
     * sides, or 0 for the picture's own pixels. */
    float width;
    float height;

    stored_box *boxes;
    size_t box_count;
    atomic_bool was_read;
};

typedef struct annotation_book {
    const char *place_word; /* "line" or "annotation". */

    /* The listed split's own classes, which its labels index until they are matched. */
    split_source source;
    text_list names;
    name_map numbers;
    int64_t *own_ids;
    bool has_all_classes; /* They were declared, and not just met. */
    bool has_keypoints;   /* They follow the box on a YOLO line, which is then no polygon. */

    int64_t *category_ids;               /* By the final label. */
    uint8_t mask_classes[UINT8_MAX + 1]; /* By a mask's stored value. */
    size_t named_value_count;
    atomic_bool has_met_unnamed_value;

    pthread_mutex_t lock;
    arena problem_memory;
    text_list problems;
} annotation_book;

/* The first thing that such a layout's list_samples does. */
pare_status annotations_start(dataset *data, const split_source *source, pare_error *error);
void annotations_release(dataset *data);

/* The number of a class, which is added if it is new. The name is copied. */
pare_status annotations_class(dataset *data, const char *name, int32_t *number, pare_error *error);

/* Adds an entry. Its id counts from 1. The texts are borrowed. */
pare_status annotations_add_image(dataset *data, const char *path, const char *file,
                                  annotation **out, pare_error *error);

/* Reports a box that is empty or reaches outside the picture, and stores what is left of it. */
pare_status annotations_add_box(dataset *data, annotation *image_notes, stored_box item,
                                pare_error *error);

/* Fails for strict data; else warns, and keeps the line. For many threads at once. */
pare_status annotations_report(const dataset *data, pare_error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Puts the classes that were met into the order of their names. */
pare_status annotations_sort_classes(dataset *data, pare_error *error);

/* Which of the own classes have a box; for masks, all. */
void annotations_mark_used(const dataset *data, bool *is_used);

/* Gives each own class its final label, which is LABEL_NONE for one that is not used. */
pare_status annotations_relabel(dataset *data, const int32_t *labels, pare_error *error);

/* Lists another split of the data, quietly. It is released whatever the status. */
pare_status annotations_list_other(const dataset *data, const split_source *source, dataset *other,
                                   pare_error *error);
void annotations_release_other(dataset *other);

/* For a dataset_layout. */
pare_status annotations_list_classes(dataset *data, const split_source *source, text_list *names,
                                     pare_error *error);
pare_status annotations_read_boxes(const dataset *data, const dataset_entry *entry, sample *out,
                                   pare_error *error);

#endif
