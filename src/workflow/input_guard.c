/* Compares the paths that a step writes with those that it reads. */
#include "workflow/input_guard.h"

#include "base/file.h"
#include "workflow/call.h"
#include "workflow/input_files.h"
#include "workflow/paths.h"
#include "workflow/written_list.h"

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
    const step_call *call = guard->call;
    const step_option *option;
    for (size_t i = 0; !guard->has_listed && (option = step_option_at(call->step, i)) != NULL;
         i++) {
        const bool is_read = option_is_input(option) && !option->is_working_folder;
        for (size_t k = 0; is_read && k < call->values[i].count; k++) {
            TRY(add_input(guard, call->values[i].items[k], error));
        }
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

pare_status step_refuse_inputs_within(const step_call *call, const char *path, pare_error *error) {
    if (!path_exists(path)) {
        return PARE_OK;
    }
    input_guard guard = {.call = call};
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

/* No data set is made of these, so among its files they are only neighbours. */
static bool is_model_or_page(const char *path) {
    bool is_one = false;
    for (const char *const *extension = NAMES(".onnx", ".tlt", ".etlt", ".engine", ".html");
         *extension != NULL; extension++) {
        is_one |= path_has_extension(path, *extension);
    }
    return is_one;
}

typedef pare_status inner_output_action(written_list *list, const char *path, const char *input,
                                        pare_error *error);

static pare_status visit_output(input_guard *guard, const char *path, inner_output_action *act,
                                pare_error *error) {
    if (!path_exists(path) || path_is_folder(path)) {
        return PARE_OK;
    }
    const char *input;
    TRY(input_guard_check(guard, path, &input, error));
    if (input == NULL || is_model_or_page(path)) {
        return PARE_OK;
    }
    char folder[PATH_MAX];
    TRY(path_folder_of(path, folder, error));
    written_list list;
    pare_status status = written_list_read(&list, folder, error);
    if (status == PARE_OK) {
        status = act(&list, path, input, error);
    }
    written_list_release(&list);
    return status;
}

/* Checks every output file that exists, and acts on those that lie inside an input folder. What
 * another program writes is its own affair. */
static pare_status visit_outputs(const step_call *call, inner_output_action *act,
                                 pare_error *error) {
    input_guard guard = {.call = call};
    pare_status status = PARE_OK;
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        const bool is_own =
            option->type == OPTION_OUTPUT && !(call->step->touches_any_file && option->is_verbatim);
        for (size_t k = 0; is_own && k < call->values[i].count && status == PARE_OK; k++) {
            status = visit_output(&guard, call->values[i].items[k], act, error);
        }
    }
    input_guard_release(&guard);
    return status;
}

static pare_status require_written(written_list *list, const char *path, const char *input,
                                   pare_error *error) {
    bool is_written;
    TRY(written_list_has(list, basename(path), &is_written, error));
    return is_written ? PARE_OK
                      : error_set(error, PARE_INVALID_ARGUMENT,
                                  "'%s' is a file of the input '%s', which pare never changes; "
                                  "give another output",
                                  path, input);
}

static pare_status note_written(written_list *list, const char *path, const char *input,
                                pare_error *error) {
    (void)input;
    TRY(written_list_add(list, list->folder, basename(path), error));
    return written_list_save(list, error);
}

pare_status step_guard_outputs(const step_call *call, pare_error *error) {
    return visit_outputs(call, require_written, error);
}

pare_status step_note_outputs(const step_call *call, pare_error *error) {
    return visit_outputs(call, note_written, error);
}
