/* Builds a library's source with a C compiler. */
#ifndef PARE_COMPILER_LIBRARY_BUILD_H
#define PARE_COMPILER_LIBRARY_BUILD_H

#include "compiler/library/source.h"

typedef struct build_options {
    const char *compiler; /* NULL for cc, or the cross compiler that Debian has for the target. */
    const char *log_path;
    double timeout_seconds;
    int thread_count;
} build_options;

/* `files` are the sources in the folder, and become the header, the .a, the .so and the .tar. After
 * a failure, the end of the log is shown as notes. */
pare_status library_build(const library_request *request, const build_options *options,
                          const char *folder, arena *memory, library_files *files,
                          pare_error *error);

#endif
