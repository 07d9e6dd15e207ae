/* A file as memory, so that only the parts in use take any. */
#ifndef PARE_BASE_MAPPED_FILE_H
#define PARE_BASE_MAPPED_FILE_H

#include "base/error.h"

/* Starts as {0}. Read only; data is NULL for an empty file. */
typedef struct mapped_file {
    uint8_t *data;
    size_t size;
} mapped_file;

/* Errors name the path. */
pare_status mapped_file_open(const char *path, mapped_file *out, pare_error *error);

/* The same for an open file, which the caller may then close. */
pare_status mapped_file_from_descriptor(int descriptor, const char *path, mapped_file *out,
                                        pare_error *error);

/* Gives back the memory of a part, which is read again when it is next used. Does nothing to memory
 * outside the file. */
void mapped_file_evict(const mapped_file *file, const void *start, size_t size);

void mapped_file_release(mapped_file *file);

#endif
