/* Measures the ranges that quantization needs. */
#ifndef PARE_JOBS_CALIBRATE_H
#define PARE_JOBS_CALIBRATE_H

#include "formats/json.h"
#include "jobs/description.h"
#include "measure/sample_input.h"
#include "quant/calibrate.h"

typedef struct calibration_request {
    model_request model;
    sample_request samples; /* Its path is NULL without data. */
    calibration_settings settings;
    const char *cache_path; /* NULL, or a cache that gives the ranges instead. */
} calibration_request;

/* In the order of calibration_method. */
#define CALIBRATION_METHOD_NAMES "auto", "minmax", "average", "entropy", "percentile", "mse"

typedef enum cache_format {
    CACHE_JSON,
    CACHE_TENSORRT
} cache_format;

/* Writes the ranges as a calibration cache. *result becomes a new object. */
pare_status job_calibrate(const calibration_request *request, const char *output_path,
                          cache_format format, json_t **result, pare_error *error);

/* A model that is prepared for quantization. Starts as {0}, and must not move. */
typedef struct prepared_model {
    model model;
    quant_profile profile;
    sample_input data;
} prepared_model;

/* Opens the model, and the samples if there are any. Release *out whatever happens. */
pare_status prepared_model_open(const calibration_request *request, prepared_model *out,
                                pare_error *error);
void prepared_model_release(prepared_model *prepared);

/* Gives the profile its ranges, from the samples. */
pare_status prepared_model_calibrate(const calibration_request *request, prepared_model *prepared,
                                     pare_error *error);

#endif
