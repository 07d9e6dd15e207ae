/* Compares a back end with the reference operators, forward and backward, on the cases. */
#ifndef PARE_DEVICE_CHECK_CHECK_H
#define PARE_DEVICE_CHECK_CHECK_H

#include "device/backend.h"
#include "formats/json.h"

/* Runs each case in fp32 and in bf16, and twice, which must give the same bytes. *report is a new
 * object with "passed", "operators" and "cases", also when the status says that one has failed. */
pare_status backend_check(const backend *kernels, const device_options *options, json_t **report,
                          pare_error *error);

/* As backend_load. The GPU's back end has not run on a GPU, so for that this warns, and runs
 * backend_check unless the user's cache says that this release has passed it on such a device. */
pare_status backend_load_checked(const char *device_name, const device_options *options,
                                 const backend **out, pare_error *error);

#endif
