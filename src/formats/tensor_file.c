/* Joins the shards of a file of tensors, and reads floats from it. */
#include "formats/tensor_file.h"

#include <string.h>

void tensor_file_release(tensor_file *file) {
    for (size_t i = 0; i < file->shard_count; i++) {
        tensor_file_release(&file->shards[i]);
    }
    arena_release(&file->memory);
    mapped_file_release(&file->mapping);
    *file = (tensor_file){0};
}

pare_status tensor_file_add_shard(tensor_file *whole, tensor_file *shard, pare_error *error) {
    arena *memory = &whole->memory;
    tensor_file *shards = arena_grow(memory, whole->shards, whole->shard_count, sizeof *shards);
    if (shards == NULL) {
        tensor_file_release(shard);
        return error_out_of_memory(error);
    }
    whole->shards = shards;
    shards[whole->shard_count++] = *shard;
    for (size_t i = 0; i < shard->tensor_count; i++) {
        named_tensor *item = &shard->tensors[i];
        if (tensor_file_find(whole, item->name) != NULL) {
            return error_set(error, PARE_BAD_FILE, "two shards hold the tensor '%s'", item->name);
        }
        named_tensor *tensors =
            arena_grow(memory, whole->tensors, whole->tensor_count, sizeof *tensors);
        if (tensors == NULL ||
            !name_map_put(&whole->tensor_names, memory, item->name, &item->value)) {
            return error_out_of_memory(error);
        }
        whole->tensors = tensors;
        tensors[whole->tensor_count++] = *item;
    }
    return PARE_OK;
}

bool tensor_holds_floats(const tensor *array) {
    return array->type == PARE_FLOAT32 || array->type == PARE_FLOAT16 ||
           array->type == PARE_BFLOAT16 || array->type == PARE_FLOAT64;
}

static void evict(const tensor_file *file) {
    mapped_file_evict(&file->mapping, file->mapping.data, file->mapping.size);
    for (size_t i = 0; i < file->shard_count; i++) {
        evict(&file->shards[i]);
    }
}

void tensor_file_copy_floats(const tensor_file *file, const tensor *array, float *out) {
    if (array->type == PARE_FLOAT32) {
        memcpy(out, array->data, tensor_bytes(array));
    } else {
        for (int64_t i = 0, count = shape_count(&array->shape); i < count; i++) {
            out[i] = (float)tensor_get(array, i);
        }
    }
    evict(file);
}
