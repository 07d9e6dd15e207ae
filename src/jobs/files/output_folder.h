/* Writes files whose names pare chooses into a folder that may hold the user's own.
 *
 * They are made in a hidden draft, and move into place only when all are whole, and none would
 * replace an input or a file that pare did not write. */
#ifndef PARE_JOBS_FILES_OUTPUT_FOLDER_H
#define PARE_JOBS_FILES_OUTPUT_FOLDER_H

#include "jobs/files/input_guard.h"
#include "jobs/files/written_list.h"

#include <limits.h>

typedef struct output_folder {
    char draft[PATH_MAX]; /* The folder to write into. */

    /* Set these after opening. */
    bool replaces_any;              /* Files that pare did not write are replaced too. */
    const char *const *stale_files; /* Or NULL: patterns for what pare wrote earlier, which is to go
                                       unless it is written again. */
    const char *cure;               /* What a refusal advises, beside moving the file away. */

    char path[PATH_MAX];
    bool is_new;
    input_guard inputs;
    written_list written;
} output_folder;

/* Makes the folder and its draft. `inputs` are the paths that the job reads. Release it whether or
 * not this succeeds; {0} may be released. */
pare_status output_folder_open(output_folder *self, text_span inputs, const char *path,
                               pare_error *error);
void output_folder_release(output_folder *self);

/* Optional, to fail early: whether the draft's file of this name may move into place. */
pare_status output_folder_check(output_folder *self, const char *name, pare_error *error);

pare_status output_folder_commit(output_folder *self, pare_error *error);

/* All of that for one file, whose folder is that of `path`. `write` is given the draft's path. */
typedef pare_status file_writer(const void *user, const char *path, pare_error *error);
pare_status output_file_write(text_span inputs, const char *path, file_writer *write,
                              const void *user, pare_error *error);

#endif
