/* Keeps the model as it was every so many steps, as FOLDER/step-N.onnx. */
#ifndef PARE_TRAIN_SNAPSHOTS_H
#define PARE_TRAIN_SNAPSHOTS_H

#include "train/hooks.h"

#define SNAPSHOT_NAME "step-%lld.onnx"

typedef struct snapshots {
    const char *folder;
    int64_t step_gap;
    int64_t kept_count;
    bool is_encrypted;
} snapshots;

train_hooks snapshots_hooks(snapshots *self);

/* Removes those of an earlier run, and nothing else in the folder. */
pare_status snapshots_clear(const char *folder, pare_error *error);

/* The steps of those that are there, in `memory`, earliest first. */
size_t snapshots_list(const char *folder, arena *memory, const long long **steps);

#endif
