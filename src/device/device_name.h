/* Devices are named as --device names them. */
#ifndef PARE_DEVICE_DEVICE_NAME_H
#define PARE_DEVICE_DEVICE_NAME_H

#include <stdbool.h>
#include <string.h>

/* NULL stands for the CPU. */
static inline bool device_is_cpu(const char *device_name) {
    return device_name == NULL || strcmp(device_name, "cpu") == 0;
}

#endif
