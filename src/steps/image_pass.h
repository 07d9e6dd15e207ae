/* Runs a model over every image of a data set. */
#ifndef PARE_STEPS_IMAGE_PASS_H
#define PARE_STEPS_IMAGE_PASS_H

#include "steps/device_option.h"
#include "steps/model_description.h"
#include "tasks/metrics.h"
#include "workflow/step.h"

/* The pass reads the first two options. The choices of "split" are in dataset_split's order. */
#define IMAGE_PASS_MODEL_OPTION                                                                    \
    {                                                                                              \
        .name = "model", .type = OPTION_INPUT, .is_positional = true, .is_required = true,         \
        .help = "an ONNX or engine file"                                                           \
    }
#define IMAGE_PASS_BATCH_OPTION                                                                    \
    {                                                                                              \
        .name = "batch-size", .type = OPTION_INTEGER, .min = 1, .max = 4096, .fallback = "8",      \
        .help = "images to run at once, unless the model fixes that; on a GPU 32 if not given",    \
        .is_outside_key = true                                                                     \
    }
#define IMAGE_PASS_SPLIT_OPTION                                                                    \
    {                                                                                              \
        .name = "split", .type = OPTION_CHOICE, .choices = NAMES("train", "val", "test", "all"),   \
        .fallback = "val", .help = "the part of the data set"                                      \
    }
#define IMAGE_PASS_STRICT_OPTION                                                                   \
    {                                                                                              \
        .name = "strict", .type = OPTION_FLAG,                                                     \
        .help = "fail on a broken image, instead of skipping it"                                   \
    }

/* The caller opens `data`, between image_pass_open and image_pass_run. */
typedef struct image_pass {
    const char *path;
    pare_engine *engine;
    const model *subject;
    const task_def *task;
    preprocess_spec preprocess;
    const char *device; /* NULL for the CPU. */
    int64_t batch_size; /* Unless the model fixes its own. */
    dataset *data;
    size_t limit;       /* Above 0: only this many images, spread over the classes. */
    size_t image_count; /* Those that were run; broken ones are not. */
} image_pass;

typedef pare_status batch_visitor(void *user, const task_outputs *outputs, const batch *images,
                                  pare_error *error);

/* Release the pass whether or not this succeeds. */
pare_status image_pass_open(image_pass *pass, const step_call *call, pare_error *error);

/* The same for another model than that of the "model" option, which the descriptions are for. */
pare_status image_pass_open_other(image_pass *pass, const char *path, int64_t batch_size,
                                  pare_error *error);

/* The same for a model to compare the other pass's with. The descriptions serve it too if it stores
 * none. */
pare_status image_pass_open_baseline(image_pass *pass, const step_call *call, const char *path,
                                     const image_pass *other, pare_error *error);

/* Visits the batches in order; of several ranks, each its part of them. Fails when no image can be
 * read. */
pare_status image_pass_run(image_pass *pass, const step_call *call, const char *label,
                           batch_visitor *visit, void *user, pare_error *error);

/* Runs the pass into new metrics, which the caller frees whether or not this succeeds. */
pare_status image_pass_measure(image_pass *pass, const step_call *call, const char *label,
                               const metrics_options *options, task_metrics **out,
                               pare_error *error);

/* Whether the labels are of the model's classes; any others may be of things that it never knew. */
bool dataset_labels_fit(const dataset *images, const model *subject);

/* Frees the data set too. */
void image_pass_release(image_pass *pass);

#endif
