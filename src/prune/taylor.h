/* Scores channels by the first-order Taylor expansion of the loss (Molchanov and others, 2019). */
#ifndef PARE_PRUNE_TAYLOR_H
#define PARE_PRUNE_TAYLOR_H

#include "data/loader.h"
#include "prune/groups.h"
#include "runtime/model.h"

/* Full batches, whose labels index the model's scores. */
typedef struct labelled_batches {
    loader *source;
    size_t count;
    int batch_size;
    preprocess_spec preprocess;
} labelled_batches;

/* Sets each channel's score to the root mean square, over the batches, of what the loss would
 * change by if nothing read the channel. */
pare_status taylor_score(channel_map *map, const model *subject, const labelled_batches *data,
                         int thread_count, double *scores, pare_error *error);

#endif
