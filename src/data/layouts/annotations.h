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
    labelled_box box; /* An area of 0 stands for the box's own, LABEL_NONE for all classes. */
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
    bool is_vetted; /* Its boxes were compared with its size when they were added. */
    atomic_bool was_read;
};

typedef struct annotation_book {
    const char *place_word; /* "line" or "annotation". */

    /* The listed split's own classes, which its labels index until they are matched. */
    split_source source;
    text_list names;
    name_map numbers;
    int64_t *own_ids;
    int64_t highest_own_id;
    bool has_declared_classes; /* They were listed in a file, and not just met. */
    bool has_shared_classes;   /* That file is the same for all splits. */
    const char *names_path;    /* YOLO's file of names, if it is no data.yaml. */
    name_map dropped_classes;  /* Those that lost a box. */

    int64_t *category_ids;               /* By the final label. */
    uint8_t mask_classes[UINT8_MAX + 1]; /* By a mask's stored value. */
    size_t named_value_count;
    bool is_named[UINT8_MAX + 1];
    bool has_ignored_white;       /* Its masks show that 255 marks pixels to ignore. */
    const uint32_t *mask_colours; /* 0xRRGGBB for each named value; or NULL. */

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

/* The least upright box around one that is turned about its centre. */
labelled_box box_turn(labelled_box box, double degrees);

/* Fails for strict data; else warns, and keeps the line. For many threads at once. */
pare_status annotations_report(const dataset *data, pare_error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

typedef enum dropped_kind {
    DROPPED_BOX,
    DROPPED_IMAGE,
} dropped_kind;

/* The same for an object that gives no box, or an image that is left out, which counts as lost. */
pare_status annotations_drop(dataset *data, dropped_kind kind, pare_error *error,
                             const char *format, ...) PRINTF_LIKE(4, 5);

/* If the annotations gave no ids and each image is named by a number, as COCO's are, that becomes
 * its id. */
pare_status annotations_number_images(dataset *data, pare_error *error);

/* Puts the classes that were met into the order of their names. */
pare_status annotations_sort_classes(dataset *data, pare_error *error);

/* Which of the own classes have a box; for masks, all. */
void annotations_mark_used(const dataset *data, bool *is_used);

/* It is a loss if a class that is not used had boxes which were dropped. */
void annotations_judge_classes(const dataset *data, const bool *is_used);

/* Gives each own class its final label, which is LABEL_NONE for one that is not used. */
pare_status annotations_relabel(dataset *data, const int32_t *labels, pare_error *error);

/* For a dataset_layout. */
pare_status annotations_list_classes(dataset *data, const split_source *source, text_list *names,
                                     pare_error *error);
pare_status annotations_read_boxes(const dataset *data, const dataset_entry *entry, sample *out,
                                   pare_error *error);

#endif
