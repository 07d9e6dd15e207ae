/* All the files that an input stands for, and their fingerprint. */
#ifndef PARE_JOBS_FILES_INPUT_FILES_H
#define PARE_JOBS_FILES_INPUT_FILES_H

#include "data/listing.h"
#include "models/fingerprint.h"

/* Appends what is read along with an input though it lies outside it: a model's external data and
 * configuration, or the folders that a data set points to. Some may not exist. */
pare_status input_list_parts(const char *path, arena *memory, text_list *parts, pare_error *error);

/* A file counts by its content, and a folder by the files beneath it, but for hidden ones and run
 * folders. In a large folder, photos count by their size and time; labels and masks never do.
 * `ignored` may be NULL. It has resolved paths that folders leave out, along with what is named
 * after them, such as a model's checkpoint. */
pare_status hasher_add_path(hasher *hash, const char *path, const text_list *ignored,
                            pare_error *error);

/* The same with the input's parts. */
pare_status hasher_add_input(hasher *hash, const char *path, const text_list *ignored,
                             pare_error *error);

/* Whether any of the input's files was modified after the other file. */
pare_status input_is_newer(const char *path, const char *other, bool *is_newer, pare_error *error);

#endif
