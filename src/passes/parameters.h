/* Undoes what exporters do to parameters, for the steps that change them. */
#ifndef PARE_PASSES_PARAMETERS_H
#define PARE_PASSES_PARAMETERS_H

#include "runtime/model.h"

/* Parameters that reach their layer through a Transpose or a view become constants of the new
 * shape. Vectors that were merged because they were equal, as a new batch norm's are, are separated
 * again; layers that share their weights go on sharing their bias. Leaves the model inferred. */
pare_status pass_expose_parameters(model *subject, pare_error *error);

#endif
