/* The request to search over the options of a command or a pipeline. */
#ifndef PARE_SEARCH_TUNE_H
#define PARE_SEARCH_TUNE_H

#include "search/folder.h"

/* An option's values as the user typed them. */
typedef struct typed_option {
    const char *name;
    text_span texts;
} typed_option;

typedef struct tune_request {
    const char *subject; /* A pipeline file, or else a command's name. */
    folder_request folder;
    int thread_count;

    text_span axes;     /* As search_axis_parse reads them. */
    text_span settings; /* NAME=VALUE, for every trial. */
    size_t trial_count;
    uint64_t seed;

    const char *metric; /* NULL for the figure of the task. */
    bool minimizes;

    /* For successive halving. The first two have a value whether or not they are set. */
    optional_integer rung_count;
    optional_number reduction;
    optional_number budget;
    const char *resource; /* NAME=AMOUNT; or NULL, and then a command's setting of its epochs. */

    /* A search resumes only if these are the same. Ends with {0}. */
    const typed_option *identity;
} tune_request;

/* *result becomes a new object. */
pare_status search_tune(const tune_request *request, json_t **result, pare_error *error);

/* Such as " lr=0.1 epochs=8", from a trial's "values". */
const char *trial_values_text(const json_t *values, arena *memory);

#endif
