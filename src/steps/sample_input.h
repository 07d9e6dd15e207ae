/* The "data" option of a step that observes a model run: a data set, or an .npy of inputs. */
#ifndef PARE_STEPS_SAMPLE_INPUT_H
#define PARE_STEPS_SAMPLE_INPUT_H

#include "compiler/observer.h"
#include "data/loader.h"
#include "formats/npy.h"
#include "workflow/step.h"

/* The rows of a step's option table that this reads, besides "model" and "data". A step may also
 * have the second kind. */
#define SAMPLE_OPTIONS                                                                             \
    {.name = "subset",                                                                             \
     .type = OPTION_INTEGER,                                                                       \
     .fallback = "512",                                                                            \
     .help = "how many images to use, spread over the classes; 0 uses all"},                       \
    {                                                                                              \
        .name = "strict", .type = OPTION_FLAG, .help = "fail on a broken image"                    \
    }

#define HOLD_OUT_OPTION                                                                            \
    {                                                                                              \
        .name = "hold-out", .type = OPTION_FLAG, .fallback = "true",                               \
        .help = "of images without labels, leave out the fifth that training sets aside"           \
    }

/* Must not move, as its source points to it. */
typedef struct sample_input {
    sample_source source;
    dataset *images;
    loader *batches;
    npy_file tensors;
    size_t tensor_count; /* How many of them are used. */
} sample_input;

/* Release it whatever happens. */
pare_status sample_input_init(sample_input *data, const step_call *call, const model *subject,
                              pare_error *error);
typedef struct sample_request {
    const char *path;
    const char *name; /* The model's, for messages. */
    size_t limit;
    bool holds_out;
    bool is_strict;
    bool is_quiet;
    int thread_count;
} sample_request;

/* The same without a call. */
pare_status sample_input_open(sample_input *data, const sample_request *request,
                              const model *subject, pare_error *error);

void sample_input_release(sample_input *data);

#endif
