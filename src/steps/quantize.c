/* pare quantize: a float model becomes an integer one, in standard ONNX. */
#include "jobs/quantize.h"
#include "formats/text_table.h"
#include "steps/options.h"

static const step_option options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "calibration",
     .type = OPTION_INPUT,
     .help = "a cache that `pare calibrate` or TensorRT wrote"},
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "instead of a cache: a data set, a folder of images, or an .npy of ready inputs"},
    {.name = "fast",
     .type = OPTION_FLAG,
     .help = "spend accuracy for speed, up to the error of a conventional 8-bit quantizer"},
    {.name = "max-drop",
     .type = OPTION_NUMBER,
     .max = 100,
     .help = "make the fastest model that loses at most this many points of accuracy"},
    {.name = "tolerance",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1,
     .fallback = TEXT_OF(DEFAULT_TOLERANCE),
     .help = "without --max-drop: the outputs' largest relative error; past it, the worst layers "
             "stay in float"},
    {.name = "exclude",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "a node to leave in float: its name, a pattern, or its operator"},
    {.name = "target",
     .type = OPTION_CHOICE,
     .choices = NAMES("cpu", "tensorrt", "onnxruntime"),
     .fallback = "cpu",
     .help = "what will run the model; cpu suits pare and OpenVINO, and ONNX Runtime runs it too"},
    {.name = "dynamic",
     .type = OPTION_FLAG,
     .help = "find activations' ranges on each run, and so need no data"},
    {.name = "activations",
     .type = OPTION_CHOICE,
     .choices = NAMES("uint8", "int8"),
     .fallback = "uint8",
     .help = "their type"},
    {.name = "symmetric",
     .type = OPTION_FLAG,
     .help = "put activations' zero in the middle of their range"},
    {.name = "weights",
     .type = OPTION_CHOICE,
     .choices = NAMES("int8", "int16"),
     .fallback = "int8",
     .help = "their type"},
    {.name = "symmetric-weights",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "give weights a zero point of 0"},
    {.name = "per-channel",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "give each filter its own scale, instead of each layer"},
    {.name = "reduce-range",
     .type = OPTION_FLAG,
     .help = "use half the weights' range, for ONNX Runtime on CPUs without VNNI"},
    {.name = "rounding",
     .type = OPTION_CHOICE,
     .choices = NAMES("nearest", "balanced", "adaptive"),
     .fallback = "balanced",
     .help = "how weights are rounded; adaptive is slower, needs --data, and is the default with "
             "--fast"},
    {.name = "equalize",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "rescale channels between layers, so that all use their tensor's range"},
    {.name = "bias-correction",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "let biases make up for the mean error of the weights"},
    CALIBRATION_OPTIONS,
    HOLD_OUT_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

static quant_scheme quantize_scheme_of(const step_call *call) {
    const quant_target target = (quant_target)step_choice(call, "target");
    const bool prefers_adaptive =
        step_flag(call, "fast") && step_given(call, "data") && !step_given(call, "rounding");
    return (quant_scheme){
        .target = target,
        .is_dynamic = step_flag(call, "dynamic"),
        .has_signed_activations =
            step_choice(call, "activations") == 1 || target == TARGET_TENSORRT,
        .has_symmetric_activations = step_flag(call, "symmetric") || target == TARGET_TENSORRT,
        .has_wide_weights = step_choice(call, "weights") == 1,
        .has_asymmetric_weights = !step_flag(call, "symmetric-weights"),
        .has_one_weight_scale = !step_flag(call, "per-channel"),
        .reduces_range = step_flag(call, "reduce-range"),
        .rounding =
            prefers_adaptive ? ROUND_ADAPTIVE : (rounding_method)step_choice(call, "rounding")};
}

static pare_status check_scheme(const step_call *call, const quant_scheme *scheme,
                                pare_error *error) {
    const bool asks_for_offsets =
        (step_given(call, "activations") && step_choice(call, "activations") == 0) ||
        (step_given(call, "symmetric") && !step_flag(call, "symmetric")) ||
        scheme->has_asymmetric_weights;
    if (scheme->target == TARGET_TENSORRT &&
        (asks_for_offsets || scheme->has_wide_weights || scheme->is_dynamic)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--target tensorrt takes only static, symmetric int8 activations and weights");
    }
    if (step_flag(call, "fast") && !scheme_can_narrow(scheme)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--fast chooses the integers' ranges itself, so it takes only --target "
                         "cpu, static uint8 activations that are not symmetric, and symmetric int8 "
                         "weights without --reduce-range");
    }
    if (scheme->is_dynamic && (scheme->has_signed_activations ||
                               scheme->has_symmetric_activations || scheme->has_wide_weights)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--dynamic takes only int8 weights, and uint8 activations that are not symmetric");
    }
    return PARE_OK;
}

