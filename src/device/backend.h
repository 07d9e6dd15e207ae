/* A training back end: a table of kernels over opaque buffers. Walking the graph, fusing and
 * planning memory happen above it, and nothing above it touches its memory. */
#ifndef PARE_DEVICE_BACKEND_H
#define PARE_DEVICE_BACKEND_H

#include "device/calls.h"

typedef struct device device;
typedef struct device_recording device_recording;

/* These two leave a failure for the back end's `check` to report. */

/* Called once, when the tensors have their places. */
typedef void kernel_prepare(device *self, kernel_call *call);

/* Allocates nothing, and may only queue the work. The same tensors and thread count give the same
 * bytes. */
typedef void kernel_run(device *self, const kernel_call *call);

typedef struct backend_kernel {
    kernel_run *run;              /* NULL for a kernel that the back end lacks. */
    kernel_prepare *prepare;      /* Optional. */
    void (*release)(void *state); /* Frees a state that is not NULL, even after a failure. */
} backend_kernel;

typedef struct device_options {
    int thread_count;
    unsigned cpu_features; /* Those that the back end may use. */
    int number;            /* Of the device, modulo their count. */
} device_options;

typedef struct device_description {
    int count;
    char text[160]; /* Such as "oneDNN 2.6.3". */
} device_description;

typedef struct backend {
    const char *pare_version;      /* A plug-in serves only the release that it was built with. */
    const char *device_title;      /* For messages: "the GPU". */
    const char *emulation_warning; /* What it means that a call is_emulated. */

    /* Its convolutions take filters, and give their gradient, in the type of the activations; and
     * they take no bias. Otherwise filters are float32. */
    bool has_bare_convolutions;

    /* Fails when there is no such device. */
    pare_status (*describe)(device_description *out, pare_error *error);

    pare_status (*open)(const device_options *options, device **out, pare_error *error);
    void (*close)(device *self);
    bool (*has_fast_bf16)(const device *self);

    /* Fails if the last kernel's prepare or run has. Does not wait for queued work. */
    pare_status (*check)(device *self, pare_error *error);

    /* The contents are undefined. NULL when there is no memory, which `free` accepts. */
    device_buffer *(*allocate)(device *self, size_t bytes);
    void (*free)(device *self, device_buffer *buffer);

    /* The host's side is row-major float32, whatever the tensor's format. A download waits for the
     * work before it, and fails if that has. */
    pare_status (*upload)(device *self, const device_tensor *to, const float *from,
                          pare_error *error);
    pare_status (*download)(device *self, const device_tensor *from, float *to, pare_error *error);

    /* The rest is NULL for a device that does not queue its work. */

    /* Sends data while the queued work runs. The next upload from NULL takes it. */
    pare_status (*upload_ahead)(device *self, const float *from, size_t count, pare_error *error);

    /* The calls between the first two are not run, but kept to be replayed as one. */
    void (*begin_recording)(device *self);
    pare_status (*end_recording)(device *self, device_recording **out, pare_error *error);
    pare_status (*replay)(device *self, device_recording *calls, pare_error *error);
    void (*free_recording)(device_recording *calls);

    backend_kernel kernels[KERNEL_COUNT];
} backend;

/* The one symbol that a plug-in exports. */
PARE_API extern const backend pare_backend;

#endif
