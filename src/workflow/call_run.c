/* Runs a call of a step, after checking its paths and its key. */
#include "base/file.h"
#include "formats/encryption.h"
#include "jobs/files/input_guard.h"
#include "jobs/files/written_list.h"
#include "jobs/pull.h"
#include "ranks/ranks.h"
#include "workflow/call.h"
#include "workflow/shared_call.h"

#include <string.h>

static pare_status check_not_written(const step_call *call, const char *input, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0; option->type == OPTION_OUTPUT && j < call->values[i].count; j++) {
            if (path_is_same_file(call->values[i].items[j], input)) {
                return error_set(
                    error, PARE_INVALID_ARGUMENT,
                    "%s is the input '%s', which pare never changes; give another path",
                    option_label(option).text, input);
            }
        }
    }
    return PARE_OK;
}

pare_status step_call_pull_models(step_call *call, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0; option_takes_model(option) && j < call->values[i].count; j++) {
            TRY(model_pull_if_named(&call->values[i].items[j], &call->memory, error));
        }
    }
    return PARE_OK;
}

/* Also lists the call's inputs. */
static pare_status check_paths(step_call *call, pare_error *error) {
    call->inputs = (text_list){0};
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0; option_is_input(option) && j < call->values[i].count; j++) {
            TRY(option_check_input(option, call->values[i].items[j], error));
            TRY(check_not_written(call, call->values[i].items[j], error));
            if (!option->is_working_folder) {
                TRY(text_list_add(&call->inputs, call->values[i].items[j], &call->memory, error));
            }
        }
    }
    return PARE_OK;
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
    input_guard guard = {.inputs = step_inputs(call)};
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

/* Writing would fail too, but only after all the work. */
static pare_status check_key(const step_call *call, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        const bool is_encrypting = option->type == OPTION_OUTPUT && !option->is_verbatim;
        for (size_t j = 0; is_encrypting && j < call->values[i].count; j++) {
            const char *path = call->values[i].items[j];
            if (path_is_for_encryption(path)) {
                TRY(encryption_require_key(path, error));
            }
        }
    }
    return PARE_OK;
}

/* The path that a pipeline, or an option's default, gives to an output; or NULL. */
static const char *chosen_output(const step_call *call) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        if (option->type == OPTION_OUTPUT && option->fallback != NULL &&
            call->values[i].count == 0) {
            return option->fallback;
        }
    }
    return call->chosen_output;
}

static pare_status run_with_key(step_call *call, json_t **result, pare_error *error) {
    TRY(check_key(call, error));
    const char *chosen = chosen_output(call);
    const bool covers = chosen != NULL && step_reads_encrypted(call);
    const char *outer_cover = covers ? encryption_cover(chosen) : NULL;
    const bool is_shared = call->step->ranks == RANKS_SHARE &&
                           ranks_joined_count() > rank_count() &&
                           (call->step->runs_alone == NULL || !call->step->runs_alone(call));
    const pare_status status =
        is_shared ? shared_call_lead(call, result, error) : call->step->run(call, result, error);
    if (covers) {
        encryption_cover(outer_cover);
    }
    return status;
}

pare_status step_call_run(step_call *call, json_t **result, pare_error *error) {
    *result = NULL;
    TRY(step_call_check(call, error));
    TRY(check_paths(call, error));
    TRY(step_call_pull_models(call, error));
    TRY(rank_is_lead() ? visit_outputs(call, require_written, error) : PARE_OK);
    const char *outer_key = encryption_set_key(step_call_key(call));
    const pare_status status = run_with_key(call, result, error);
    encryption_set_key(outer_key);

    /* Outputs inside an input folder are noted, so that they may be written again. A step that
     * fails may have written its output all the same. */
    const pare_status noting =
        rank_is_lead() ? visit_outputs(call, note_written, status == PARE_OK ? error : NULL)
                       : PARE_OK;
    TRY(status);
    TRY(noting);
    return *result == NULL ? error_out_of_memory(error) : PARE_OK;
}
