/* Picks oneDNN's primitive for a pass of a convolution. */
#ifndef PARE_DEVICE_ONEDNN_CONV_CHOICE_H
#define PARE_DEVICE_ONEDNN_CONV_CHOICE_H

#include "device/onednn/device.h"
#include "device/onednn/shim.h"

#define CONV_TENSOR_COUNT 3

/* For the source, the weights and the destination: oneDNN's names, and which of them is written. */
typedef struct conv_pass {
    int arguments[CONV_TENSOR_COUNT];
    int written;
} conv_pass;

typedef struct conv_choice {
    dnnl_primitive_desc_t description; /* For the caller to destroy. */
    const conv_pass *pass;
    const device_tensor *tensors[CONV_TENSOR_COUNT]; /* What stands at each of the three. */
    shim_conv own;   /* Our tensors, as that primitive must see them. */
    bool is_widened; /* It computes a bf16 call in float32. */
} conv_choice;

/* The choice follows from shapes and the CPU, never from a timing, so that runs repeat exactly. */
pare_status conv_choose(const device *self, const kernel_call *call, conv_choice *out,
                        pare_error *error);

#endif
