/* The values of a pipeline's options: ${parameter}, ${step.output} and ${step.result_key}. */
#ifndef PARE_WORKFLOW_PIPELINE_VALUE_H
#define PARE_WORKFLOW_PIPELINE_VALUE_H

#include "workflow/pipeline.h"

/* Makes the values of one option from its texts, and gives an output its default path. */
pare_status pipeline_parse_values(pipeline *flow, pipeline_step *step, const step_option *option,
                                  pare_error *error);

/* For text that is no option's. A parameter without a value gives empty text, if it is all of it.
 */
pare_status pipeline_parse_text(pipeline *flow, const pipeline_setting *setting, const char *text,
                                value_piece **out, pare_error *error);

/* Fills in the references. *text is NULL for a value that waits for a result. */
pare_status value_expand(const value_piece *piece, arena *memory, const char **text,
                         pare_error *error);

/* Makes the call of a step; an error starts with the origin of its cause. An option that refers to
 * a result which is not there yet is left out, and sets *is_complete to false. Release the call
 * whether or not this succeeds. */
pare_status pipeline_make_call(const pipeline_step *step, step_call *call, bool *is_complete,
                               pare_error *error);

/* Whether it is text alone, without references. */
static inline bool value_is_plain(const value_piece *value) {
    return value->source == NULL && value->next == NULL;
}

/* The value as a pipeline file would have it, before YAML's quoting. NULL when out of memory. */
const char *value_source_text(const value_piece *value, arena *memory);

#endif
