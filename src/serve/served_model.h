/* One version of a model, loaded and ready for requests. */
#ifndef PARE_SERVE_SERVED_MODEL_H
#define PARE_SERVE_SERVED_MODEL_H

#include "data/listing.h"
#include "serve/repository.h"

#include <pthread.h>
#include <stdatomic.h>

/* What a version is loaded from. */
typedef struct model_source {
    const char *name;
    int64_t version;
    const char *path;
    const char *folder; /* The model's; both are NULL outside a repository. */
    const json_t *config;
} model_source;

/* How all models of a server are run. */
typedef struct run_settings {
    int thread_count;
    int instance_count;   /* Runs that may go on side by side, each on its share of the threads. */
    int batch_size;       /* Rows that run together when that many wait. */
    double delay_seconds; /* How long a row waits for a batch, unless a configuration says. */

    /* Gives an engine that no longer depends on its file. The caller frees it, on failure too. */
    pare_status (*open)(void *user, const model_source *source, pare_engine **out,
                        pare_error *error);
    void *user;
} run_settings;

static inline int run_settings_share(const run_settings *settings) {
    return settings->thread_count / settings->instance_count;
}

#define DURATION_BUCKET_COUNT 14

/* Since the version was loaded. */
typedef struct model_counts {
    atomic_uint_fast64_t successes;
    atomic_uint_fast64_t failures;
    atomic_uint_fast64_t rows;
    atomic_uint_fast64_t runs;
    atomic_uint_fast64_t queue_nanoseconds;
    atomic_uint_fast64_t run_nanoseconds;
    atomic_uint_fast64_t request_nanoseconds;
    atomic_uint_fast64_t durations[DURATION_BUCKET_COUNT + 1];
} model_counts;

/* What is above `counts` never changes. */
typedef struct served_model {
    char name[NAME_MAX + 1];
    int64_t version;
    pare_engine *engine;
    signature ports;
    text_list *labels; /* For each output. */
    json_t *config;    /* As it is in effect. */
    int64_t row_limit; /* In one request; 0 if clients see no batch axis. */
    int batch_size;    /* 0 if each request has to run by itself, and whole. */
    double delay_seconds;

    model_counts counts;
    atomic_int holder_count;
    pthread_mutex_t lock;
    struct idle_context *idle; /* The last used first. */
    size_t idle_limit;
} served_model;

/* Plans all that usual requests need, so that none waits for it. The caller is the one holder. */
pare_status served_model_load(const model_source *source, const run_settings *settings,
                              served_model **out, pare_error *error);

served_model *served_model_hold(served_model *self);

/* The last holder frees it. Accepts NULL. */
void served_model_drop(served_model *self);

/* Lends a context for inputs of these shapes, from any thread. */
pare_status served_model_take_context(served_model *self, const shape *shapes, int thread_count,
                                      pare_context **out, pare_error *error);
void served_model_return_context(served_model *self, pare_context *context);

/* Sets `labels`, and gives a classifier that stores no names those of its first output. A name is
 * empty where the file has none. Refuses a file that is for another number of classes. */
pare_status served_labels_read(served_model *self, const model_source *source, pare_error *error);

#endif
