/* Compares the paths that a job writes with those that it reads. */
#include "jobs/files/input_guard.h"

#include "base/file.h"
#include "jobs/files/input_files.h"
#include "jobs/files/paths.h"

#include <string.h>

void input_guard_release(input_guard *guard) {
    arena_release(&guard->memory);
}

static pare_status add_input(input_guard *guard, const char *input, pare_error *error) {
    text_list paths = {0};
    TRY(text_list_add(&paths, input, &guard->memory, error));
    TRY(input_list_parts(input, &guard->memory, &paths, error));
    for (size_t i = 0; i < paths.count; i++) {
        if (!path_exists(paths.items[i])) {
            continue;
        }
        const char *resolved;
        TRY(path_resolve(paths.items[i], &guard->memory, &resolved, error));
        TRY(text_list_add(&guard->paths, resolved, &guard->memory, error));
        if (!name_map_put(&guard->set, &guard->memory, resolved, (void *)resolved)) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status list_inputs(input_guard *guard, pare_error *error) {
    for (size_t i = 0; i < guard->inputs.count && !guard->has_listed; i++) {
        TRY(add_input(guard, guard->inputs.items[i], error));
    }
    guard->has_listed = true;
    return PARE_OK;
}

pare_status input_guard_check(input_guard *guard, const char *path, const char **folder,
                              pare_error *error) {
    TRY(list_inputs(guard, error));
    const char *resolved;
    TRY(path_resolve(path, &guard->memory, &resolved, error));
    if (name_map_get(&guard->set, resolved) != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "writing '%s' would replace an input or a part of one, which pare never "
                         "changes; give another output",
                         path);
    }
    /* A link inside an input folder belongs to it, wherever it leads. */
    char above[PATH_MAX];
    TRY(path_folder_of(path, above, error));
    TRY(path_resolve(above, &guard->memory, &resolved, error));
    TRY(path_format(above, error, "%s/", resolved));
    *folder = NULL;
    for (char *slash; *folder == NULL && (slash = strrchr(above, '/')) != NULL;) {
        *slash = '\0';
        *folder = name_map_get(&guard->set, above);
    }
    return PARE_OK;
}

pare_status refuse_inputs_within(text_span inputs, const char *path, pare_error *error) {
    if (!path_exists(path)) {
        return PARE_OK;
    }
    input_guard guard = {.inputs = inputs};
    const char *resolved;
    pare_status status = path_resolve(path, &guard.memory, &resolved, error);
    if (status == PARE_OK) {
        status = list_inputs(&guard, error);
    }
    for (size_t i = 0; i < guard.paths.count && status == PARE_OK; i++) {
        if (path_is_within(guard.paths.items[i], resolved)) {
            status = error_set(error, PARE_INVALID_ARGUMENT,
                               "'%s' lies in '%s', which this run would replace; copy it "
                               "elsewhere, or give another --output",
                               guard.paths.items[i], path);
        }
    }
    input_guard_release(&guard);
    return status;
}
