/* The fingerprints by which a pipeline tells whether a step's inputs or outputs have changed. */
#ifndef PARE_WORKFLOW_CACHE_KEY_H
#define PARE_WORKFLOW_CACHE_KEY_H

#include "jobs/files/input_files.h"
#include "workflow/call.h"

/* Of the step's name and version, its options and its inputs. `ignored` is as for
 * hasher_add_input. */
pare_status cache_key_of_inputs(const step_call *call, const text_list *ignored, fingerprint *out,
                                pare_error *error);

/* Of the outputs as they now are; one that is missing counts as that. */
pare_status cache_key_of_outputs(const step_call *call, fingerprint *out, pare_error *error);

#endif
