/* Blueoil's networks, which are laid out for low-bit kernels: they change size by SpaceToDepth and
 * DepthToSpace alone. These are their float forms. */
#ifndef PARE_MODELS_LMNET_H
#define PARE_MODELS_LMNET_H

#include "models/backbone.h"

typedef graph_value *network_builder(layer_builder *builder, const void *variant,
                                     graph_value *input, int class_count);

network_builder lmnet_build, lm_resnet_build, lm_segnet_build;

/* LMFYolo up to its last features, and what makes a detector of that. */
network_builder lmf_yolo_build;
head_builder lmf_yolo_add_heads;

#endif
