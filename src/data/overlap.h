/* Keeps images that are in two splits out of one of them. */
#ifndef PARE_DATA_OVERLAP_H
#define PARE_DATA_OVERLAP_H

#include "data/layouts/layout.h"

/* Drops each entry whose file has the same bytes as one of the others, be it the same path, a link
 * or a copy. `other_name` says what those are, such as "the val split". It is an error if nothing
 * is left, or nothing of a class. Data that is read verbatim only gets a warning. */
pare_status dataset_drop_shared(dataset *data, const dataset_entry *others, size_t other_count,
                                const char *other_name, pare_error *error);

/* Removes the entries whose path was set to NULL. */
void dataset_drop_pathless(dataset *data);

#endif
