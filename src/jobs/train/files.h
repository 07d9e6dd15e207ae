/* The checkpoint, snapshots and logs beside a trained model. A run that starts afresh
 * keeps a copy of the earlier run's in OUTPUT.earlier, until it has written its own model. */
#ifndef PARE_JOBS_TRAIN_FILES_H
#define PARE_JOBS_TRAIN_FILES_H

#include "jobs/train/job.h"

#include <sys/stat.h>

typedef struct train_files {
    const char *output;
    char beside[PATH_MAX]; /* "OUTPUT.", to which a folder's name is added. */
    char aside[PATH_MAX];  /* "OUTPUT.earlier/" */
    int lock;
    bool has_set_aside;
    struct stat earlier_checkpoint;
} train_files;

/* Refuses an output that another run is training. It changes nothing on disk. Release the files
 * whether or not this succeeds. */
pare_status train_files_open(train_files *self, const train_request *request, pare_error *error);
void train_files_release(train_files *self);

/* Before the first step. */
pare_status train_files_begin(train_files *self, const train_job *job, pare_error *error);

/* After the run, whose status it passes on. One that failed before its first checkpoint gets the
 * earlier files put back. */
pare_status train_files_end(train_files *self, pare_status status, pare_error *error);

#endif
