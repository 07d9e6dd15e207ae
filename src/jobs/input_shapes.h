/* Gives sizes to a model's dynamic axes, from texts such as "1x3x480x640" or "NAME=1x3x480x640". */
#ifndef PARE_JOBS_INPUT_SHAPES_H
#define PARE_JOBS_INPUT_SHAPES_H

#include "jobs/optional.h"
#include "ops/graph.h"

/* Makes them the inputs' usual shapes. One without a name is for the input of its own number. */
pare_status inputs_apply_shapes(text_span texts, graph *network, pare_error *error);

/* The same, but the shapes become the declared ones, whatever those were. The batch axis is kept.
 */
pare_status inputs_impose_shapes(text_span texts, graph *network, pare_error *error);

/* For a model that is to run at whatever size its callers choose: gives each dynamic axis that is
 * no image's, and has no usual size, one at which to check the graph. It fits input_sizer. */
pare_status inputs_assume_sizes(void *unused, graph *network, pare_error *error);

#endif
