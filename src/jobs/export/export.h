/* The request to write a model as it should be deployed: simplified, and checked against its
 * source. */
#ifndef PARE_JOBS_EXPORT_EXPORT_H
#define PARE_JOBS_EXPORT_EXPORT_H

#include "formats/json.h"
#include "jobs/description.h"
#include "measure/sample_input.h"

typedef enum export_precision {
    EXPORT_FP32,
    EXPORT_FP16,
    EXPORT_MIXED
} export_precision;

/* What a detector's graph gives. */
typedef enum export_boxes {
    BOXES_RAW,
    BOXES_DECODED,
    BOXES_SUPPRESSED
} export_boxes;

typedef struct export_request {
    model_request model;   /* ONNX, or a TensorFlow frozen graph. */
    text_span input_names; /* For a frozen graph; an item may join several by commas. */
    text_span output_names;
    text_span shapes;       /* These become the inputs' fixed sizes. */
    sample_request samples; /* Without a path, the file is checked on noise. */

    const char *output_path;
    export_precision precision;
    int opset;          /* 0 for the usual one. */
    int64_t batch_size; /* Above 0, it becomes the fixed one. */
    bool frees_batch;
    optional_integer boxes;    /* An export_boxes. */
    optional_number tolerance; /* Of the outputs' relative error. */

    const char *sample_folder; /* NULL, or a folder for one run's tensors. */
    text_span inputs;          /* The paths that its files must not replace. */
} export_request;

/* *result becomes a new object. */
pare_status job_export(const export_request *request, json_t **result, pare_error *error);

/* The job's parts. */

/* Opens the model, gives it the request's size and description, and infers it. Release it whatever
 * happens. */
pare_status export_open_source(const export_request *request, model *out, pare_error *error);

/* Fixes or frees the batch of an inferred model. */
pare_status export_set_batch(const export_request *request, model *subject, pare_error *error);

/* Runs the source's first batch, and writes the inputs, the outputs and each node's results as .npy
 * files, with an index: test data for another runtime. */
pare_status export_write_sample(const export_request *request, model *subject,
                                const sample_source *source, pare_error *error);

#endif
