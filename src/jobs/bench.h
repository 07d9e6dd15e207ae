/* The request to measure a model's latency and throughput. */
#ifndef PARE_JOBS_BENCH_H
#define PARE_JOBS_BENCH_H

#include "formats/json.h"
#include "jobs/model_input.h"

typedef struct bench_request {
    any_model_request model; /* Or a .json file with a saved result. */
    const char *device;      /* NULL for the CPU. */
    int thread_count;
    optional_integer batch_size;
    optional_flag allows_bfloat16;
    size_t warmup_count;
    size_t run_count;      /* 0 for as many as fit in a second. */
    bool times_processing; /* Also with pre- and post-processing. */
    bool profiles;         /* Also each operation. */

    const char *output_path; /* NULL, or a file to save the result in. */
    const char
        *baseline_path; /* NULL, a saved result, or a model to time in turns with this one. */
} bench_request;

/* *result becomes a new object. */
pare_status job_bench(const bench_request *request, json_t **result, pare_error *error);

/* Reads a result that was saved. */
pare_status bench_record_load(const char *path, json_t **out, pare_error *error);

#endif
