/* Batches of model input, decoded ahead on other threads, in constant memory.
 *
 * A batch is a pure function of the data, the options, the epoch and its number: neither the
 * thread count nor what was asked for before changes it. So a run resumes by asking. */
#ifndef PARE_DATA_LOADER_H
#define PARE_DATA_LOADER_H

#include "data/batch.h"

typedef struct loader loader;

/* The data set must outlive the loader. */
pare_status loader_create(dataset *data, const loader_options *options, loader **out,
                          pare_error *error);

/* Accepts NULL. */
void loader_free(loader *source);

/* In one epoch. */
size_t loader_image_count(const loader *source);
size_t loader_batch_count(const loader *source);

/* Where a place of this shard's part lies in the whole batch. */
size_t loader_place_in_whole(const loader *source, size_t place);

/* Waits for a batch, which lasts until the next call, and starts on those after it. Any order
 * works; counting up is the fast one. For one caller at a time. */
pare_status loader_get(loader *source, uint64_t epoch, size_t batch_number, const batch **out,
                       pare_error *error);

/* The images of the batch after the present one, if they are ready; else NULL. */
const float *loader_peek(loader *source);

#endif
