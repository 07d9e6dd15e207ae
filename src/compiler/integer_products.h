/* Brings ConvInteger and MatMulInteger onto the engine's integer layers. */
#ifndef PARE_COMPILER_INTEGER_PRODUCTS_H
#define PARE_COMPILER_INTEGER_PRODUCTS_H

#include "ops/graph.h"

/* Rewrites those with constant weights whose sums are cast to floats, as dynamic quantization has
 * them. Takes and leaves an inferred graph. */
pare_status lower_integer_products(graph *network, pare_error *error);

#endif
