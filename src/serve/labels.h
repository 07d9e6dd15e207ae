/* The names of each output's classes, from the model or from a configuration's label files. */
#ifndef PARE_SERVE_LABELS_H
#define PARE_SERVE_LABELS_H

#include "serve/served_model.h"

/* Line i names class i, as in Triton; but blank lines are passed over if the others are just
 * enough. *names starts as {0}. */
pare_status label_file_read(const char *path, size_t class_count, arena *memory, text_list *names,
                            pare_error *error);

/* Whether those are the names that the model stores. */
bool label_file_agrees(const text_list *names, const model *subject);

/* Sets `labels`, and gives a classifier that stores no names those of its first output. A name is
 * empty where the file has none. Refuses a file that is for another number of classes. */
pare_status served_labels_read(served_model *self, const model_source *source, pare_error *error);

#endif
