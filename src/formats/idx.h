/* IDX, the format of MNIST and its kin: arrays of unsigned bytes. */
#ifndef PARE_FORMATS_IDX_H
#define PARE_FORMATS_IDX_H

#include "base/mapped_file.h"

#define IDX_RANK_LIMIT 4

/* Starts as {0}. */
typedef struct idx_file {
    int rank;
    size_t dims[IDX_RANK_LIMIT];
    const uint8_t *data;
    mapped_file mapping;
} idx_file;

/* Maps the file. One that gzip packed is first unpacked into a nameless file in TMPDIR.
 * On failure *out is left as {0}. */
pare_status idx_read(const char *path, idx_file *out, pare_error *error);
void idx_release(idx_file *file);

#endif
