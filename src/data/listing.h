/* What a folder holds, in byte order and without the clutter that other programs leave. */
#ifndef PARE_DATA_LISTING_H
#define PARE_DATA_LISTING_H

#include "base/arena.h"
#include "base/error.h"

/* A folder with this file in it is a pipeline's run folder, and never a class. */
#define RUN_FOLDER_MARK "pare-run.json"
bool folder_is_run(const char *path);

/* Starts as {0} and lives in an arena. */
typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

/* Borrows the text. A NULL text counts as a lack of memory. */
pare_status text_list_add(text_list *list, const char *text, arena *memory, pare_error *error);

/* Whole paths. Links are followed. */
typedef struct folder_listing {
    const char *path;
    text_list folders;
    text_list images; /* By their extension, or else by their first bytes. */
    text_list other_files;
} folder_listing;

pare_status folder_list(const char *path, arena *memory, folder_listing *out, pare_error *error);

/* The path in the list whose last part is one of these names, which end with NULL, in any letter
 * case; or NULL. Earlier names come first. */
const char *path_list_find(const text_list *paths, const char *const *names);
#define PATH_NAMED(paths, ...) path_list_find(paths, (const char *const[]){__VA_ARGS__, NULL})

bool path_is_yaml(const char *path);

/* These three give NULL when out of memory, and for an argument that is NULL. */

/* A path as a file of any system writes it, with "/" for backslashes, and without "./" in front or
 * "/" at the end. */
const char *path_tidy(const char *written, arena *memory);

/* The path as seen from a folder; a whole path is only copied. The result outlives `path`. */
const char *path_join(const char *folder, const char *path, arena *memory);

/* The folder that holds a file. */
const char *path_folder(const char *path, arena *memory);

/* Appends the images in and beneath a folder, and stops early once the list has `enough`. */
pare_status folder_find_images(const char *path, size_t enough, arena *memory, text_list *images,
                               pare_error *error);

#endif
