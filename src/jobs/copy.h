/* The request to put a file or a folder somewhere else too. */
#ifndef PARE_JOBS_COPY_H
#define PARE_JOBS_COPY_H

#include "formats/json.h"
#include "jobs/optional.h"

typedef struct copy_request {
    const char *source;
    const char *output; /* The copy; for a file, also a folder that exists or ends with a slash. */
    bool replaces_any;  /* In that folder, also files that pare did not write. */
    text_span inputs;   /* The paths that it must not replace. */
} copy_request;

/* *result becomes a new object. */
pare_status job_copy(const copy_request *request, json_t **result, pare_error *error);

#endif
