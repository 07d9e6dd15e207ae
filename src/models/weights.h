/* Pretrained weights, loaded by their PyTorch names. */
#ifndef PARE_MODELS_WEIGHTS_H
#define PARE_MODELS_WEIGHTS_H

#include "models/architecture.h"

/* Starts as {0}. */
typedef struct pretrained_model {
    model network;
    const architecture *design;
    size_t class_count;
} pretrained_model;

/* Builds a model from a safetensors file or a PyTorch checkpoint. The architecture's tensors may be
 * of any float type, and their names may share a prefix, such as "module."; no other tensor may
 * have that prefix. The file decides the naming, the channels and the class count; when out->design
 * is NULL it decides that too. With a classifier's weights, a design for another task
 * gives way to its backbone. A size of 0 takes the default. On failure the network stays {0}. */
pare_status weights_build_model(const char *path, int width, int height, pretrained_model *out,
                                pare_error *error);

#endif
