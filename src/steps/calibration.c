/* Prepares a model, and calibrates it on a step's data. */
#include "steps/calibration.h"

#include "quant/cache.h"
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
    if (out->model.preprocess.channels == 0 && step_declares(call, "calibration") &&
        step_given(call, "calibration")) {
        TRY(calibration_cache_lend_preprocessing(step_text(call, "calibration"), &out->model,
                                                 error));
    }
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

/* Ranges from blank inputs fit no others, and a check on those inputs would not show it.
 */
static pare_status check_inputs(const step_call *call, const prepared_model *prepared,
                                pare_error *error) {
    const tensor_profile *input = profile_of(&prepared->profile, prepared->model.graph->inputs[0]);
    bool varies = !input->is_observed;
    for (size_t i = 0; input->channels != NULL && i < input->channel_count; i++) {
        varies |= input->channels[i].low < input->channels[i].high;
    }
    return varies ? PARE_OK
                  : error_set(error, PARE_FAILED,
                              "the inputs in '%s' are all one flat value, so they give no ranges",
                              step_text(call, "data"));
}

pare_status step_calibrate_ranges(const step_call *call, prepared_model *prepared,
                                  pare_error *error) {
    const calibration_settings settings = {
        .method = (calibration_method)step_choice(call, "method"),
        .average_constant = step_number(call, "average-constant"),
        .percentile = step_number(call, "percentile"),
        .thread_count = step_threads(call),
        .device = step_device(call)};
    TRY(quant_calibrate(&prepared->model, &prepared->profile, &prepared->data.source, &settings,
                        error));
    return check_inputs(call, prepared, error);
}
