/* How much of a data set could not be used, and when that is too much to go on with. */
#ifndef PARE_DATA_LOSSES_H
#define PARE_DATA_LOSSES_H

#include "data/dataset.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct dataset_losses {
    /* Of the whole source, before a part of it is held out. */
    size_t listed_count;
    size_t left_out_count; /* Images that the listing could not take. */
    size_t box_count;      /* With those that were dropped. */
    size_t dropped_box_count;
    size_t clipped_box_count;
    pare_error image_cause; /* The first of each kind. */
    pare_error box_cause;
    pare_error clip_cause;

    /* All that was listed, if the data is a fifth or a half of that. One broken image must not be a
     * tenth just because it fell into a small part. */
    const struct dataset_entry *whole;

    bool is_unlimited; /* For images that each stand alone, as those given to `predict` do. */

    /* Guards the three counts of boxes and their causes. */
    pthread_mutex_t count_lock;

    /* Held while images are read to learn how many are broken; guards the two below. */
    pthread_mutex_t scan_lock;
    bool was_scanned;
    bool *has_readable_image; /* For each class, once one was found. */

    atomic_bool has_failed;
    pare_error failure;
} dataset_losses;

void losses_init(dataset_losses *losses);
void losses_release(dataset_losses *losses);

/* While the data is listed. */
void losses_add_images(dataset *data, size_t count, const char *cause);

/* A box that was dropped, or else cut at the picture's edge. For many threads at once. */
void losses_add_box(const dataset *data, bool is_dropped, const char *cause);

/* Records why the data cannot be used, for dataset_check_losses. The first cause stays. */
void losses_fail(const dataset *data, const char *format, ...) PRINTF_LIKE(2, 3);

/* Judges the listing of a whole source. `has_to_label` says that it is wrong to have no box. */
void losses_judge_listing(dataset *data, const char *source, bool has_to_label);

#endif
