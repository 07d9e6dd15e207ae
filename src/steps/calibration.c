/* Checks and reads the options of calibration. */
#include "steps/calibration.h"

pare_status step_check_calibration(const step_call *call, pare_error *error) {
    if (step_choice(call, "method") != CALIBRATE_AVERAGE) {
        TRY(step_refuse_unused(call, NAMES("average-constant"), "--method average", error));
    }
    if (step_choice(call, "method") != CALIBRATE_PERCENTILE) {
        TRY(step_refuse_unused(call, NAMES("percentile"), "--method percentile", error));
    }
    return PARE_OK;
}

calibration_request step_calibration_request(const step_call *call) {
    return (calibration_request){
        .model = step_model_request(call),
        .samples = step_sample_request(call),
        .settings = {.method = (calibration_method)step_choice(call, "method"),
                     .average_constant = step_number(call, "average-constant"),
                     .percentile = step_number(call, "percentile"),
                     .thread_count = step_threads(call),
                     .device = step_device(call)},
        .cache_path = step_declares(call, "calibration") ? step_text(call, "calibration") : NULL,
    };
}
