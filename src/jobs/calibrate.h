/* Measures the ranges that quantization needs. */
#ifndef PARE_JOBS_CALIBRATE_H
#define PARE_JOBS_CALIBRATE_H

#include "jobs/description.h"
#include "measure/sample_input.h"
#include "quant/calibrate.h"

typedef struct calibration_request {
    model_request model;
    sample_request samples; /* Its path is NULL without data. */
    calibration_settings settings;
    const char *cache_path; /* NULL, or a cache that gives the ranges instead. */
} calibration_request;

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
