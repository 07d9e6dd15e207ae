/* Hashes a call's options and files. */
#include "workflow/cache_key.h"

#include "base/file.h"
#include "models/model_parts.h"

#include <string.h>

/* Where a file lies stays out of the key, so that a project can be moved. The names of outputs
 * and of listed inputs go in, as they can show in what is written. */
static pare_status hash_item(hasher *hash, const step_option *option, const char *text,
                             const text_list *ignored, pare_error *error) {
    bool is_input = option_is_input(option) && path_exists(text);
    if (option->type == OPTION_OUTPUT || (is_input && option->is_list)) {
        hasher_add_text(hash, basename(text));
    } else if (!is_input) {
        hasher_add_text(hash, text);
    }
    return is_input ? hasher_add_input(hash, text, ignored, error) : PARE_OK;
}

pare_status cache_key_of_inputs(const step_call *call, const text_list *ignored, fingerprint *out,
                                pare_error *error) {
    const step_def *step = call->step;
    hasher hash;
    hasher_init(&hash);
    hasher_add_text(&hash, step->name);
    hasher_add_integer(&hash, step->version);
    hasher_add_integer(&hash, step->depends_on_threads ? step_threads(call) : 0);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        const char *const *items;
        size_t count = step_list(call, option->name, &items);
        if (option->is_secret || option->is_outside_key || count == 0) {
            continue;
        }
        hasher_add_text(&hash, option->name);
        hasher_add_integer(&hash, (int64_t)call->values[i].count);
        for (size_t j = 0; j < count; j++) {
            TRY(hash_item(&hash, option, items[j], ignored, error));
        }
    }
    *out = hasher_finish(&hash);
    return PARE_OK;
}

/* A model that was copied, or that another program wrote, may have external data. */
static pare_status hash_output(hasher *hash, const char *path, pare_error *error) {
    TRY(hasher_add_path(hash, path, NULL, error));
    if (!path_has_extension(path, ".onnx") || !path_exists(path) || path_is_folder(path)) {
        return PARE_OK;
    }
    arena memory = {0};
    text_list parts = {0};
    pare_status status = model_list_external_data(path, &memory, &parts, error);
    for (size_t i = 0; i < parts.count && status == PARE_OK; i++) {
        status = hasher_add_file(hash, parts.items[i], error);
    }
    arena_release(&memory);
    return status;
}

pare_status cache_key_of_outputs(const step_call *call, fingerprint *out, pare_error *error) {
    hasher hash;
    hasher_init(&hash);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0;
             option->type == OPTION_OUTPUT && !option->is_shared && j < call->values[i].count;
             j++) {
            TRY(hash_output(&hash, call->values[i].items[j], error));
        }
    }
    *out = hasher_finish(&hash);
    return PARE_OK;
}
