/* ONNX files. */
#ifndef PARE_FORMATS_ONNX_H
#define PARE_FORMATS_ONNX_H

#include "runtime/model.h"

/* Reads the graph as the file has it, at *opset, and all metadata as plain properties. Refuses
 * unsupported operators, all in one list. The caller releases *out, on failure too. */
pare_status onnx_read(const uint8_t *bytes, size_t size, model *out, int *opset, pare_error *error);

/* Writes a graph of the canonical opset, and the model's plain properties. Each output needs its
 * type and its declared shape. */
pare_status onnx_write(const model *subject, const char *path, pare_error *error);

#endif
