/* From a call's parameters to addresses, for back ends whose buffers are addresses. */
#ifndef PARE_DEVICE_OPERANDS_H
#define PARE_DEVICE_OPERANDS_H

#include "device/backend.h"
#include "device/kernel_math.h"
#include "ops/half.h"

/* These two give NULL for a tensor that is left out. */
static inline void *tensor_element(const device_tensor *array, int64_t index) {
    return array->region == NULL ? NULL
                                 : (char *)array->region->buffer + array->region->offset_bytes +
                                       index * (int64_t)type_bytes(array->format.type);
}

static inline void *tensor_memory(const device_tensor *array) {
    return tensor_element(array, 0);
}

/* Moments about one of the pixels take one pass, and do not cancel when the mean is large. This one
 * is near the middle of an image, where the padding does not reach. */
static inline int64_t central_pixel(const device_tensor *x) {
    const int64_t *dims = x->shape.dims;
    return x->format.layout == DEVICE_LAYOUT_PLAIN ? 0 : dims[2] / 2 * dims[3] + dims[3] / 2;
}

/* What one of batch norm's four kernels passes over. */
typedef struct channel_view {
    const device_tensor *data;
    bool has_channels; /* Else the call has no vector over them, and any grouping will do. */
} channel_view;

static inline channel_view channel_view_of(const kernel_call *call) {
    if (call->kind == KERNEL_NORMALIZE) {
        const normalize_params *norm = call->params;
        return (channel_view){&norm->x, norm->bias.region != NULL};
    }
    if (call->kind == KERNEL_GATE_AND_SUM) {
        const gate_params *gate = call->params;
        return (channel_view){&gate->dy, gate->dbias.region != NULL};
    }
    return (channel_view){call->kind == KERNEL_STATISTICS
                              ? &((const statistics_params *)call->params)->x
                              : &((const normalize_gradient_params *)call->params)->dy,
                          true};
}

/* For KERNEL_NORMALIZE or its gradient. */
static inline blend_operands blend_operands_of(const kernel_call *call) {
    if (call->kind == KERNEL_NORMALIZE) {
        const normalize_params *norm = call->params;
        return (blend_operands){.x = tensor_memory(&norm->x),
                                .addend = tensor_memory(&norm->addend),
                                .y = tensor_memory(&norm->y),
                                .scale = tensor_memory(&norm->scale),
                                .bias = tensor_memory(&norm->bias),
                                .mean = tensor_memory(&norm->mean),
                                .variance = tensor_memory(&norm->variance),
                                .epsilon = norm->epsilon,
                                .low = norm->low,
                                .high = norm->high};
    }
    const normalize_gradient_params *norm = call->params;
    return (blend_operands){.x = tensor_memory(&norm->dy),
                            .addend = tensor_memory(&norm->x),
                            .y = tensor_memory(&norm->dx),
                            .scale = tensor_memory(&norm->scale),
                            .mean = norm->x.region == NULL ? NULL : tensor_memory(&norm->mean),
                            .variance = tensor_memory(&norm->variance),
                            .dscale = tensor_memory(&norm->dscale),
                            .dbias = tensor_memory(&norm->dbias),
                            .epsilon = norm->epsilon,
                            .low = -INFINITY,
                            .high = INFINITY};
}

/* A clamped y holds the bound as it was rounded. */
static inline float bound_in(const device_tensor *array, float bound) {
    return array->format.type == PARE_BFLOAT16 ? bfloat16_widen(bfloat16_narrow(bound)) : bound;
}

static inline gate_operands gate_operands_of(const gate_params *gate) {
    return (gate_operands){.dy = tensor_memory(&gate->dy),
                           .addend = tensor_memory(&gate->addend),
                           .y = tensor_memory(&gate->y),
                           .x = tensor_memory(&gate->x),
                           .mean = tensor_memory(&gate->mean),
                           .dx = tensor_memory(&gate->dx),
                           .low = bound_in(&gate->dy, gate->low),
                           .high = bound_in(&gate->dy, gate->high)};
}

static inline map_operands map_operands_of(const map_params *map) {
    return (map_operands){tensor_memory(&map->x), tensor_memory(&map->dy),
                          tensor_memory(&map->output), tensor_memory(&map->range), map->activation};
}

static inline update_job update_job_of(const update_params *update) {
    return (update_job){.count = shape_count(&update->weights.shape),
                        .rates = tensor_memory(&update->rates),
                        .is_regularized = update->is_regularized,
                        .rate_factor = update->rate_factor,
                        .gradient = tensor_memory(&update->gradient),
                        .pruned = tensor_memory(&update->pruned),
                        .weights = tensor_memory(&update->weights),
                        .momentum = tensor_memory(&update->momentum),
                        .squares = tensor_memory(&update->squares)};
}

#endif
