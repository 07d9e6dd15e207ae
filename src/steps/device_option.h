/* The "device" option of the steps that can use a GPU. */
#ifndef PARE_STEPS_DEVICE_OPTION_H
#define PARE_STEPS_DEVICE_OPTION_H

#include "device/backends.h"
#include "workflow/step.h"

#define DEVICE_NAMES NAMES("cpu", "cuda")

#define DEVICE_OPTION(description)                                                                 \
    {                                                                                              \
        .name = "device", .type = OPTION_CHOICE, .choices = DEVICE_NAMES, .fallback = "cpu",       \
        .help = (description)                                                                      \
    }

/* "cpu" for a step that lacks the option. */
static inline const char *step_device(const step_call *call) {
    return step_declares(call, "device") ? step_text(call, "device") : "cpu";
}

/* To fail before any work is done. The CPU's back end is not loaded, as it may not be needed. */
static inline pare_status step_require_device(const step_call *call, pare_error *error) {
    return device_is_cpu(step_device(call))
               ? PARE_OK
               : backend_describe(step_device(call), &(device_description){0}, error);
}

#endif
