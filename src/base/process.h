/* Runs other programs, never through a shell. */
#ifndef PARE_BASE_PROCESS_H
#define PARE_BASE_PROCESS_H

#include "base/error.h"

#define PROCESS_COUNT_LIMIT 16

typedef struct process_setting {
    const char *folder;       /* To run in. */
    int log;                  /* A descriptor, which gets each command and all that it prints. */
    double deadline;          /* On clock_seconds. */
    size_t parallel_count;    /* How many may run at a time. */
    bool logs_only_output;    /* Not the commands, nor standard error, which stays ours. */
    char *const *environment; /* NULL for our own. */
} process_setting;

/* Each command is a program, which is looked for on PATH, its arguments, and NULL. The first
 * failure, the deadline or a request to cancel kills the rest, and all that they have started. */
pare_status process_run_all(const char *const *const *commands, size_t count,
                            const process_setting *setting, pare_error *error);

#endif
