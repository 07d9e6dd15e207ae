/* Takes a model's name from the options. */
#include "steps/served_name.h"

#include "serve/repository.h"

#include <string.h>

pare_status step_check_served_name(const step_call *call, pare_error *error) {
    return step_given(call, "name") ? repository_check_name(step_text(call, "name"), error)
                                    : PARE_OK;
}

pare_status step_served_name(step_call *call, const char **out, pare_error *error) {
    const char *file = basename(step_text(call, "model"));
    *out = step_given(call, "name")
               ? step_text(call, "name")
               : arena_format(step_memory(call), "%.*s", path_stem_length(file), file);
    if (*out == NULL) {
        return error_out_of_memory(error);
    }
    const pare_status status = repository_check_name(*out, error);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "give --name");
}
