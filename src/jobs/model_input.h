/* Opens whatever a job was given as its model. Formats are told apart by content. */
#ifndef PARE_JOBS_MODEL_INPUT_H
#define PARE_JOBS_MODEL_INPUT_H

#include "compiler/compile.h"
#include "jobs/description.h"
#include "jobs/low_bit.h"
#include "measure/image_pass.h"
#include "models/stored_engine.h"

#define PASS_BATCH_SIZE 8

/* The splits that a pass may run on, in the order of dataset_split. */
#define SPLIT_NAMES "train", "val", "test", "all"

/* Sets the usual shapes of a graph's inputs. */
typedef pare_status input_sizer(void *user, graph *network, pare_error *error);

/* A damaged engine should get an engine's error, so its name counts too. */
bool path_is_meant_as_engine(const char *path);

/* For jobs that only run the model: an engine file, or ONNX, which is compiled in memory. The
 * sizer may be NULL. The caller frees *out, on failure too. */
pare_status engine_open_file(const char *path, input_sizer *sizer, void *user, pare_engine **out,
                             pare_error *error);

/* For jobs that change the model. It must be ONNX; an engine gets a message that says so. */
pare_status model_load_for_editing(const char *path, model *out, pare_error *error);

/* Compiles a model in memory; an error names the path that it came from. */
pare_status engine_build(const model *source, const char *path, const compile_options *options,
                         pare_engine **out, pare_error *error);

/* Loads it for editing, and describes it. On failure there is nothing to release. */
pare_status model_open(const model_request *request, model *out, pare_error *error);

/* For jobs that only look at a model. */
typedef struct any_model_request {
    const char *path; /* An engine, ONNX, or an architecture, which is built with seeded weights. */
    int size;         /* An architecture's side in pixels; 0 for its own. */
    text_span shapes;
    low_bit_request low_bit;
} any_model_request;

/* An engine gives its graph. On failure there is nothing to release. */
pare_status model_open_any(const any_model_request *request, model *out, pare_error *error);

/* The same request for a model to compare with, which --bits leaves as it is. */
any_model_request any_model_baseline(const any_model_request *request, const char *path);

/* The size that was asked for; else the one that the model fixes or that its shapes gave; else 1.
 */
pare_status batch_size_choose(optional_integer asked, text_span shapes, const graph *network,
                              int *out, pare_error *error);

/* Warns if this CPU has no bf16 instructions. */
pare_status bfloat16_check(pare_error *error);

typedef struct pass_request {
    model_request model;
    text_span shapes;
    optional_integer batch_size;
    const char *device; /* NULL for the CPU. */
} pass_request;

/* The caller opens the pass's data next. Release the pass whether or not this succeeds. */
pare_status image_pass_open(image_pass *pass, const pass_request *request, pare_error *error);

/* The same for a model to compare the other pass's with. The description serves only if it stores
 * no preprocessing. */
pare_status image_pass_open_baseline(image_pass *pass, const model_request *request,
                                     const image_pass *other, pare_error *error);

/* The same for a model that stores all that there is to say. The caller sets the thread count. */
pare_status image_pass_open_other(image_pass *pass, const char *path, int64_t batch_size,
                                  pare_error *error);

#endif
