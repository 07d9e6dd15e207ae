/* Names the files of a search's folder, and saves its state there. */
#include "base/clock.h"
#include "base/file.h"
#include "search/search.h"
#include "workflow/run_folder.h"

#include <stdarg.h>

const char *search_path(const search *job, const char *format, ...) {
    char name[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const char *path = arena_format(job->memory, "%s/%s", job->folder, name);
    return path == NULL ? "" : path;
}

pare_status search_save(search *job, pare_error *error) {
    json_object_set_new(job->state, "seconds", json_real(clock_seconds() - job->start_seconds));
    return json_save(job->state, search_path(job, RUN_SEARCH_NAME), error);
}
