/* For back ends whose buffers are addresses. */
#ifndef PARE_DEVICE_OPERANDS_H
#define PARE_DEVICE_OPERANDS_H

#include "device/backend.h"

/* NULL for an operand that is left out. */
static inline void *tensor_memory(const device_tensor *array) {
    return array->buffer == NULL ? NULL : (char *)array->buffer + array->offset_bytes;
}

static inline void *operand_memory(const kernel_call *call, operand_role role) {
    return tensor_memory(&call->operands[role]);
}

/* Moments about one of the pixels take one pass, and do not cancel when the mean is large. This one
 * is near the middle of an image, where the padding does not reach. */
static inline int64_t central_pixel(const shape *dims) {
    return dims->rank == 4 ? dims->dims[2] / 2 * dims->dims[3] + dims->dims[3] / 2 : 0;
}

typedef pare_status kernel_prepare(device *self, kernel_call *call, pare_error *error);
typedef pare_status kernel_run(device *self, const kernel_call *call, pare_error *error);

#endif
