/* The calls in which oneDNN 2 and oneDNN 3 differ. */
#ifndef PARE_DEVICE_ONEDNN_SHIM_H
#define PARE_DEVICE_ONEDNN_SHIM_H

#include "device/backend.h"

#include <dnnl.h>

/* A borrowed memory descriptor. */
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t shim_layout;
#else
typedef const dnnl_memory_desc_t *shim_layout;
#endif

typedef struct shim_tensor {
    int rank; /* 0 for one that is left out. */
    dnnl_dims_t dims;
    dnnl_data_type_t type;
    dnnl_format_tag_t tag;
    const int *places; /* Where each of these axes then moves to; NULL when they stay. */
} shim_tensor;

/* In a gradient, a tensor stands for its own gradient where the pass needs that. */
typedef struct shim_conv {
    kernel_kind kind;
    shim_tensor source;
    shim_tensor weights;
    shim_tensor bias;
    shim_tensor destination;
    dnnl_dims_t strides;
    dnnl_dims_t gaps; /* oneDNN counts dilation from 0. */
    dnnl_dims_t pads_begin;
    dnnl_dims_t pads_end;
} shim_conv;

/* A memory object that has no data yet. */
dnnl_status_t shim_memory_create(dnnl_engine_t engine, const shim_tensor *array,
                                 dnnl_memory_t *out);

/* The best primitive for the pass, with a scratchpad that the caller provides. */
dnnl_status_t shim_conv_describe(dnnl_engine_t engine, const shim_conv *conv,
                                 dnnl_primitive_desc_t *out);

#endif
