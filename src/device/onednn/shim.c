/* oneDNN 2 describes an operation in a structure and then asks for a primitive; oneDNN 3 does both
 * in one call, and its memory descriptors are handles. */
#include "device/onednn/shim.h"

enum {
    SOURCE,
    WEIGHTS,
    BIAS,
    DESTINATION,
    TENSOR_COUNT
};

#define CONV_WINDOW(conv) (conv)->strides, (conv)->gaps, (conv)->pads_begin, (conv)->pads_end

typedef struct conv_request {
    dnnl_engine_t engine;
    const shim_conv *conv;
    shim_layout layouts[TENSOR_COUNT];
    const_dnnl_primitive_attr_t attributes;
    const_dnnl_primitive_desc_t forward; /* The hint that a gradient needs. */
} conv_request;

#if DNNL_VERSION_MAJOR >= 3

static dnnl_status_t layout_init_by_tag(dnnl_memory_desc_t *layout, const shim_tensor *array) {
    return dnnl_memory_desc_create_with_tag(layout, array->rank, array->dims, array->type,
                                            array->tag);
}

static shim_layout layout_view(const dnnl_memory_desc_t *layout) {
    return *layout;
}

static void layout_release(const dnnl_memory_desc_t *layout) {
    dnnl_memory_desc_destroy(*layout);
}

static dnnl_status_t describe_pass(const conv_request *request, kernel_kind kind,
                                   dnnl_primitive_desc_t *out) {
    const shim_layout *layouts = request->layouts;
    if (kind == KERNEL_CONV) {
        return dnnl_convolution_forward_primitive_desc_create(
            out, request->engine, dnnl_forward_training, dnnl_convolution_direct, layouts[SOURCE],
            layouts[WEIGHTS], layouts[BIAS], layouts[DESTINATION], CONV_WINDOW(request->conv),
            request->attributes);
    }
    if (kind == KERNEL_CONV_INPUT_GRADIENT) {
        return dnnl_convolution_backward_data_primitive_desc_create(
            out, request->engine, dnnl_convolution_direct, layouts[SOURCE], layouts[WEIGHTS],
            layouts[DESTINATION], CONV_WINDOW(request->conv), request->forward,
            request->attributes);
    }
    return dnnl_convolution_backward_weights_primitive_desc_create(
        out, request->engine, dnnl_convolution_direct, layouts[SOURCE], layouts[WEIGHTS], NULL,
        layouts[DESTINATION], CONV_WINDOW(request->conv), request->forward, request->attributes);
}

#else

static dnnl_status_t layout_init_by_tag(dnnl_memory_desc_t *layout, const shim_tensor *array) {
    return dnnl_memory_desc_init_by_tag(layout, array->rank, array->dims, array->type, array->tag);
}

static shim_layout layout_view(const dnnl_memory_desc_t *layout) {
    return layout;
}

static void layout_release(const dnnl_memory_desc_t *layout) {
    (void)layout;
}

static dnnl_status_t describe_pass(const conv_request *request, kernel_kind kind,
                                   dnnl_primitive_desc_t *out) {
    const shim_layout *layouts = request->layouts;
    dnnl_convolution_desc_t operation;
    dnnl_status_t status;
    if (kind == KERNEL_CONV) {
        status = dnnl_dilated_convolution_forward_desc_init(
            &operation, dnnl_forward_training, dnnl_convolution_direct, layouts[SOURCE],
            layouts[WEIGHTS], layouts[BIAS], layouts[DESTINATION], CONV_WINDOW(request->conv));
    } else if (kind == KERNEL_CONV_INPUT_GRADIENT) {
        status = dnnl_dilated_convolution_backward_data_desc_init(
            &operation, dnnl_convolution_direct, layouts[SOURCE], layouts[WEIGHTS],
            layouts[DESTINATION], CONV_WINDOW(request->conv));
    } else {
        status = dnnl_dilated_convolution_backward_weights_desc_init(
            &operation, dnnl_convolution_direct, layouts[SOURCE], layouts[WEIGHTS], NULL,
            layouts[DESTINATION], CONV_WINDOW(request->conv));
    }
    if (status != dnnl_success) {
        return status;
    }
    return dnnl_primitive_desc_create(out, &operation, request->attributes, request->engine,
                                      request->forward);
}

#endif

static dnnl_status_t layout_init(dnnl_memory_desc_t *layout, const shim_tensor *array) {
    if (array->places == NULL) {
        return layout_init_by_tag(layout, array);
    }
    dnnl_memory_desc_t unmoved;
    dnnl_status_t status = layout_init_by_tag(&unmoved, array);
    if (status == dnnl_success) {
        status = dnnl_memory_desc_permute_axes(layout, layout_view(&unmoved), array->places);
        layout_release(&unmoved);
    }
    return status;
}

dnnl_status_t shim_memory_create(dnnl_engine_t engine, const shim_tensor *array,
                                 dnnl_memory_t *out) {
    dnnl_memory_desc_t layout;
    dnnl_status_t status = layout_init(&layout, array);
    if (status == dnnl_success) {
        status = dnnl_memory_create(out, layout_view(&layout), engine, DNNL_MEMORY_NONE);
        layout_release(&layout);
    }
    return status;
}

/* Describes one pass of `conv`, whose tensors may differ from those of the hint. */
static dnnl_status_t describe_with(conv_request request, const shim_conv *conv,
                                   dnnl_primitive_desc_t *out) {
    const shim_tensor *tensors[] = {&conv->source, &conv->weights, &conv->bias, &conv->destination};
    dnnl_memory_desc_t layouts[TENSOR_COUNT];
    dnnl_status_t status = dnnl_success;
    request.conv = conv;
    for (int i = 0; i < TENSOR_COUNT && status == dnnl_success; i++) {
        if (tensors[i]->rank > 0) {
            status = layout_init(&layouts[i], tensors[i]);
            request.layouts[i] = status == dnnl_success ? layout_view(&layouts[i]) : NULL;
        }
    }
    if (status == dnnl_success) {
        status = describe_pass(&request, conv->kind, out);
    }
    for (int i = 0; i < TENSOR_COUNT; i++) {
        if (request.layouts[i] != NULL) {
            layout_release(&layouts[i]);
        }
    }
    return status;
}

dnnl_status_t shim_conv_describe(dnnl_engine_t engine, const shim_conv *conv,
                                 dnnl_primitive_desc_t *out) {
    dnnl_primitive_attr_t attributes;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    if (status != dnnl_success) {
        return status;
    }
    conv_request request = {.engine = engine, .attributes = attributes};
    dnnl_primitive_desc_t forward = NULL;
    status = dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    if (status == dnnl_success && conv->kind != KERNEL_CONV) {
        /* A weight gradient is float32 even where the forward pass has bf16 weights. */
        shim_conv hint = *conv;
        hint.kind = KERNEL_CONV;
        hint.weights.type = conv->source.type;
        status = describe_with(request, &hint, &forward);
        request.forward = forward;
    }
    if (status == dnnl_success) {
        status = describe_with(request, conv, out);
    }
    if (forward != NULL) {
        dnnl_primitive_desc_destroy(forward);
    }
    dnnl_primitive_attr_destroy(attributes);
    return status;
}
