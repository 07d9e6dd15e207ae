/* The --shape option, which gives sizes to a model's dynamic axes. */
#ifndef PARE_STEPS_INPUT_SHAPES_H
#define PARE_STEPS_INPUT_SHAPES_H

#include "ops/graph.h"
#include "workflow/step.h"

#define SHAPE_OPTION                                                                               \
    {                                                                                              \
        .name = "shape", .type = OPTION_TEXT, .is_list = true,                                     \
        .help = "the shape of an input whose size is dynamic, as 1x3x480x640 or NAME=1x3x480x640"  \
    }

/* Makes them the inputs' usual shapes. One without a name is for the input of its own number. */
pare_status step_apply_shapes(const step_call *call, graph *network, pare_error *error);

/* The same, but the shapes become the declared ones, whatever those were. The batch axis is kept.
 */
pare_status step_impose_shapes(const step_call *call, graph *network, pare_error *error);

/* From "batch-size" if given; else the size that the model fixes or that --shape gave; else 1. */
pare_status step_batch_size(const step_call *call, const graph *network, int *out,
                            pare_error *error);

/* For a model that is to run at whatever size its callers choose: gives each dynamic axis that is
 * no image's, and has no usual size, one at which to check the graph. It fits input_sizer. */
pare_status inputs_assume_sizes(void *unused, graph *network, pare_error *error);

#endif
