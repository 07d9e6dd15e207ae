/* The request for one-bit weights and activations of a few bits. */
#ifndef PARE_JOBS_LOW_BIT_H
#define PARE_JOBS_LOW_BIT_H

#include "jobs/optional.h"
#include "runtime/model.h"

#define DEFAULT_ACTIVATION_MAX 2

typedef struct low_bit_request {
    const char *bits;       /* Such as "w1a2"; NULL leaves the model as it is. */
    text_span float_layers; /* Names or shell patterns. */
    bool takes_first;       /* Whether the first and the last layers get one-bit weights too. */
    bool takes_last;
    bool has_one_weight_scale; /* For each layer, instead of each filter. */
    optional_number activation_max;
} low_bit_request;

pare_status model_make_low_bit(const low_bit_request *request, model *subject, pare_error *error);

/* For the jobs that cannot change a low-bit model. The path is for the message. */
pare_status model_refuse_low_bit(const model *subject, const char *path, pare_error *error);

#endif
