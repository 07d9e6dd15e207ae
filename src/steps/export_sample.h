/* The folder of `pare export --sample`: test data for another runtime. */
#ifndef PARE_STEPS_EXPORT_SAMPLE_H
#define PARE_STEPS_EXPORT_SAMPLE_H

#include "compiler/observer.h"
#include "workflow/step.h"

/* Runs the source's first batch, and writes the inputs, the outputs and each node's results as .npy
 * files, with an index. */
pare_status export_write_sample(const step_call *call, model *subject, const sample_source *source,
                                pare_error *error);

#endif
