/* Runs a model over every image of a data set. */
#ifndef PARE_MEASURE_IMAGE_PASS_H
#define PARE_MEASURE_IMAGE_PASS_H

#include "runtime/engine.h"
#include "tasks/task.h"

/* The caller sets the members up to `limit`, as jobs/model_input.h does for a file. */
typedef struct image_pass {
    const char *path;
    pare_engine *engine;
    const model *subject;
    const task_def *task;
    preprocess_spec preprocess;
    const char *device; /* NULL for the CPU. */
    int64_t batch_size; /* Unless the model fixes its own. */
    int thread_count;
    dataset *data;
    size_t limit;       /* Above 0: only this many images, spread over the classes. */
    size_t image_count; /* Those that were run; broken ones are not. */
} image_pass;

typedef pare_status batch_visitor(void *user, const task_outputs *outputs, const batch *images,
                                  pare_error *error);

/* Visits the batches in order; of several ranks, each its part of them. Fails when no image can be
 * read. */
pare_status image_pass_run(image_pass *pass, const char *label, batch_visitor *visit, void *user,
                           pare_error *error);

/* Frees the data set too. */
void image_pass_release(image_pass *pass);

#endif
