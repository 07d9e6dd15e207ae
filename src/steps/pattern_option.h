/* The "pattern" option, which says where a sparse layer's zeros may lie. */
#ifndef PARE_STEPS_PATTERN_OPTION_H
#define PARE_STEPS_PATTERN_OPTION_H

#include "prune/masks.h"
#include "workflow/step.h"

static inline pare_status step_pattern(const step_call *call, mask_pattern *out,
                                       pare_error *error) {
    const char *text = step_text(call, "pattern");
    if (mask_pattern_parse(text, out) && (out->kind == MASK_BLOCKS || out->kind == MASK_N_OF_M)) {
        return PARE_OK;
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--pattern is unstructured, block4 or N:M, such as 2:4; not '%s'", text);
}

#endif
