/* NumPy's .npy files. */
#ifndef PARE_FORMATS_NPY_H
#define PARE_FORMATS_NPY_H

#include "base/mapped_file.h"
#include "ops/tensor.h"

#include <stdio.h>

/* Starts as {0}. */
typedef struct npy_file {
    tensor array; /* Row-major and aligned for its type, however it was stored. Read only. */
    mapped_file mapping;
    void *copy;
} npy_file;

/* Maps the file, so a large one costs little memory. On failure *out is left as {0}. */
pare_status npy_read(const char *path, npy_file *out, pare_error *error);
void npy_release(npy_file *file);

/* Writes atomically. NumPy has every type but bfloat16. */
pare_status npy_write(const char *path, const tensor *array, pare_error *error);

/* For a table of floats whose rows follow as they come. Its length is the same for any sizes, so
 * it can be written again at the end. */
void npy_write_table_header(FILE *stream, size_t row_count, size_t column_count);

#endif
