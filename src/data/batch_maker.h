/* What a batch is, apart from when and on which thread it is made, which loader.c decides. */
#ifndef PARE_DATA_BATCH_MAKER_H
#define PARE_DATA_BATCH_MAKER_H

#include "data/batch.h"

typedef struct batch_maker {
    dataset *data;
    loader_options options; /* With the size of this shard's part as the batch size. */
    size_t whole_size;
    size_t image_floats;
    size_t *members; /* The images in use, as indices into the data set. */
    size_t member_count;
    size_t *order; /* With shuffling: of the members, in order_epoch. */
    size_t *drawn; /* With weights: working memory for that. */
    uint64_t order_epoch;
    bool has_order;
} batch_maker;

/* A batch in the making. */
typedef struct batch_draft {
    batch result;
    uint64_t epoch;
    size_t number;
    size_t place_count; /* How many images it is to have. */
    float *images;
    int width;
    int height;
    size_t own_floats; /* Above 0: `images` has grown to so many, and is on the heap. */
    size_t *indices;
    int32_t *labels;
    int32_t *mixed_labels;
    sample *truths;
} batch_draft;

/* One thread's working memory. Starts as {0}. */
typedef struct batch_tools {
    sample decoded;
    sample augmented;
    preprocess_scratch scratch;
} batch_tools;

void batch_tools_release(batch_tools *tools);

/* Both take their memory from the arena. */
pare_status batch_maker_init(batch_maker *maker, dataset *data, const loader_options *options,
                             arena *memory, pare_error *error);
pare_status batch_draft_init(batch_draft *draft, const batch_maker *maker, arena *memory,
                             pare_error *error);

void batch_draft_release(batch_draft *draft, const batch_maker *maker);

size_t batch_place_in_whole(const batch_maker *maker, size_t place);

/* A batch is planned, by one thread at a time; each of its places is filled, by any thread; and
 * then it is finished, which sets its result. */
void batch_order(batch_maker *maker, uint64_t epoch, size_t number, batch_draft *draft);
pare_status batch_fill_place(const batch_maker *maker, batch_draft *draft, size_t place,
                             batch_tools *tools, pare_error *error);
void batch_finish(const batch_maker *maker, batch_draft *draft);

#endif
