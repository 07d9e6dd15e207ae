/* An open device, and the constants that live on it. Programs share them by name. */
#ifndef PARE_DEVICE_STORE_H
#define PARE_DEVICE_STORE_H

#include "device/backend.h"

typedef enum train_precision {
    PRECISION_AUTO, /* bf16 where the device computes in it, else fp32. */
    PRECISION_FP32,
    PRECISION_BF16,
} train_precision;

typedef struct stored_constant {
    device_region region; /* A buffer of its own. */
    device_tensor place;  /* In that region. */
    float *host;          /* The constant's own data, which must outlive the entry. */
    bool is_updated;      /* By some program. */
    bool is_statistic;    /* Updated from the batch itself, and so not alike on every rank. */
} stored_constant;

/* Starts as {0}. */
typedef struct device_store {
    const backend *backend;
    device *device;
    pare_type activation_type;
    bool rounds_filters; /* For good, as nothing is to be trained. */
    bool has_warned;     /* Of emulated calls. */
    pare_error failure;  /* Why store_get gave NULL, if the device is to blame. */

    arena memory;
    name_map names;
    stored_constant **constants;
    size_t constant_count;
} device_store;

/* Release the store whether or not this succeeds. */
pare_status store_init(device_store *store, const backend *kernels, const device_options *options,
                       train_precision precision, pare_error *error);
void store_release(device_store *store);

/* The entry of a float constant. A new one is uploaded in this format. NULL on failure. */
stored_constant *store_get(device_store *store, const char *name, const tensor *constant,
                           device_format format);

/* NULL, with the error set, when the device has no memory left. */
device_buffer *store_allocate(const device_store *store, size_t bytes, const char *purpose,
                              pare_error *error);

/* Copies the constants that programs update to the host; or every constant back from it. */
pare_status store_download(const device_store *store, pare_error *error);
pare_status store_upload(const device_store *store, pare_error *error);

/* Forgets every constant. Free the programs first. */
void store_clear(device_store *store);

size_t format_bytes(device_format format, const shape *dims);

#endif
