/* The inputs on which a model is observed: a data set, or an .npy of ready tensors. */
#ifndef PARE_MEASURE_SAMPLE_INPUT_H
#define PARE_MEASURE_SAMPLE_INPUT_H

#include "compiler/observer.h"
#include "data/loader.h"
#include "formats/npy.h"

/* Must not move, as its source points to it. */
typedef struct sample_input {
    sample_source source;
    dataset *images;
    loader *batches;
    preprocess_spec preprocess;
    shape last_shape;
    npy_file tensors;
    float *widened;      /* A batch of them, if they are uint8. */
    size_t tensor_count; /* How many of them are used. */
} sample_input;

typedef struct sample_request {
    const char *path;
    const char *name; /* The model's, for messages. */
    size_t limit;     /* How many to use, spread over the classes; 0 uses all. */
    bool holds_out;   /* Of images without labels, leaves out the fifth that validates. */
    bool is_strict;
    bool is_quiet;
    int thread_count;
} sample_request;

/* Release it whatever happens. */
pare_status sample_input_open(sample_input *data, const sample_request *request,
                              const model *subject, pare_error *error);

void sample_input_release(sample_input *data);

#endif
