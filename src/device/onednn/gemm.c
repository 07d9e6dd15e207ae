/* Matrix products. They are a small part of a convolutional network, so they stay in float32. */
#include "device/onednn/device.h"

#include <string.h>

void gemm_run(device *self, const kernel_call *call) {
    const gemm_params *gemm = call->params;
    const float *bias = tensor_memory(&gemm->bias);
    float *y = tensor_memory(&gemm->y);
    for (int64_t row = 0; bias != NULL && row < gemm->rows; row++) {
        memcpy(y + row * gemm->columns, bias, (size_t)gemm->columns * sizeof *y);
    }
    const dnnl_status_t status = dnnl_sgemm(
        gemm->transposes_x ? 'T' : 'N', gemm->transposes_weights ? 'T' : 'N', gemm->rows,
        gemm->columns, gemm->depth, gemm->alpha, tensor_memory(&gemm->x), gemm->x.shape.dims[1],
        tensor_memory(&gemm->weights), gemm->weights.shape.dims[1], gemm->beta, y, gemm->columns);
    self->status = dnnl_check(status, "multiply matrices", &self->failure);
}
