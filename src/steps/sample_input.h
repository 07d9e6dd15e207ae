/* The "data" option of a step that watches a model run: a data set, or an .npy of inputs. */
#ifndef PARE_STEPS_SAMPLE_INPUT_H
#define PARE_STEPS_SAMPLE_INPUT_H

#include "compiler/observer.h"
#include "data/loader.h"
#include "formats/npy.h"
#include "workflow/step.h"

/* The rows of a step's option table that this reads, besides "model" and "data". */
#define SAMPLE_OPTIONS                                                                             \
    {.name = "subset",                                                                             \
     .type = OPTION_INTEGER,                                                                       \
     .fallback = "512",                                                                            \
     .help = "how many images to use, spread over the classes; 0 uses all"},                       \
    {                                                                                              \
        .name = "strict", .type = OPTION_FLAG, .help = "fail on a broken image"                    \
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
void sample_input_release(sample_input *data);

#endif
