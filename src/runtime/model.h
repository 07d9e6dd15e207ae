/* A model: its graph, and what a program must know to feed it and to read its answers. */
#ifndef PARE_RUNTIME_MODEL_H
#define PARE_RUNTIME_MODEL_H

#include "ops/graph.h"
#include "runtime/image/detector.h"
#include "runtime/image/preprocess.h"

#define TASK_CLASSIFY "classify"
#define TASK_DETECT "detect"
#define TASK_SEGMENT "segment"
#define TASK_EMBED "embed"
#define TASK_MULTILABEL "multilabel"
#define TASK_REGRESS "regress"
#define TASK_IMAGE "image"
#define TASK_RAW "raw"

/* A metadata entry that is not pare's own, and is passed on as it came. */
typedef struct model_property {
    const char *key;
    const char *value;
} model_property;

/* Starts as {0}. All text lives in the graph's arena. */
typedef struct model {
    graph *graph;
    const char *task; /* Such as "classify"; NULL when the file did not say. */
    const char **class_names;
    size_t class_count;         /* 0 when the file has no names. */
    preprocess_spec preprocess; /* channels is 0 when the file did not say. */
    detector_spec detector;
    model_property *properties;
    size_t property_count;
} model;

void model_release(model *subject);

/* On failure *out is left as {0}. */
pare_status model_clone(const model *source, clone_mode mode, model *out, pare_error *error);

/* Only by the name that the model has; tasks/task.h finds the task of one without. */
bool model_has_task(const model *subject, const char *task);

/* Whether its answer is a list of numbers. */
static inline bool model_has_values(const model *subject) {
    return model_has_task(subject, TASK_EMBED) || model_has_task(subject, TASK_MULTILABEL) ||
           model_has_task(subject, TASK_REGRESS);
}

/* Copies the names. */
pare_status model_set_classes(model *subject, const char *const *names, size_t count,
                              pare_error *error);

/* Infers the graph at a batch size, taking dynamic image sizes from the preprocessing. */
pare_status model_infer(model *subject, int64_t batch_size, pare_error *error);

/* For work that needs shapes but not the real ones: a batch of one, and a typical size for an image
 * whose size is not known. */
pare_status model_infer_typical(model *subject, pare_error *error);

static inline int64_t model_typical_side(int stored_side) {
    return stored_side > 0 ? stored_side : 224;
}

#endif
