/* Attention. */
#include "runtime/layers/layers.h"

const layer_type attention_layer = {"attention", NULL, NULL, NULL};
