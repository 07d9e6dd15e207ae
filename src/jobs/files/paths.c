/* Resolves and compares paths. */
#include "jobs/files/paths.h"

#include "base/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

pare_status path_resolve(const char *path, arena *memory, const char **out, pare_error *error) {
    char copy[PATH_MAX];
    char resolved[PATH_MAX];
    TRY(path_format(copy, error, "%s", path));
    if (realpath(*path == '/' ? "/" : ".", resolved) == NULL) {
        return error_set(error, PARE_IO_ERROR, "cannot find the current folder: %s",
                         strerror(errno));
    }
    for (char *rest = copy; rest != NULL;) {
        const char *part = strsep(&rest, "/");
        if (strcmp(part, "..") == 0) {
            char *slash = strrchr(resolved, '/');
            slash[slash == resolved] = '\0';
        } else if (*part != '\0' && strcmp(part, ".") != 0) {
            char longer[PATH_MAX];
            TRY(path_format(longer, error, "%s/%s", resolved[1] == '\0' ? "" : resolved, part));
            if (realpath(longer, resolved) == NULL) {
                memcpy(resolved, longer, strlen(longer) + 1);
            }
        }
    }
    *out = arena_text(memory, resolved);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

bool path_is_within(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

const char *path_default_run_folder(const char *pipeline_path, arena *memory) {
    bool is_yaml =
        path_has_extension(pipeline_path, ".yaml") || path_has_extension(pipeline_path, ".yml");
    size_t length =
        is_yaml ? (size_t)(strrchr(pipeline_path, '.') - pipeline_path) : strlen(pipeline_path);
    return arena_format(memory, "%.*s.run", (int)length, pipeline_path);
}
