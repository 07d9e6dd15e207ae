/* The files beneath a folder, by their paths from it. Removing files by name, and never a whole
 * folder, leaves alone whatever the user has put among them. */
#ifndef PARE_DATA_FOLDER_FILES_H
#define PARE_DATA_FOLDER_FILES_H

#include "data/listing.h"

/* Appends the names of all that is no folder, hidden files and links too. With `patterns`, a list
 * of shell patterns that ends with NULL, it takes only those that match one or lie in a folder that
 * does. A missing folder has none. */
pare_status folder_find_files(const char *folder, const char *const *patterns, arena *memory,
                              text_list *names, pare_error *error);

/* Removes one file, and the folders beneath `folder` that this leaves empty. */
pare_status folder_remove_file(const char *folder, const char *name, pare_error *error);

/* The same for each file that folder_find_files finds. */
pare_status folder_remove_matching(const char *folder, const char *const *patterns,
                                   pare_error *error);

/* Moves a file to the same name in another folder, and makes the folders on its way. */
pare_status folder_move_file(const char *from, const char *name, const char *to, pare_error *error);

#endif
