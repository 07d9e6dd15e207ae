/* Runs a step whose options are a JSON object. */
#include "workflow/call.h"

static pare_status set_from_json(step_call *call, const step_option *option, const json_t *value,
                                 pare_error *error) {
    bool is_list = json_is_array(value) && option->is_list;
    size_t count = is_list ? json_array_size(value) : !json_is_null(value);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = is_list ? json_array_get(value, i) : value;
        if (json_is_array(item) || json_is_object(item) || json_is_null(item)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "'%s' takes %s", option->name,
                             option->is_list ? "a list of plain values" : "one plain value");
        }
        const char *text = json_scalar_text(item, &call->memory);
        TRY(text == NULL ? error_out_of_memory(error) : step_call_set(call, option, text, error));
    }
    return PARE_OK;
}

pare_status step_call_from_json(const step_def *const *table, const char *name, json_t *options,
                                step_call *call, pare_error *error) {
    const step_def *step;
    TRY(options == NULL ? error_out_of_memory(error) : PARE_OK);
    TRY(step_find(table, name, "command", &step, error));
    TRY(step_call_init(call, step, error));
    call->table = table;
    for (void *at = json_object_iter(options); at != NULL;
         at = json_object_iter_next(options, at)) {
        const step_option *option;
        TRY(step_find_option(step, json_object_iter_key(at), "", &option, error));
        TRY(set_from_json(call, option, json_object_iter_value(at), error));
    }
    return PARE_OK;
}

pare_status step_run_json(const step_def *const *table, const char *name, json_t *options,
                          json_t **result, pare_error *error) {
    step_call call = {0};
    *result = NULL;
    pare_status status = step_call_from_json(table, name, options, &call, error);
    if (status == PARE_OK) {
        status = step_call_run(&call, result, error);
    }
    step_call_release(&call);
    return status;
}
