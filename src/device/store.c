/* Constants on a device. */
#include "device/store.h"

pare_status store_init(device_store *store, const backend *kernels, const device_options *options,
                       train_precision precision, pare_error *error) {
    *store = (device_store){.backend = kernels};
    TRY(store->backend->open(options, &store->device, error));
    bool is_bf16 = precision == PRECISION_AUTO ? store->backend->has_fast_bf16(store->device)
                                               : precision == PRECISION_BF16;
    store->activation_type = is_bf16 ? PARE_BFLOAT16 : PARE_FLOAT32;
    return PARE_OK;
}

void store_clear(device_store *store) {
    for (size_t i = 0; i < store->constant_count; i++) {
        store->backend->free(store->device, store->constants[i]->region.buffer);
    }
    store->constant_count = 0;
    store->names = (name_map){0};
    arena_release(&store->memory);
}

void store_release(device_store *store) {
    store_clear(store);
    if (store->device != NULL) {
        store->backend->close(store->device);
    }
    *store = (device_store){0};
}

size_t format_bytes(device_format format, const shape *dims) {
    return (size_t)shape_count(dims) * type_bytes(format.type);
}

device_buffer *store_allocate(const device_store *store, size_t bytes, const char *purpose,
                              pare_error *error) {
    device_buffer *buffer = store->backend->allocate(store->device, bytes);
    if (buffer == NULL) {
        error_format(error, "%s is out of memory: it cannot give %.0f MB more for %s",
                     store->backend->device_title, ceil((double)bytes / 1e6), purpose);
    }
    return buffer;
}

stored_constant *store_get(device_store *store, const char *name, const tensor *constant,
                           device_format format) {
    stored_constant *entry = name_map_get(&store->names, name);
    if (entry != NULL) {
        return entry;
    }
    entry = arena_allocate(&store->memory, 1, sizeof *entry);
    name = arena_text(&store->memory, name);
    stored_constant **constants = arena_grow(&store->memory, store->constants,
                                             store->constant_count, sizeof(stored_constant *));
    if (entry == NULL || name == NULL || constants == NULL) {
        return NULL;
    }
    store->constants = constants;

    const shape *dims = &constant->shape;
    entry->host = constant->data;
    entry->place = (device_tensor){&entry->region, *dims, format};
    entry->region.buffer =
        store_allocate(store, format_bytes(format, dims), "the weights", &store->failure);
    if (entry->region.buffer == NULL) {
        return NULL;
    }
    constants[store->constant_count++] = entry;
    return store->backend->upload(store->device, &entry->place, entry->host, &store->failure) ==
                       PARE_OK &&
                   name_map_put(&store->names, &store->memory, name, entry)
               ? entry
               : NULL;
}

pare_status store_download(const device_store *store, pare_error *error) {
    for (size_t i = 0; i < store->constant_count; i++) {
        const stored_constant *entry = store->constants[i];
        if (entry->is_updated) {
            TRY(store->backend->download(store->device, &entry->place, entry->host, error));
        }
    }
    return PARE_OK;
}

pare_status store_upload(const device_store *store, pare_error *error) {
    for (size_t i = 0; i < store->constant_count; i++) {
        const stored_constant *entry = store->constants[i];
        TRY(store->backend->upload(store->device, &entry->place, entry->host, error));
    }
    return PARE_OK;
}
