/* Layouts in which one file holds the boxes of a whole split. */
#ifndef PARE_DATA_LAYOUTS_TABLES_H
#define PARE_DATA_LAYOUTS_TABLES_H

#include "data/layouts/pairs.h"

typedef struct table_format {
    const char *extension;
    const char *marks[3];  /* Text that such a file holds. */
    size_t searched_bytes; /* From its start. */
} table_format;

/* Looks in the folder, in its "annotations", and in those of its splits. A file's split is in its
 * own name or its folder's. A source's images are the top folder. */
pare_status tables_find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error);

#endif
