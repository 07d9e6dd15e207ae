/* Almost any folder of folders could be read as classes, and any folder as images without labels.
 * These look for signs that it is something else, which pare cannot read. */
#ifndef PARE_DATA_LAYOUTS_DOUBTS_H
#define PARE_DATA_LAYOUTS_DOUBTS_H

#include "data/layouts/layout.h"
#include "data/listing.h"

/* Whether at least half of the folders have a split in their names, and not all the same one. */
bool folders_are_splits(const text_list *folders);

/* Whether the name is one such as "images" or "data", which says nothing of a class. */
bool name_is_of_container(const char *path);

/* Fails if the folder has masks that no layout could use, which must not pass for pictures. */
pare_status doubts_refuse_masks(dataset *data, const folder_listing *folder, pare_error *error);

/* Sets *doubt to why the folders in this one are no classes, or to NULL. */
pare_status doubts_about_classes(dataset *data, const folder_listing *folder, const char **doubt,
                                 pare_error *error);

/* Sets data->doubt if files at the top, or beside the images, seem to label them. */
pare_status doubts_about_plain_images(dataset *data, pare_error *error);

/* Compares folders with a table that gives each image a class, in CSV or in lines of JSON. Sets
 * *out to a folder whose images have several classes in the table, so that it cannot be a class
 * itself. It is NULL if there is none, or if the file is no such table. */
pare_status label_table_find_mixed(const char *path, const folder_listing *folders,
                                   size_t folder_count, const char **out, pare_error *error);

#endif
