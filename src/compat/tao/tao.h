/* What the commands of the TAO front end share. Each is a step, named by the words that call it,
 * and makes requests of pare's own jobs. */
#ifndef PARE_COMPAT_TAO_TAO_H
#define PARE_COMPAT_TAO_TAO_H

#include "compat/tao/spec.h"
#include "data/dataset.h"
#include "data/listing.h"
#include "jobs/description.h"
#include "workflow/call.h"

#include <limits.h>

extern const step_def tao_train, tao_evaluate, tao_prune, tao_inference, tao_tensorfile, tao_export,
    tao_converter, tao_dataset_convert, tao_ngc;

/* The rows that every task of `classification` has. */
#define TASK_OPTIONS                                                                               \
    {.name = "gpus",                                                                               \
     .type = OPTION_INTEGER,                                                                       \
     .min = 1,                                                                                     \
     .max = 4096,                                                                                  \
     .fallback = "1",                                                                              \
     .help = "to train on; as in TAO this multiplies the batch and the rate, on the CPU too"},     \
        {.name = "num_processes",                                                                  \
         .aliases = NAMES("-np"),                                                                  \
         .type = OPTION_INTEGER,                                                                   \
         .min = -1,                                                                                \
         .max = 4096,                                                                              \
         .fallback = "-1",                                                                         \
         .help = "the same, over all machines"},                                                   \
        {.name = "gpu_index", .type = OPTION_INTEGER, .is_list = true, .help = "the GPUs to use"}, \
        {.name = "use_amp", .type = OPTION_FLAG, .help = NO_EFFECT},                               \
        {.name = "log_file",                                                                       \
         .type = OPTION_OUTPUT,                                                                    \
         .help = "a file to which all that it prints is added"},                                   \
        VERBOSE_OPTION

#define VERBOSE_OPTION                                                                             \
    {                                                                                              \
        .name = "verbose", .letter = 'v', .type = OPTION_FLAG,                                     \
        .help = "name each of pare's jobs that it runs"                                            \
    }
#define RESULTS_OPTION                                                                             \
    {                                                                                              \
        .name = "results_dir", .letter = 'r', .type = OPTION_TEXT,                                 \
        .help = "a folder for status.json"                                                         \
    }
#define SPEC_OPTION(is_needed)                                                                     \
    {                                                                                              \
        .name = "experiment_spec", .letter = 'e', .type = OPTION_INPUT,                            \
        .is_required = (is_needed), .help = "the spec file"                                        \
    }

/* The help of an option that only TensorFlow or TensorRT has a use for. Giving one brings a note.
 */
#define NO_EFFECT "has no effect here"

/* A command's work, with the spec that --experiment_spec names, or NULL; and a folder of its own.
 */
typedef struct tao_job {
    step_call *call;
    json_t *spec;
    char scratch[PATH_MAX];
    model subject; /* For the command to open, if it needs it. */
    dataset *data; /* Likewise. */
} tao_job;

typedef pare_status tao_work(tao_job *job, json_t **result, pare_error *error);
pare_status tao_run_job(step_call *call, spec_use use, tao_work *work, json_t **result,
                        pare_error *error);

/* "cuda" if there is a GPU, and it can run the model; NULL stands for a float one. */
const char *tao_device(const model *subject);

/* Says what a call that asks for GPUs gets. */
void tao_note_device(const step_call *call);

/* Loads and infers it, as the job's subject. */
pare_status tao_open_model(tao_job *job, const char *path, pare_error *error);

/* Starts the request for one of pare's jobs, which -v names, on the model at this path. */
model_request tao_model_request(const tao_job *job, const char *command, const char *path);

/* Says what the subject does not store: the spec's preprocessing, by this block's crop; and any
 * names for its classes. */
pare_status tao_describe_model(tao_job *job, const char *block, const text_list *classes,
                               model_description *out, pare_error *error);

/* From a file such as classmap.json, in the order of their numbers. */
pare_status classmap_read(const char *path, arena *memory, text_list *names, pare_error *error);

/* Those of the classmap, unless it is NULL; else the folder's, sorted as TAO sorts them. */
pare_status classes_of(const char *folder, const char *classmap, arena *memory, text_list *names,
                       pare_error *error);

/* One on each line. */
pare_status classes_save(const text_list *names, const char *path, pare_error *error);

pare_status tao_refuse_to_overwrite(const char *path, pare_error *error);

/* Appends a line to the folder's status.json. Takes over `more`, which may be NULL. */
pare_status status_append(const char *folder, const char *state, const char *message, json_t *more,
                          pare_error *error);

/* For converter and export. `cache` is for int8. */
pare_status tao_build_engine(tao_job *job, const char *model_path, const char *type,
                             const char *cache, const char *output, pare_error *error);

#endif
