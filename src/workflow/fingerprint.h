/* Short hashes that tell whether a step's inputs or outputs have changed. Run folders store them,
 * so a change to what they cover makes every step of every run start again. */
#ifndef PARE_WORKFLOW_FINGERPRINT_H
#define PARE_WORKFLOW_FINGERPRINT_H

#include "workflow/call.h"

typedef struct fingerprint {
    char text[33];
} fingerprint;

/* A file counts by its content. A folder counts by the names, sizes and times of the files beneath
 * it, but for hidden ones and run folders. */

/* The cache key: the step's name and version, its options and its inputs.
 * `ignored` is the resolved path of one more file that listings leave out. */
pare_status fingerprint_inputs(const step_call *call, const char *ignored, fingerprint *out,
                               pare_error *error);

/* The outputs as they now are; one that is missing counts as that. */
pare_status fingerprint_outputs(const step_call *call, fingerprint *out, pare_error *error);

#endif
