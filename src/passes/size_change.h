/* Guards a change of the size of a model's images. Exporters write the old size into the graph,
 * where it may raise no error at the new one and still ruin the outputs. */
#ifndef PARE_PASSES_SIZE_CHANGE_H
#define PARE_PASSES_SIZE_CHANGE_H

#include "runtime/model.h"

typedef struct size_change {
    model before; /* Inferred at the old size; its graph is NULL if that is not known. */
} size_change;

/* Call it before the size changes. Pooling over a whole map becomes global pooling, which goes on
 * doing that at any size. End the change whether or not this succeeds. */
pare_status size_change_begin(size_change *self, model *subject, pare_error *error);

/* `status` is that of the change itself, and is passed on. After a change that worked, this leaves
 * the model inferred as model_infer_typical does, and fails if a Reshape now mixes axes that it
 * kept apart, such as pixels and the batch. */
pare_status size_change_end(size_change *self, model *subject, pare_status status,
                            pare_error *error);

#endif
