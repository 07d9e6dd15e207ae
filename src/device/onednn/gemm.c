/* Matrix products. They are a small part of a convolutional network, so they stay in float32. */
#include "device/onednn/device.h"

#include <string.h>

pare_status gemm_run(device *self, const kernel_call *call, pare_error *error) {
    (void)self;
    const int64_t *x_dims = call->operands[ROLE_X].shape.dims;
    const int64_t rows = call->operands[ROLE_Y].shape.dims[0];
    const int64_t columns = call->operands[ROLE_Y].shape.dims[1];
    const int64_t depth = x_dims[call->transposes_x ? 0 : 1];
    const float *bias = operand_memory(call, ROLE_BIAS);
    float *y = operand_memory(call, ROLE_Y);
    for (int64_t row = 0; bias != NULL && row < rows; row++) {
        memcpy(y + row * columns, bias, (size_t)columns * sizeof *y);
    }
    dnnl_status_t status = dnnl_sgemm(
        call->transposes_x ? 'T' : 'N', call->transposes_weights ? 'T' : 'N', rows, columns, depth,
        call->alpha, operand_memory(call, ROLE_X), x_dims[1], operand_memory(call, ROLE_WEIGHTS),
        call->operands[ROLE_WEIGHTS].shape.dims[1], bias == NULL ? 0 : call->beta, y, columns);
    return dnnl_check(status, "multiply matrices", error);
}
