/* A model with a dynamic batch asks for the shapes of many tensors. Where those are floats next to
 * a conversion, that would keep the conversion from being fused. */
#ifndef PARE_COMPILER_SHAPE_READERS_H
#define PARE_COMPILER_SHAPE_READERS_H

#include "ops/graph.h"

/* Has such Shape nodes read the bytes instead. Afterwards, any node that reads only a shape
 * may be given a tensor of another type. Takes and leaves an inferred graph. */
pare_status shape_readers_prefer_bytes(graph *network, pare_error *error);

#endif
