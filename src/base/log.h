/* Notes, warnings and progress. The library prints nothing; the program installs a sink. */
#ifndef PARE_BASE_LOG_H
#define PARE_BASE_LOG_H

#include "base/common.h"

typedef enum log_level {
    LOG_NOTE,
    LOG_WARNING,
} log_level;

/* A job of `total` units, of which `done` are finished. */
typedef struct progress {
    const char *label;
    int64_t done;
    int64_t total; /* 0 when unknown. */
    int64_t done_at_start;
    double start_seconds;
    double shown_seconds;
    double seconds_left; /* Negative when unknown. */
    char detail[128];
    bool finished;
} progress;

/* Calls are serialized, from whichever thread has something to say. Either may be NULL. */
typedef struct log_sink {
    void (*message)(void *user, log_level level, const char *text);
    void (*progress)(void *user, const progress *state);
    void *user;
} log_sink;

/* For the whole process. NULL silences the library, as it starts. */
void log_set_sink(const log_sink *sink);

void log_note(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);

/* `done` is above zero for a job that resumes. The label must last until progress_finish; with
 * none, nothing is shown. */
void progress_start(progress *state, const char *label, int64_t done, int64_t total);

/* Cheap enough for every unit: the sink hears a few times a second. detail may be NULL. */
void progress_update(progress *state, int64_t done, const char *detail);
void progress_finish(progress *state);

#endif
