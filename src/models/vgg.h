/* VGG-16 (Simonyan and Zisserman, 2015), without dropout. */
#ifndef PARE_MODELS_VGG_H
#define PARE_MODELS_VGG_H

#include "models/layers.h"

/* The first dense layer reads the last maps at whatever size they have. */
graph_value *vgg_build(layer_builder *builder, const void *variant, graph_value *input,
                       int class_count);

#endif
