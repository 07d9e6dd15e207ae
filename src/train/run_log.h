/* A run's logs: log.csv, with a row for each epoch, and TensorBoard events for each step. A
 * checkpoint records their lengths, and resuming cuts off whatever was written after it. */
#ifndef PARE_TRAIN_RUN_LOG_H
#define PARE_TRAIN_RUN_LOG_H

#include "base/file.h"
#include "train/hooks.h"

#define RUN_LOG_TABLE_NAME "log.csv"
#define RUN_LOG_EVENTS_NAME "events.out.tfevents.pare"

typedef struct log_file {
    FILE *stream;
    char path[PATH_MAX];
} log_file;

/* Starts as {.folder = folder}. */
typedef struct run_log {
    const char *folder;
    bool only_appends; /* For a run that goes on without a checkpoint. */
    log_file table;
    log_file events;
} run_log;

train_hooks run_log_hooks(run_log *log);
void run_log_release(run_log *log);

#endif
