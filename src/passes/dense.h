/* Brings Gemm to the one form that the kernels, the quantizer and the pruner's refitting take. */
#ifndef PARE_PASSES_DENSE_H
#define PARE_PASSES_DENSE_H

#include "runtime/model.h"

/* Makes each Gemm with constant weights a plain dense layer: x W + b, with one constant bias for
 * each filter. Training leaves a Gemm as it is, as alpha and beta scale its gradients too. Leaves
 * the graph inferred at a batch of one. */
pare_status pass_make_dense_layers_plain(model *subject, pare_error *error);

#endif
