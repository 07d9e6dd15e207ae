/* pare calibrate: measures the ranges that quantization needs. */
#include "steps/options.h"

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

static pare_status calibrate_run(step_call *call, json_t **result, pare_error *error) {
    const calibration_request request = step_calibration_request(call);
    return job_calibrate(&request, step_text(call, "output"),
                         (cache_format)step_choice(call, "format"), result, error);
}

static void calibrate_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %s ranges of %lld tensors, from %lld images\n",
            json_text_at(result, "output"), json_text_at(result, "method"),
            json_integer_at(result, "tensors"), json_integer_at(result, "images"));
}

const step_def step_calibrate = {
    .name = "calibrate",
    .version = 4,
    .summary = "Measure the range of each tensor on real data, for quantization",
    .example = "model.onnx --data flowers -o ranges.cache",
    .options = options,
    .check = step_check_calibration,
    .run = calibrate_run,
    .render = calibrate_render,
    .result_keys = NAMES("output", "method", "images", "tensors"),
    .is_cacheable = true,
};
