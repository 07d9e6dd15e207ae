/* Pretrained weights, loaded by their PyTorch names. */
#ifndef PARE_MODELS_WEIGHTS_H
#define PARE_MODELS_WEIGHTS_H

#include "models/architecture.h"

/* Builds a model from a safetensors file, which must hold just the architecture's tensors, in any
 * float type. Their names may share a prefix, such as "module.". The file decides the channels and
 * the class count; when *design is NULL it decides the architecture too, and sets that. A size of
 * 0 takes the default. On failure *out is left as {0}. */
pare_status weights_build_model(const char *path, const architecture **design, int width,
                                int height, model *out, pare_error *error);

#endif
