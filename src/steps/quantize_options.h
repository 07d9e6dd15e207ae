/* The options of pare quantize, and what they ask for. */
#ifndef PARE_STEPS_QUANTIZE_OPTIONS_H
#define PARE_STEPS_QUANTIZE_OPTIONS_H

#include "quant/profile.h"
#include "workflow/step.h"

extern const step_option quantize_options[];

pare_status quantize_check(const step_call *call, pare_error *error);

quant_scheme quantize_scheme_of(const step_call *call);

/* Marks, by node index, what --exclude names. Fails on a pattern that fits nothing. */
pare_status quantize_exclusions_of(const step_call *call, const graph *network, bool *is_excluded,
                                   pare_error *error);

#endif
