/* Removes channels in rounds during training, so that the model heals between the cuts. */
#ifndef PARE_PRUNE_GRADUAL_H
#define PARE_PRUNE_GRADUAL_H

#include "prune/prune.h"
#include "train/hooks.h"

typedef struct gradual_pruning {
    prune_options options; /* With the share of the MACs to keep in the end. */
    labelled_batches batches;
    int64_t step_count; /* The rounds are spread over so many first steps. */
    int64_t first_macs;
} gradual_pruning;

/* Notes the model's size before any round, and fails if the goal is out of reach. */
pare_status gradual_pruning_start(gradual_pruning *self, const model *subject, pare_error *error);

train_hooks gradual_pruning_hooks(gradual_pruning *self);

#endif
