/* The folder of a search, which `optimize` and `tune` both resume from. */
#ifndef PARE_SEARCH_FOLDER_H
#define PARE_SEARCH_FOLDER_H

#include "workflow/step.h"

/* Where a search works, and how it runs its pipelines. */
typedef struct folder_request {
    const char *path;
    text_span inputs; /* All that the search reads. It replaces none of them. */
    bool recreates;   /* Drops an earlier search in the folder. */

    const step_def *const *steps; /* All that there are, up to a NULL. */
    const char *step_threads;     /* --threads for the steps that set none; or NULL. */
} folder_request;

/* Starts as {.lock = -1}. */
typedef struct search_folder {
    arena memory;     /* For all that lasts as long as the search. */
    const char *path; /* Absolute. */
    int lock;
    json_t *state; /* What search.json holds. */
} search_folder;

/* A path in the folder. "" when out of memory, which sticks to the arena. */
const char *search_path(search_folder *folder, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes and locks the folder. Fails if an input lies at or beneath one of the `replaced` names,
 * which end with NULL. */
pare_status search_folder_lock(search_folder *folder, text_span inputs, const char *const *replaced,
                               pare_error *error);

pare_status search_folder_save(search_folder *folder, pare_error *error);
void search_folder_release(search_folder *folder);

#endif
