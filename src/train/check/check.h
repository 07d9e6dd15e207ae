/* Compares a back end with the reference operators, forward and backward, on the cases. */
#ifndef PARE_TRAIN_CHECK_CHECK_H
#define PARE_TRAIN_CHECK_CHECK_H

#include "device/backend.h"
#include "formats/json.h"

/* Runs each case in fp32 and in bf16, and twice, which must give the same bytes. *report is a new
 * object with "passed", "operators" and "cases", also when the status says that one has failed. */
pare_status backend_check(const backend *kernels, const device_options *options, json_t **report,
                          pare_error *error);

#endif
