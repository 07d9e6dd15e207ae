/* The request to measure a model's accuracy. */
#ifndef PARE_JOBS_EVALUATE_H
#define PARE_JOBS_EVALUATE_H

#include "jobs/model_input.h"

typedef struct evaluate_request {
    pass_request pass;   /* Its model's data_path has the labelled images. */
    bool scores_results; /* The model's path is that of any detector's boxes, as COCO's results. */
    dataset_split split; /* One of SPLIT_NAMES. */
    dataset_half half;
    bool is_strict;
    size_t top_count;          /* Above 0: also how often the label is among so many answers. */
    const char *baseline_path; /* NULL, or a model to give the drop from. */
    const char *results_path;  /* NULL, or a file for a detector's boxes. */
} evaluate_request;

/* *result becomes a new object. */
pare_status job_evaluate(const evaluate_request *request, json_t **result, pare_error *error);

#endif
