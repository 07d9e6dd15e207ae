/* Merges the parallel branches of re-parameterizable networks, such as RepVGG, MobileOne and
 * FastViT, which are often exported as they were trained. */
#ifndef PARE_COMPILER_BRANCHES_H
#define PARE_COMPILER_BRANCHES_H

#include "ops/graph.h"

/* A sum of float convolutions of one image, and perhaps of the image itself, with factors and
 * offsets for each channel on the way, becomes one convolution. Results change by float rounding.
 * Takes and leaves an inferred graph. */
pare_status branches_merge(graph *network, pare_error *error);

#endif
