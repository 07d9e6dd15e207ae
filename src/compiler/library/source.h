/* Writes a model as C that needs no flags, no other files, and only libc and libm. */
#ifndef PARE_COMPILER_LIBRARY_SOURCE_H
#define PARE_COMPILER_LIBRARY_SOURCE_H

#include "compiler/library/usage.h"

#define LIBRARY_NAME_LIMIT 64
#define LIBRARY_FILE_LIMIT 8

typedef struct library_request {
    const pare_engine *engine;
    const char *name; /* Starts the names of its files and functions. */
    library_target target;
    int batch_size; /* At which it is to be fastest. */
    int image_side_limit;
    bool has_threads;

    /* Keeps the weights in a file that the assembler reads, which is far quicker than C is, but
     * builds only from within the folder. */
    bool has_binary_weights;
} library_request;

typedef struct library_files {
    const char *names[LIBRARY_FILE_LIMIT]; /* The header first. */
    size_t count;
    size_t engine_bytes;
} library_files;

/* Fails for a name that is no C identifier, or whose functions would clash with the runtime's. */
pare_status library_check_name(const char *name, pare_error *error);

/* The names in *out lie in `memory`. */
pare_status library_write_source(const library_request *request, const char *folder, arena *memory,
                                 library_files *out, pare_error *error);

#endif