static pare_status quantize_check(const step_call *call, pare_error *error) {
    const quant_scheme scheme = quantize_scheme_of(call);
    const bool has_data = step_given(call, "data");
    const bool has_cache = step_given(call, "calibration");
    const bool needs_data = step_given(call, "max-drop") || scheme.rounding == ROUND_ADAPTIVE;
    TRY(check_scheme(call, &scheme, error));
    if (step_given(call, "max-drop") && step_given(call, "tolerance")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --max-drop or --tolerance");
    }
    if (needs_data && !has_data) {
        return error_set(error, PARE_INVALID_ARGUMENT, "%s needs --data",
                         step_given(call, "max-drop") ? "--max-drop" : "--rounding adaptive");
    }
    if (has_data ? has_cache && !needs_data : !has_cache && !scheme.is_dynamic) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --data or --calibration");
    }
    if (scheme.is_dynamic) {
        TRY(step_refuse_unused(call, NAMES("method"), "static quantization", error));
    }
    if (scheme.is_dynamic && step_flag(call, "equalize")) {
        TRY(step_refuse_unused(call, NAMES("equalize"), "static quantization", error));
    }
    if (has_cache && step_given(call, "method")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--method goes with --data; a cache holds its ranges already");
    }
    if (!has_data) {
        TRY(step_refuse_unused(call, NAMES("subset", "strict", "hold-out"), "--data", error));
    }
    return step_check_calibration(call, error);
}

static pare_status quantize_run(step_call *call, json_t **result, pare_error *error) {
    const quantize_request request = {
        .source = step_calibration_request(call),
        .output_path = step_text(call, "output"),
        .scheme = quantize_scheme_of(call),
        .excluded = step_texts(call, "exclude"),
        .equalizes = step_optional_flag(call, "equalize"),
        .corrects_biases = step_optional_flag(call, "bias-correction"),
        .is_fast = step_optional_flag(call, "fast"),
        .max_drop = step_optional_number(call, "max-drop"),
        .tolerance = step_optional_number(call, "tolerance"),
    };
    return job_quantize(&request, result, error);
}

static void render_layers(const json_t *result, FILE *out) {
    const json_t *layers = json_at(result, "layers");
    const bool has_search = json_at(layers, "0.sensitivity") != NULL;
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", json_is_true(json_at(result, "errors_are_measured"))
                                                   ? ">error"
                                                   : ">estimated error"));
    if (has_search) {
        text_table_columns(&table, NAMES(">at the outputs", "<runs in"));
    }
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *entry = json_array_get(layers, i);
        text_table_cell(&table, "%s", json_text_at(entry, "name"));
        text_table_cell(&table, "%s", percent_text(json_number_at(entry, "error")).text);
        if (has_search) {
            text_table_cell(&table, "%s", percent_text(json_number_at(entry, "sensitivity")).text);
            text_table_cell(&table, "%s",
                            json_is_true(json_at(entry, "is_quantized")) ? "integers" : "float");
        }
    }
    text_table_finish(&table, out);
}

static void render_search(const json_t *result, FILE *out) {
    const json_t *trials = json_at(result, "trials");
    text_table table = {0};
    text_table_columns(&table, NAMES(">trial", ">float layers", ">narrow layers", ">drop"));
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        text_table_cell(&table, "%zu", i + 1);
        text_table_cell(&table, "%zu", json_array_size(json_at(trial, "float_layers")));
        text_table_cell(&table, "%lld", json_integer_at(trial, "narrow_layers"));
        text_table_cell(&table, "%.2f", json_number_at(trial, "drop"));
    }
    fputc('\n', out);
    text_table_finish(&table, out);
    fprintf(out, "%s: %s drops by %.2f points from %.2f%%, and may by %g\n",
            json_is_true(json_at(result, "is_met")) ? "Met" : "MISSED",
            json_text_at(result, "metric"), json_number_at(result, "drop"),
            json_number_at(result, "baseline"), json_number_at(result, "max_drop"));
}

static void quantize_render(const json_t *result, FILE *out) {
    render_layers(result, out);
    if (json_at(result, "trials") != NULL) {
        render_search(result, out);
    }
    const json_t *float_layers = json_at(result, "float_layers");
    for (size_t i = 0; i < json_array_size(float_layers); i++) {
        fprintf(out, "Left in float: %s\n", json_string_value(json_array_get(float_layers, i)));
    }
    if (json_at(result, "output_error") != NULL) {
        fprintf(out, "The outputs are %s off the float model's\n",
                percent_text(json_number_at(result, "output_error")).text);
    }
    if (json_at(result, "stand_in_error") != NULL) {
        fprintf(out, "On made-up inputs, the outputs are %s off the float model's\n",
                percent_text(json_number_at(result, "stand_in_error")).text);
    }
    if (json_at(result, "error_budget") != NULL) {
        fprintf(out, "A conventional quantizer's would be %s off, and these may be %s off\n",
                percent_text(json_number_at(result, "conventional_error")).text,
                percent_text(json_number_at(result, "error_budget")).text);
    }
    if (json_integer_at(result, "narrow_layers") > 0) {
        fprintf(out, "Narrow layers: %lld, with %s of the multiplications\n",
                json_integer_at(result, "narrow_layers"),
                percent_text(json_number_at(result, "narrow_share")).text);
    }
    fprintf(out, "Wrote %s: %lld layers with %s weights, %s\n", json_text_at(result, "output"),
            json_integer_at(result, "int8_layers"), json_text_at(result, "weights"),
            bytes_text(json_number_at(result, "file_bytes")).text);
}

const step_def step_quantize = {
    .name = "quantize",
    .version = 4,
    .summary = "Convert a model to INT8, as standard ONNX",
    .example = "model.onnx --data flowers -o int8.onnx",
    .options = options,
    .check = quantize_check,
    .run = quantize_run,
    .render = quantize_render,
    .result_keys = NAMES("output", "file_bytes", "int8_layers"),
    .is_cacheable = true,
};
