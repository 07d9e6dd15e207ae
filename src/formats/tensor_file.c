/* Joins the shards of a file of tensors, and reads floats from it. */
#include "formats/tensor_file.h"

#include <string.h>

/* So a large tensor is never in memory twice. */
#define FLOATS_AT_A_TIME (1 << 17)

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

float tensor_file_float(const tensor *array, int64_t index) {
    const size_t size = type_bytes(array->type);
    union {
        uint16_t half;
        float single;
        double wide;
    } aligned;
    memcpy(&aligned, (const char *)array->data + (size_t)index * size, size);
    return (float)tensor_get(&(tensor){.type = array->type, .data = &aligned}, 0);
}

void tensor_file_copy_floats(const tensor_file *file, const tensor *array, float *out) {
    const int64_t count = shape_count(&array->shape);
    for (int64_t first = 0; first < count; first += FLOATS_AT_A_TIME) {
        const int64_t end = MIN(first + FLOATS_AT_A_TIME, count);
        if (array->type == PARE_FLOAT32) {
            memcpy(out + first, (const char *)array->data + (size_t)first * sizeof *out,
                   (size_t)(end - first) * sizeof *out);
        } else {
            for (int64_t i = first; i < end; i++) {
                out[i] = tensor_file_float(array, i);
            }
        }
        evict(file);
    }
}
