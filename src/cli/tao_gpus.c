/* Applies TAO's --gpus and --gpu_index, before any GPU is used. */
#include "base/log.h"
#include "cli/tao_front.h"
#include "compat/tao/tao.h"
#include "device/backends.h"
#include "ranks/ranks.h"

#include <stdlib.h>

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

/* Tells the workers, which get the same arguments, that the choice is made. */
#define CHOSEN_VARIABLE "PARE_GPUS_ARE_CHOSEN"

/* A scheduler may have chosen the GPUs already; an index then counts among those. */
static const char *visible_name(const char *index, arena *memory) {
    const char *visible = getenv(VISIBLE_VARIABLE);
    for (long left = strtol(index, NULL, 10); left > 0 && visible != NULL && *visible != '\0';
         left--) {
        visible += strcspn(visible, ",");
        visible += *visible == ',';
    }
    return visible == NULL ? index
                           : arena_format(memory, "%.*s", (int)strcspn(visible, ","), visible);
}

static pare_status choose(step_call *call, int *worker_count, pare_error *error) {
    const char *const *indices;
    const char *list = "";
    for (size_t i = 0, count = step_list(call, "gpu_index", &indices);
         i < count && list != NULL && getenv(CHOSEN_VARIABLE) == NULL; i++) {
        const char *name = visible_name(indices[i], step_memory(call));
        if (name != NULL && *name == '\0') {
            return error_set(error, PARE_FAILED,
                             "--gpu_index %s is past the GPUs of " VISIBLE_VARIABLE, indices[i]);
        }
        list = name == NULL
                   ? NULL
                   : arena_format(step_memory(call), "%s%s%s", list, i == 0 ? "" : ",", name);
    }
    if (list == NULL || (*list != '\0' && (setenv(VISIBLE_VARIABLE, list, true) != 0 ||
                                           setenv(CHOSEN_VARIABLE, "1", true) != 0))) {
        return error_out_of_memory(error);
    }
    const int wanted = (int)step_integer(call, "gpus");
    device_description found;
    if (call->step != &tao_train || wanted == 1 || ranks_are_launched() ||
        backend_describe("cuda", &found, NULL) != PARE_OK) {
        return PARE_OK;
    }
    *worker_count = wanted;
    return wanted <= found.count
               ? PARE_OK
               : error_set(error, PARE_FAILED, "--gpus is %d, but this machine has %d", wanted,
                           found.count);
}

pare_status tao_choose_gpus(const step_def *step, char *const *arguments, int *worker_count,
                            pare_error *error) {
    step_call call;
    pare_status status = step_call_init(&call, step, error);

    /* Wrong arguments are reported when the command runs. */
    if (status == PARE_OK && step_declares(&call, "gpus") &&
        tao_arguments_parse(arguments, &call, &(pare_error){""}) == PARE_OK) {
        status = choose(&call, worker_count, error);
    }
    step_call_release(&call);
    return status;
}
