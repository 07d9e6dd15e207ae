/* TAO's commands take the GPUs that there are, and the CPU if there is none. */
#include "base/log.h"
#include "compat/tao/tao.h"
#include "device/backends.h"
#include "device/placed_model.h"

const char *tao_device(const model *subject) {
    const bool can_run = subject == NULL || model_is_float(subject);
    return can_run && backend_describe("cuda", &(device_description){0}, NULL) == PARE_OK ? "cuda"
                                                                                          : "cpu";
}

void tao_note_device(const step_call *call) {
    device_description found;
    pare_error cause;
    if (!step_declares(call, "gpus") ||
        !(step_given(call, "gpus") || step_given(call, "num_processes") ||
          step_given(call, "gpu_index"))) {
        return;
    }
    if (backend_describe("cuda", &found, &cause) == PARE_OK) {
        log_note("the GPU is %s", found.text);
    } else {
        log_note("there is no GPU to use, so the work is done on the CPU (%s)", cause.message);
    }
}
