/* A segmenter in the manner of U-Net (Ronneberger, Fischer and Brox, 2015). */
#ifndef PARE_MODELS_FAMILIES_UNET_H
#define PARE_MODELS_FAMILIES_UNET_H

#include "models/families/backbone.h"

/* Its input's sides are multiples of this, so that each stage is half of the one before it. */
#define UNET_SIDE_STEP 32

/* The output is logits [N, classes, height, width]. */
head_builder unet_build;

#endif
