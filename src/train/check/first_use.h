/* The GPU's back end has not run on a GPU, so it must pass the check before it is given work. */
#ifndef PARE_TRAIN_CHECK_FIRST_USE_H
#define PARE_TRAIN_CHECK_FIRST_USE_H

#include "device/backend.h"

/* As backend_load. For a GPU it warns, and runs backend_check unless the user's cache says that
 * this release has passed it on such a device. */
pare_status backend_load_checked(const char *device_name, const device_options *options,
                                 const backend **out, pare_error *error);

#endif
