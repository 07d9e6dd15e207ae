/* What steps assume of a model that somebody else exported. */
#ifndef PARE_STEPS_MODEL_DEFAULTS_H
#define PARE_STEPS_MODEL_DEFAULTS_H

#include "runtime/model.h"

/* Gives the preprocessing that the model stores. Without any, gives ImageNet's at the size and in
 * the layout of the model's input, 224 where that is dynamic, and logs a note that says so. Fails
 * for a model that does not take one batch of images. `path` is for messages.
 * `out` may be the model's own field. */
pare_status step_model_preprocess(const model *subject, const char *path, preprocess_spec *out,
                                  pare_error *error);

/* The same without a word to the user. */
pare_status model_preprocess_or_default(const model *subject, preprocess_spec *out,
                                        pare_error *error);

/* Stores that in the model if it takes images, and else leaves it. Without a path there is no note.
 */
void model_assume_preprocess(model *subject, const char *path);

/* For a model that is to run at whatever size its callers choose: gives each dynamic axis that is
 * no image's, and has no usual size, one at which to check the graph. It fits input_sizer. */
pare_status inputs_assume_sizes(void *unused, graph *network, pare_error *error);

/* That note, in the form of the options that would change it. */
void preprocess_announce(const char *path, const char *remedy, const preprocess_spec *spec);

#endif
