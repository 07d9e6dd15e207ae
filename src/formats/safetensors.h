/* The safetensors format: named tensors, and metadata as text. */
#ifndef PARE_FORMATS_SAFETENSORS_H
#define PARE_FORMATS_SAFETENSORS_H

#include "base/mapped_file.h"
#include "base/name_map.h"
#include "ops/tensor.h"

typedef struct named_tensor {
    const char *name;
    tensor value;
} named_tensor;

typedef struct safetensors_property {
    const char *key;
    const char *value;
} safetensors_property;

/* Starts as {0}. The tensors keep their stored types, are aligned for them, and are read only. */
typedef struct safetensors_file {
    named_tensor *tensors;
    size_t tensor_count;
    safetensors_property *properties;
    size_t property_count;
    name_map tensor_names;
    arena memory;
    mapped_file mapping;
} safetensors_file;

/* On failure *out is left as {0}. */
pare_status safetensors_read(const char *path, safetensors_file *out, pare_error *error);
void safetensors_release(safetensors_file *file);

/* Each gives NULL when there is none. */
const tensor *safetensors_find(const safetensors_file *file, const char *name);
const char *safetensors_find_property(const safetensors_file *file, const char *key);

/* Writes atomically; the same arguments give the same bytes. Names are unique; text is UTF-8. */
pare_status safetensors_write(const char *path, const named_tensor *tensors, size_t tensor_count,
                              const safetensors_property *properties, size_t property_count,
                              pare_error *error);

#endif
