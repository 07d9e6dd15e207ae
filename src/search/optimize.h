/* The request to find the fastest model within a budget. */
#ifndef PARE_SEARCH_OPTIMIZE_H
#define PARE_SEARCH_OPTIMIZE_H

#include "jobs/description.h"
#include "search/folder.h"
#include "search/strategy.h"

typedef struct optimize_request {
    model_request model; /* Its data_path has the images. */
    folder_request folder;
    bool may_replace_work; /* A search in the folder that does not fit is dropped, not refused. */
    bool is_encrypted;     /* The model is, so all models in the folder are to be. */

    search_limits limits;
    int latency_threads;
    bool keeps_size;
    double budget_seconds;
    int round_limit;

    /* For training. */
    const char *device;
    int64_t seed;
    double epochs; /* Of each round; 0 for as many as fit its time. */
    optional_flag flips;
} optimize_request;

/* *result becomes a new object. It is also set when the budget is not met, which is a failure. */
pare_status search_optimize(const optimize_request *request, json_t **result, pare_error *error);

#endif
