/* Finds and loads the back ends' plug-ins. */
#ifndef PARE_DEVICE_BACKENDS_H
#define PARE_DEVICE_BACKENDS_H

#include "device/backend.h"
#include "device/device_name.h"
#include "formats/json.h"

/* The back end for a device such as "cpu". It stays loaded until the process ends. */
pare_status backend_load(const char *device_name, const backend **out, pare_error *error);

/* The same from a plug-in's file. */
pare_status backend_load_file(const char *file, const backend **out, pare_error *error);

/* Fails, and says why, unless the back end loads and finds its device. */
pare_status backend_describe(const char *device_name, device_description *out, pare_error *error);

/* The same, to fail before any work is done. The CPU's back end is not loaded, as it may not be
 * needed. */
static inline pare_status device_require(const char *device_name, pare_error *error) {
    return device_is_cpu(device_name)
               ? PARE_OK
               : backend_describe(device_name, &(device_description){0}, error);
}

/* Loads each back end, and gives a new array of {"device", "available", "count", "detail"}: its
 * library, or why it is missing. NULL when out of memory. */
json_t *backends_describe(void);

#endif
