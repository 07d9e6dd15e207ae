/* The part of pare compile that writes a library or its source. */
#ifndef PARE_STEPS_COMPILE_LIBRARY_H
#define PARE_STEPS_COMPILE_LIBRARY_H

#include "compiler/library/target.h"
#include "runtime/engine.h"
#include "workflow/step.h"

/* The choices of "emit". */
enum {
    EMIT_ENGINE,
    EMIT_LIBRARY,
    EMIT_SOURCE
};

pare_status compile_library(step_call *call, const pare_engine *engine,
                            const library_target *target, json_t **result, pare_error *error);

#endif
