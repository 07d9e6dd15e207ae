/* The label files that a Triton configuration names. */
#ifndef PARE_SERVE_LABELS_H
#define PARE_SERVE_LABELS_H

#include "data/listing.h"
#include "runtime/model.h"

/* Line i names class i, as in Triton; but blank lines are passed over if the others are just
 * enough. *names starts as {0}. */
pare_status label_file_read(const char *path, size_t class_count, arena *memory, text_list *names,
                            pare_error *error);

/* Whether those are the names that the model stores. */
bool label_file_agrees(const text_list *names, const model *subject);

#endif
