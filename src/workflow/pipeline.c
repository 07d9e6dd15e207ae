/* Finds the steps and parameters of a pipeline by name. */
#include "workflow/pipeline.h"

#include <string.h>

pare_status pipeline_find_step(const pipeline *flow, const char *name, pipeline_step **out,
                               pare_error *error) {
    name_guess guess = {.typed = name};
    for (size_t i = 0; i < flow->step_count; i++) {
        if (strcmp(flow->steps[i].name, name) == 0) {
            *out = &flow->steps[i];
            return PARE_OK;
        }
    }
    for (size_t i = 0; i < flow->step_count; i++) {
        name_guess_offer(&guess, flow->steps[i].name);
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "there is no step '%.200s'%s", name,
                     guess_phrase(&guess, "").text);
}

pare_status pipeline_find_parameter(const pipeline *flow, const char *name,
                                    pipeline_parameter **out, pare_error *error) {
    name_guess guess = {.typed = name};
    for (size_t i = 0; i < flow->parameter_count; i++) {
        if (strcmp(flow->parameters[i].name, name) == 0) {
            *out = &flow->parameters[i];
            return PARE_OK;
        }
    }
    pipeline_step *step;
    if (pipeline_find_step(flow, name, &step, NULL) == PARE_OK) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' is a step, not a parameter; name a part of it, as in '%s.output'",
                         name, name);
    }
    for (size_t i = 0; i < flow->parameter_count; i++) {
        name_guess_offer(&guess, flow->parameters[i].name);
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "there is no parameter '%.200s'%s", name,
                     guess_phrase(&guess, "").text);
}

void pipeline_release(pipeline *flow) {
    for (size_t i = 0; i < flow->step_count; i++) {
        json_decref(flow->steps[i].result);
    }
    arena_release(&flow->memory);
    *flow = (pipeline){0};
}
