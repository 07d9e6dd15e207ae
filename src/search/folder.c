/* Names the files of a search's folder, and saves its state there. */
#include "search/folder.h"

#include "base/file.h"
#include "jobs/files/input_guard.h"
#include "workflow/run_folder.h"

#include <stdarg.h>
#include <unistd.h>

const char *search_path(search_folder *folder, const char *format, ...) {
    char name[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const char *path = arena_format(&folder->memory, "%s/%s", folder->path, name);
    return path == NULL ? "" : path;
}

pare_status search_folder_lock(search_folder *folder, text_span inputs, const char *const *replaced,
                               pare_error *error) {
    for (; *replaced != NULL; replaced++) {
        TRY(refuse_inputs_within(inputs, search_path(folder, "%s", *replaced), error));
    }
    return run_folder_open(folder->path, &folder->lock, error);
}

pare_status search_folder_save(search_folder *folder, pare_error *error) {
    return json_save(folder->state, search_path(folder, RUN_SEARCH_NAME), error);
}

void search_folder_release(search_folder *folder) {
    if (folder->lock >= 0) {
        close(folder->lock);
    }
    json_decref(folder->state);
    arena_release(&folder->memory);
}
