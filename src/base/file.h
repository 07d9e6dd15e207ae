/* Whole files in, atomic files out. Every error names its path. */
#ifndef PARE_BASE_FILE_H
#define PARE_BASE_FILE_H

#include "base/error.h"

#include <limits.h>
#include <stdio.h>

/* Reads a regular file. *data, for free(), is followed by a zero byte that *size leaves out. */
pare_status file_read(const char *path, uint8_t **data, size_t *size, pare_error *error);

/* For telling a file's kind. Returns how many bytes it read: none from what is no readable file. */
size_t file_read_start(const char *path, void *start, size_t capacity);

/* Replaces a file atomically, making its folder if need be. */
pare_status file_write(const char *path, const void *data, size_t size, pare_error *error);

/* A file that appears under its name only when it is whole. Write to `stream`, then commit or
 * abandon; commit reports any write that failed. */
typedef struct atomic_file {
    FILE *stream;
    char path[PATH_MAX];
    char temporary_path[PATH_MAX];
} atomic_file;

pare_status atomic_file_open(atomic_file *file, const char *path, pare_error *error);
pare_status atomic_file_commit(atomic_file *file, pare_error *error);

/* Does nothing to a file that is zeroed, committed or abandoned already. */
void atomic_file_abandon(atomic_file *file);

/* Formats a path, and fails rather than cut it short. */
pare_status path_format(char path[PATH_MAX], pare_error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The folder that holds a path: "." for a bare name. */
pare_status path_folder_of(const char *path, char folder[PATH_MAX], pare_error *error);

bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* 0 for a name that is no file. */
int64_t path_file_bytes(const char *path);

/* Whether both exist and are one file, under whatever names. */
bool path_is_same_file(const char *a, const char *b);

/* Ignores letter case. The extension includes its dot. */
bool path_has_extension(const char *path, const char *extension);

/* Of the path without its last part's extension; an int, for "%.*s". */
int path_stem_length(const char *path);

/* Gives an unused hidden name in the path's folder, which is made if need be. What is written there
 * can be renamed to the path once it is whole. */
pare_status path_draft_beside(const char *path, char draft[PATH_MAX], pare_error *error);

/* Gives a file or folder the permissions and the group of `source`, if that is one too. */
void path_take_mode(const char *path, const char *source);

/* Renames a file or folder, which takes the mode of what it replaces, and syncs the folder that now
 * holds it. */
pare_status path_rename(const char *from, const char *to, pare_error *error);

/* Removes a file, or a folder with all it holds. Follows no link. A missing path is no error. */
pare_status path_remove(const char *path, pare_error *error);

/* Copies a file atomically. A new file gets the source's mode, and a replaced one keeps its own. */
pare_status file_copy(const char *from, const char *to, pare_error *error);

/* Copies what a folder holds into another, which may exist. Links are followed. */
pare_status folder_copy(const char *from, const char *to, pare_error *error);

/* Makes a new folder that only this user can read, in TMPDIR. The caller removes it. */
pare_status folder_create_temporary(char path[PATH_MAX], pare_error *error);

/* Makes a folder and its parents. */
pare_status folder_create(const char *path, pare_error *error);

#endif
