/* Runs a call of a step, after checking its paths and its key. */
#include "base/file.h"
#include "formats/encryption.h"
#include "ranks/ranks.h"
#include "workflow/call.h"
#include "workflow/input_guard.h"
#include "workflow/shared_call.h"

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

static pare_status check_paths(const step_call *call, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0; option_is_input(option) && j < call->values[i].count; j++) {
            TRY(option_check_input(option, call->values[i].items[j], error));
            TRY(check_not_written(call, call->values[i].items[j], error));
        }
    }
    return PARE_OK;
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
    TRY(rank_is_lead() ? step_guard_outputs(call, error) : PARE_OK);
    const char *outer_key = encryption_set_key(step_call_key(call));
    const pare_status status = run_with_key(call, result, error);
    encryption_set_key(outer_key);

    /* A step that fails may have written its output all the same. */
    const pare_status noting =
        rank_is_lead() ? step_note_outputs(call, status == PARE_OK ? error : NULL) : PARE_OK;
    TRY(status);
    TRY(noting);
    return *result == NULL ? error_out_of_memory(error) : PARE_OK;
}
