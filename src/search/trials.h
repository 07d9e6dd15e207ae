/* What the parts of pare tune share. */
#ifndef PARE_SEARCH_TRIALS_H
#define PARE_SEARCH_TRIALS_H

#include "base/name_map.h"
#include "workflow/halving.h"
#include "workflow/pipeline.h"
#include "workflow/search_space.h"

/* The trials that a call describes. A command is run as a pipeline of one step. */
typedef struct trial_plan {
    step_call *call;
    const char *folder;
    const char *pipeline_path;
    const char *prefix; /* Before each option's name: "train." for that command, or "". */

    text_list inputs; /* The paths that any trial reads, each once. */
    name_map input_set;
    bool is_timed; /* One of its steps measures speed. */

    search_axis *axes;
    size_t axis_count;
    const char **values; /* [trial][axis] */

    const char *resource; /* The option that rungs scale; or NULL. */
    double most_resource;
    bool is_resource_whole;
    halving rule;
} trial_plan;

/* Checks every trial's options. Writes only a hidden file into the folder. */
pare_status trial_plan_make(step_call *call, const char *folder, trial_plan *out,
                            pare_error *error);

/* For one run. *values is a new object of the options that make it differ from the others. */
pare_status trial_plan_source(const trial_plan *plan, halving_result run, pipeline_source *out,
                              json_t **values, pare_error *error);

double trial_plan_resource(const trial_plan *plan, int rung);

#endif
