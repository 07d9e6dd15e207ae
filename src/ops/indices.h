/* Tensors of indices, as the operators that gather and scatter read them. */
#ifndef PARE_OPS_INDICES_H
#define PARE_OPS_INDICES_H

#include "ops/tensor.h"

static inline pare_status indices_check_type(const tensor *indices, pare_error *error) {
    return indices->type == PARE_INT64 || indices->type == PARE_INT32
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "its indices are %s", type_name(indices->type));
}

/* One index into an axis of `size` elements, counted from the front; negative if it is outside. */
static inline int64_t indices_resolve(const tensor *indices, int64_t place, int64_t size) {
    const int64_t index = indices->type == PARE_INT64 ? ((const int64_t *)indices->data)[place]
                                                      : ((const int32_t *)indices->data)[place];
    return index < 0 ? index + size : index < size ? index : -1;
}

#endif
