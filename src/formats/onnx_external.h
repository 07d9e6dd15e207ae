/* Tensors whose data lies in a file beside the model's. */
#ifndef PARE_FORMATS_ONNX_EXTERNAL_H
#define PARE_FORMATS_ONNX_EXTERNAL_H

#include "ops/tensor.h"

#include <onnx.pb-c.h>

/* Fills a tensor that has its memory already. Refuses a location outside the model's folder. */
pare_status onnx_read_external(const char *model_path, const Onnx__TensorProto *source,
                               const tensor *target, pare_error *error);

#endif
