/* The names of each output's classes, from the model or from a configuration's label files. */
#ifndef PARE_SERVE_LABELS_H
#define PARE_SERVE_LABELS_H

#include "serve/served_model.h"

/* Sets `labels`, and gives a classifier that stores no names those of its first output. A name is
 * empty where the file has none. */
pare_status served_labels_read(served_model *self, const model_source *source, pare_error *error);

#endif
