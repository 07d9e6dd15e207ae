/* A batch of model input, and the options that decide what is in it. */
#ifndef PARE_DATA_BATCH_H
#define PARE_DATA_BATCH_H

#include "data/augment.h"
#include "data/dataset.h"

typedef struct loader_options {
    preprocess_spec preprocess; /* Gives the batch its size and its layout, NCHW or NHWC. */

    /* With a size that follows the image: each batch is one image, at its own size. Otherwise such
     * a size is fixed. */
    bool lets_size_follow;

    augment_options augment;
    size_t batch_size;
    uint64_t seed;
    bool shuffle; /* A new order for each epoch; and prefetching runs on into the next epoch. */

    /* With shuffle, or NULL: a weight for each image of the data set. An epoch keeps its length,
     * and each image comes up in proportion to its weight, so some several times and some not at
     * all.
     */
    const float *image_weights;

    /* For training: every batch is full. Other images, drawn by the seed, take the places of
     * broken ones and of those that the last batch lacks. */
    bool fill_batches;

    /* Above 0: use only this many images, spread over the classes; the same whatever the seed. */
    size_t limit;

    /* Above 1: gives only one of so many equal parts of each batch, and batch_size is a multiple.
     */
    int shard_count;
    int shard_index;

    int thread_count; /* With the caller, who works while it waits; 0 takes every core. */

    /* Works on a batch only while the caller waits for it. For a caller that keeps every core busy
     * with threads that wait for each other, where one that is held up stalls them all. */
    bool is_on_demand;
} loader_options;

typedef struct batch {
    /* Without fill_batches, the last batch may be short and broken images are left out, so this
     * can be anything from 0 to batch_size. */
    size_t count;

    const float *images; /* Always batch_size of them, 64-byte aligned; zeros beyond count. */
    int width;           /* Of each of them. */
    int height;
    const size_t *indices; /* In the data set. */
    const int32_t *labels;

    /* The target is mix_weight of `labels` and the rest of `mixed_labels`. Without mixup the
     * weight is 1 and the two lists are equal. */
    const int32_t *mixed_labels;
    float mix_weight;

    /* Each image's size, boxes and mask, without its pixels. With fill_batches they are as the
     * model sees them, and otherwise as the data has them. */
    const sample *truths;
} batch;

#endif
