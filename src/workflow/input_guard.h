/* Keeps a step from replacing or removing what it reads. */
#ifndef PARE_WORKFLOW_INPUT_GUARD_H
#define PARE_WORKFLOW_INPUT_GUARD_H

#include "base/name_map.h"
#include "data/listing.h"
#include "workflow/step.h"

/* The files and folders that a call reads, with all their parts. Starts as {.call = call}, and
 * lists them when it is first asked. */
typedef struct input_guard {
    const step_call *call;
    bool has_listed;
    arena memory;
    text_list paths; /* Resolved. */
    name_map set;    /* The same. */
} input_guard;

void input_guard_release(input_guard *guard);

/* For a path that is about to be replaced. Fails if it is an input or a part of one. Otherwise
 * *folder is the input that holds it, or NULL. */
pare_status input_guard_check(input_guard *guard, const char *path, const char **folder,
                              pare_error *error);

/* Fails if an input lies at or beneath a path that the step is going to replace. */
pare_status step_refuse_inputs_within(const step_call *call, const char *path, pare_error *error);

/* Before a step runs: refuses an output that is a part of an input, or a file of the user's inside
 * an input folder. */
pare_status step_guard_outputs(const step_call *call, pare_error *error);

/* After it: notes the outputs that lie inside input folders, so that they may be written again. */
pare_status step_note_outputs(const step_call *call, pare_error *error);

#endif
