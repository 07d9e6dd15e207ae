/* The safetensors format: named tensors, and metadata as text. */
#ifndef PARE_FORMATS_SAFETENSORS_H
#define PARE_FORMATS_SAFETENSORS_H

#include "formats/tensor_file.h"

/* The tensors are aligned for their types. On failure *out is left as {0}. */
pare_status safetensors_read(const char *path, tensor_file *out, pare_error *error);

/* The same without aligning the tensors, which for many published files means a copy of them all.
 * Read them through tensor_file.h. */
pare_status safetensors_map(const char *path, tensor_file *out, pare_error *error);

/* Writes atomically; the same arguments give the same bytes. Names are unique; text is UTF-8. */
pare_status safetensors_write(const char *path, const named_tensor *tensors, size_t tensor_count,
                              const tensor_file_property *properties, size_t property_count,
                              pare_error *error);

#endif
