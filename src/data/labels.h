/* Files that list classes, one on each line. */
#ifndef PARE_DATA_LABELS_H
#define PARE_DATA_LABELS_H

#include "data/listing.h"

/* The labels file of a data set's folder, or NULL. */
const char *labels_find(const folder_listing *top);

/* Appends the names; the file must be UTF-8. A line that starts with a WordNet id, as "n01440764
 * tench" does, gives that id, which is what ImageNet's folders are called. */
pare_status labels_read(const char *path, arena *memory, text_list *names, pare_error *error);

#endif
