/* TAO's results folder: a model for each epoch, classmap.json, training.csv and status.json. */
#ifndef PARE_COMPAT_TAO_EPOCH_FILES_H
#define PARE_COMPAT_TAO_EPOCH_FILES_H

#include "base/bytes.h"
#include "compat/tao/tao.h"
#include "train/hooks.h"

/* Starts with the first six members. */
typedef struct epoch_files {
    const json_t *spec;
    const char *folder;
    int first_epoch;
    int epoch_count;
    const char *given_classmap; /* Or NULL. */
    bool may_replace;           /* An earlier run's files. */

    byte_writer table;
    float *scores;
    int64_t tally[2]; /* The epoch's right answers, and its images. */
    double start_seconds;
    json_t *figures; /* Of the last validation. */
} epoch_files;

pare_status epoch_files_path(const epoch_files *self, int epoch, char path[PATH_MAX],
                             pare_error *error);

/* Fails if there is no key, or if the run would replace its own inputs or another run's files. */
pare_status epoch_files_check(const epoch_files *self, pare_error *error);

/* For every rank, though only rank 0 writes. The trainer keeps its scores. */
train_hooks epoch_files_hooks(epoch_files *self);
void epoch_files_release(epoch_files *self);

#endif
