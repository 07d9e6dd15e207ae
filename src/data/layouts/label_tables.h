/* Compares folders with a table that gives each image a class, in CSV or in lines of JSON. */
#ifndef PARE_DATA_LAYOUTS_LABEL_TABLES_H
#define PARE_DATA_LAYOUTS_LABEL_TABLES_H

#include "data/listing.h"

/* Sets *out to a folder whose images have several classes in the table, so that it cannot be a
 * class itself. It is NULL if there is none, or if the file is no such table. */
pare_status label_table_find_mixed(const char *path, const folder_listing *folders,
                                   size_t folder_count, const char **out, pare_error *error);

#endif
