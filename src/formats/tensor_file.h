/* The named tensors of a file, whatever its format. */
#ifndef PARE_FORMATS_TENSOR_FILE_H
#define PARE_FORMATS_TENSOR_FILE_H

#include "base/mapped_file.h"
#include "base/name_map.h"
#include "ops/tensor.h"

typedef struct named_tensor {
    const char *name;
    tensor value;
} named_tensor;

typedef struct tensor_file_property {
    const char *key;
    const char *value;
} tensor_file_property;

/* Starts as {0}. The tensors keep their stored types, and are read only. */
typedef struct tensor_file {
    named_tensor *tensors;
    size_t tensor_count;
    tensor_file_property *properties;
    size_t property_count;
    name_map tensor_names;
    arena memory;
    mapped_file mapping;
    struct tensor_file *shards; /* In place of a mapping: the files that hold the tensors. */
    size_t shard_count;
} tensor_file;

void tensor_file_release(tensor_file *file);

/* Adds a shard's tensors to those of the whole, which takes the shard over, on failure too. */
pare_status tensor_file_add_shard(tensor_file *whole, tensor_file *shard, pare_error *error);

/* Of any width. */
bool tensor_holds_floats(const tensor *array);

/* One element of a tensor that need not be aligned. */
float tensor_file_float(const tensor *array, int64_t index);

/* Converts one of the file's tensors, and gives back the memory that reading it took. */
void tensor_file_copy_floats(const tensor_file *file, const tensor *array, float *out);

/* NULL when there is none. */
static inline const tensor *tensor_file_find(const tensor_file *file, const char *name) {
    return name_map_get(&file->tensor_names, name);
}

#endif
