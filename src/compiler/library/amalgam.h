/* Joins embedded files into one C file. */
#ifndef PARE_COMPILER_LIBRARY_AMALGAM_H
#define PARE_COMPILER_LIBRARY_AMALGAM_H

#include "compiler/library/usage.h"

#include <stdio.h>

typedef struct amalgam {
    FILE *out;
    arena *memory;
    const char *name; /* Takes the place of @NAME@. */

    /* With this, all that the files declare becomes static, so that two libraries can be linked
     * together; and an operator, layer or method that is not used is defined as zeros, so that the
     * compiler drops its code. */
    const library_usage *usage;

    name_map included; /* Starts as {0}. */
} amalgam;

/* Writes a file, with the embedded files that it includes in their places. */
void amalgam_add(amalgam *self, const char *path);

/* The same for every C file of the folder, but one, which may be NULL. */
void amalgam_add_folder(amalgam *self, const char *folder, const char *except);

/* Whether an embedded file has a function or a type of this name. */
bool amalgam_declares(const char *identifier);

#endif
