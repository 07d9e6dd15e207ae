/* Prepares a model, and calibrates it on samples. */
#include "jobs/calibrate.h"

#include "device/backends.h"
#include "jobs/low_bit.h"
#include "jobs/model_input.h"
#include "quant/cache.h"

pare_status prepared_model_open(const calibration_request *request, prepared_model *out,
                                pare_error *error) {
    TRY(device_require(request->settings.device, error));
    TRY(model_open(&request->model, &out->model, error));
    if (out->model.preprocess.channels == 0 && request->cache_path != NULL) {
        TRY(calibration_cache_lend_preprocessing(request->cache_path, &out->model, error));
    }
    TRY(model_refuse_low_bit(&out->model, request->model.path, error));
    const pare_status status = quant_prepare(&out->model, &out->profile, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot quantize '%s'", request->model.path);
    }
    return request->samples.path != NULL
               ? sample_input_open(&out->data, &request->samples, &out->model, error)
               : PARE_OK;
}

void prepared_model_release(prepared_model *prepared) {
    sample_input_release(&prepared->data);
    model_release(&prepared->model);
}

/* Ranges from blank inputs fit no others, and a check on those inputs would not show it.
 */
static pare_status check_inputs(const calibration_request *request, const prepared_model *prepared,
                                pare_error *error) {
    const tensor_profile *input = profile_of(&prepared->profile, prepared->model.graph->inputs[0]);
    bool varies = !input->is_observed;
    for (size_t i = 0; input->channels != NULL && i < input->channel_count; i++) {
        varies |= input->channels[i].low < input->channels[i].high;
    }
    return varies ? PARE_OK
                  : error_set(error, PARE_FAILED,
                              "the inputs in '%s' are all one flat value, so they give no ranges",
                              request->samples.path);
}

pare_status prepared_model_calibrate(const calibration_request *request, prepared_model *prepared,
                                     pare_error *error) {
    TRY(quant_calibrate(&prepared->model, &prepared->profile, &prepared->data.source,
                        &request->settings, error));
    return check_inputs(request, prepared, error);
}

pare_status job_calibrate(const calibration_request *request, const char *output_path,
                          cache_format format, json_t **result, pare_error *error) {
    const char *method = NAMES(CALIBRATION_METHOD_NAMES)[request->settings.method];
    prepared_model prepared = {0};
    const quant_profile *profile = &prepared.profile;
    pare_status status;
    TRY_OR_DONE(prepared_model_open(request, &prepared, error));
    TRY_OR_DONE(prepared_model_calibrate(request, &prepared, error));
    TRY_OR_DONE(format == CACHE_JSON
                    ? calibration_cache_write(output_path, profile, &prepared.model.preprocess,
                                              method, error)
                    : tensorrt_cache_write(output_path, profile, error));
    json_int_t tensor_count = 0;
    for (size_t i = 0; i < profile->tensor_count; i++) {
        tensor_count += profile->tensors[i].has_range;
    }
    *result = json_pack("{s:o, s:s, s:I, s:I}", "output", json_text(output_path), "method", method,
                        "images", (json_int_t)profile->image_count, "tensors", tensor_count);

done:
    prepared_model_release(&prepared);
    return status;
}
