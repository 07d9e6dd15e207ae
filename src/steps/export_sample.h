/* The folder of `pare export --sample`: test data for another runtime. */
#ifndef PARE_STEPS_EXPORT_SAMPLE_H
#define PARE_STEPS_EXPORT_SAMPLE_H

#include "compiler/observer.h"

/* Runs the source's first batch, and writes the inputs, the outputs and each node's results as .npy
 * files, with an index. */
pare_status export_write_sample(model *subject, const sample_source *source, int thread_count,
                                const char *folder, pare_error *error);

#endif
