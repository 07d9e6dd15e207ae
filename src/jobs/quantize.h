/* The request to turn a float model into an integer one, in standard ONNX. */
#ifndef PARE_JOBS_QUANTIZE_H
#define PARE_JOBS_QUANTIZE_H

#include "formats/json.h"
#include "jobs/calibrate.h"

#define DEFAULT_TOLERANCE 0.25

typedef struct quantize_request {
    calibration_request source;
    const char *output_path;
    quant_scheme scheme; /* The job sets the flags after reduces_range. */
    text_span excluded;  /* Nodes to leave in float: by name, pattern or operator. */

    /* Both are on where the channels' statistics are known; if set, those must be. */
    optional_flag equalizes;
    optional_flag corrects_biases;

    /* Layers stay in float until the drop, in points, is within max_drop; or without one, until
     * the outputs' relative error is within the tolerance. */
    optional_number max_drop;
    optional_number tolerance;

    /* Layers become narrow while the error is within a conventional quantizer's, or the drop within
     * max_drop. Unless this is false, max_drop alone narrows them too. */
    optional_flag is_fast;
} quantize_request;

/* *result becomes a new object. When max_drop is missed, that is a failure which still has a
 * result, and writes the nearest model. */
pare_status job_quantize(const quantize_request *request, json_t **result, pare_error *error);

#endif
