/* Hands messages and progress to the sink. */
#include "base/log.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define PROGRESS_INTERVAL_SECONDS 0.2

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static log_sink current_sink;

void log_set_sink(const log_sink *sink) {
    pthread_mutex_lock(&sink_lock);
    current_sink = sink == NULL ? (log_sink){0} : *sink;
    pthread_mutex_unlock(&sink_lock);
}

static void send_message(log_level level, const char *format, va_list arguments) {
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    pthread_mutex_lock(&sink_lock);
    if (current_sink.message != NULL) {
        current_sink.message(current_sink.user, level, text);
    }
    pthread_mutex_unlock(&sink_lock);
}

void log_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_message(LOG_NOTE, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_message(LOG_WARNING, format, arguments);
    va_end(arguments);
}

static void send_progress(const progress *state) {
    pthread_mutex_lock(&sink_lock);
    if (current_sink.progress != NULL && state->label != NULL) {
        current_sink.progress(current_sink.user, state);
    }
    pthread_mutex_unlock(&sink_lock);
}

void progress_start(progress *state, const char *label, int64_t done, int64_t total) {
    double now = clock_seconds();
    *state = (progress){.label = label,
                        .done = done,
                        .total = total,
                        .done_at_start = done,
                        .start_seconds = now,
                        .shown_seconds = now,
                        .seconds_left = -1};
}

void progress_update(progress *state, int64_t done, const char *detail) {
    state->done = done;
    double now = clock_seconds();
    if (now - state->shown_seconds < PROGRESS_INTERVAL_SECONDS) {
        return;
    }
    state->shown_seconds = now;
    if (state->total > 0 && done > state->done_at_start) {
        state->seconds_left = (now - state->start_seconds) * (double)(state->total - done) /
                              (double)(done - state->done_at_start);
    }
    snprintf(state->detail, sizeof state->detail, "%s", detail == NULL ? "" : detail);
    send_progress(state);
}

void progress_finish(progress *state) {
    state->finished = true;
    send_progress(state);
}
