/* The runtime's own source and the library's templates, which the build puts into this program. */
#ifndef PARE_COMPILER_LIBRARY_EMBEDDED_H
#define PARE_COMPILER_LIBRARY_EMBEDDED_H

typedef struct embedded_file {
    const char *path; /* As #include spells it. */
    const char *text;
} embedded_file;

/* Ends with {0}. */
extern const embedded_file embedded_files[];

#endif
