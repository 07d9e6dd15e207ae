/* Keeps a job from replacing or removing what it reads. */
#ifndef PARE_JOBS_FILES_INPUT_GUARD_H
#define PARE_JOBS_FILES_INPUT_GUARD_H

#include "base/name_map.h"
#include "data/listing.h"
#include "jobs/optional.h"

/* The files and folders that a job reads, with all their parts. Starts with only `inputs` set, and
 * lists them when it is first asked. */
typedef struct input_guard {
    text_span inputs;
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

/* Fails if an input lies at or beneath a path that the job is going to replace. */
pare_status refuse_inputs_within(text_span inputs, const char *path, pare_error *error);

#endif
