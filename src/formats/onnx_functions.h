/* The functions that an ONNX model defines for itself. */
#ifndef PARE_FORMATS_ONNX_FUNCTIONS_H
#define PARE_FORMATS_ONNX_FUNCTIONS_H

#include "base/error.h"
#include "base/name_map.h"

#include <onnx.pb-c.h>

typedef struct onnx_function {
    const Onnx__FunctionProto *body;
    size_t packed_bytes;
    Onnx__AttributeProto **defaults; /* For attributes that a call leaves out. */
    size_t default_count;
    bool is_checked; /* For the reader, which looks at each function's operators once. */
} onnx_function;

/* Starts as {0}, and borrows the model's message. */
typedef struct onnx_functions {
    arena memory;
    name_map by_name;
    onnx_function *items;
    size_t count;
} onnx_functions;

/* The caller releases *out, on failure too. */
pare_status onnx_functions_read(const Onnx__ModelProto *source, onnx_functions *out,
                                pare_error *error);
void onnx_functions_release(onnx_functions *functions);

/* The one that the node calls, or NULL. */
onnx_function *onnx_functions_find(const onnx_functions *functions, const Onnx__NodeProto *node);

#endif
