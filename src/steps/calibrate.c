/* pare calibrate: measures the ranges that quantization needs. */
#include "quant/cache.h"
#include "steps/calibration.h"
#include "steps/model_input.h"

static const step_option options[] = {
    MODEL_FILE_OPTION,
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set, a folder of images, or an .npy of ready inputs"},
    OUTPUT_FILE_OPTION("ranges.cache", "the calibration cache to write"),
    {.name = "format",
     .type = OPTION_CHOICE,
     .choices = NAMES("json", "tensorrt"),
     .fallback = "json",
     .help = "pare's own cache, or TensorRT's, which holds less"},
    CALIBRATION_OPTIONS,
    HOLD_OUT_OPTION,
    DEVICE_OPTION("where to run the model"),
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status calibrate_into_cache(step_call *call, prepared_model *prepared, json_t **result,
                                        pare_error *error) {
    const char *output = step_text(call, "output");
    const char *method = step_text(call, "method");
    const quant_profile *profile = &prepared->profile;
    const calibration_request request = step_calibration_request(call);
    TRY(prepared_model_open(&request, prepared, error));
    TRY(prepared_model_calibrate(&request, prepared, error));
    TRY(step_choice(call, "format") == 0
            ? calibration_cache_write(output, profile, &prepared->model.preprocess, method, error)
            : tensorrt_cache_write(output, profile, error));
    json_int_t tensor_count = 0;
    for (size_t i = 0; i < profile->tensor_count; i++) {
        tensor_count += profile->tensors[i].has_range;
    }
    *result = json_pack("{s:o, s:s, s:I, s:I}", "output", json_text(output), "method", method,
                        "images", (json_int_t)profile->image_count, "tensors", tensor_count);
    return PARE_OK;
}

static pare_status calibrate_run(step_call *call, json_t **result, pare_error *error) {
    prepared_model prepared = {0};
    pare_status status = calibrate_into_cache(call, &prepared, result, error);
    prepared_model_release(&prepared);
    return status;
}

static void calibrate_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %s ranges of %lld tensors, from %lld images\n",
            json_text_at(result, "output"), json_text_at(result, "method"),
            json_integer_at(result, "tensors"), json_integer_at(result, "images"));
}

const step_def step_calibrate = {
    .name = "calibrate",
    .version = 3,
    .summary = "Measure the range of each tensor on real data, for quantization",
    .example = "model.onnx --data flowers -o ranges.cache",
    .options = options,
    .check = step_check_calibration,
    .run = calibrate_run,
    .render = calibrate_render,
    .result_keys = NAMES("output", "method", "images", "tensors"),
    .is_cacheable = true,
};
