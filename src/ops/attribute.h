/* A node's named settings. */
#ifndef PARE_OPS_ATTRIBUTE_H
#define PARE_OPS_ATTRIBUTE_H

#include "ops/tensor.h"

/* Numbered as ONNX numbers them. */
typedef enum attribute_kind {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_TEXT = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
} attribute_kind;

/* Every kind is held as a tensor: float32 or int64 of rank 0 or 1, and text as uint8 of rank 1
 * that includes its terminator. */
typedef struct attribute {
    const char *name;
    attribute_kind kind;
    tensor value;
} attribute;

#endif
