/* Prepares a model, and calibrates it on a step's data. */
#include "steps/calibration.h"

#include "quant/calibrate.h"
#include "steps/model_input.h"

pare_status step_check_calibration(const step_call *call, pare_error *error) {
    if (step_choice(call, "method") != CALIBRATE_AVERAGE) {
        TRY(step_refuse_unused(call, NAMES("average-constant"), "--method average", error));
    }
    if (step_choice(call, "method") != CALIBRATE_PERCENTILE) {
        TRY(step_refuse_unused(call, NAMES("percentile"), "--method percentile", error));
    }
    return PARE_OK;
}

pare_status step_prepare_model(const step_call *call, prepared_model *out, pare_error *error) {
    TRY(step_require_device(call, error));
    TRY(step_open_model(call, &out->model, error));
    TRY(step_refuse_low_bit(call, &out->model, error));
    const pare_status status = quant_prepare(&out->model, &out->profile, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot quantize '%s'", step_text(call, "model"));
    }
    return step_given(call, "data") ? sample_input_init(&out->data, call, &out->model, error)
                                    : PARE_OK;
}

void prepared_model_release(prepared_model *prepared) {
    sample_input_release(&prepared->data);
    model_release(&prepared->model);
}

pare_status step_calibrate_ranges(const step_call *call, prepared_model *prepared,
                                  pare_error *error) {
    const calibration_settings settings = {
        .method = (calibration_method)step_choice(call, "method"),
        .average_constant = step_number(call, "average-constant"),
        .percentile = step_number(call, "percentile"),
        .thread_count = step_threads(call),
        .device = step_device(call)};
    return quant_calibrate(&prepared->model, &prepared->profile, &prepared->data.source, &settings,
                           error);
}
