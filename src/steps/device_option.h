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

#endif
