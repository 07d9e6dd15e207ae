/* Declares, checks and reads the options of pare quantize. */
#include "steps/quantize_options.h"

#include "graph/names.h"
#include "ops/op.h"
#include "steps/calibration.h"
#include "steps/model_input.h"

#include <string.h>

const step_option quantize_options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "calibration",
     .type = OPTION_INPUT,
     .help = "a cache that `pare calibrate` or TensorRT wrote"},
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "instead of a cache: a data set, a folder of images, or an .npy of ready inputs"},
    {.name = "max-drop",
     .type = OPTION_NUMBER,
     .max = 100,
     .help = "leave the fewest layers in float that lose at most this many points of accuracy"},
    {.name = "tolerance",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1,
     .fallback = "0.25",
     .help = "without --max-drop: the outputs' largest relative error; past it, the worst layers "
             "stay in float"},
    {.name = "exclude",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "a node to leave in float: its name, a pattern, or its operator"},
    {.name = "target",
     .type = OPTION_CHOICE,
     .choices = NAMES("cpu", "tensorrt"),
     .fallback = "cpu",
     .help = "what will run the model; cpu suits pare, ONNX Runtime and OpenVINO"},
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
     .help = "how weights are rounded; adaptive is slower, and needs --data"},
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

quant_scheme quantize_scheme_of(const step_call *call) {
    const quant_target target = (quant_target)step_choice(call, "target");
    return (quant_scheme){.target = target,
                          .is_dynamic = step_flag(call, "dynamic"),
                          .has_signed_activations =
                              step_choice(call, "activations") == 1 || target == TARGET_TENSORRT,
                          .has_symmetric_activations =
                              step_flag(call, "symmetric") || target == TARGET_TENSORRT,
                          .has_wide_weights = step_choice(call, "weights") == 1,
                          .has_asymmetric_weights = !step_flag(call, "symmetric-weights"),
                          .has_one_weight_scale = !step_flag(call, "per-channel"),
                          .reduces_range = step_flag(call, "reduce-range"),
                          .corrects_biases = step_flag(call, "bias-correction"),
                          .rounding = (rounding_method)step_choice(call, "rounding")};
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
    if (scheme->is_dynamic && (scheme->has_signed_activations ||
                               scheme->has_symmetric_activations || scheme->has_wide_weights)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--dynamic takes only int8 weights, and uint8 activations that are not symmetric");
    }
    return PARE_OK;
}

pare_status quantize_check(const step_call *call, pare_error *error) {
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

pare_status quantize_exclusions_of(const step_call *call, const graph *network, bool *is_excluded,
                                   pare_error *error) {
    const char *const *patterns;
    const size_t count = step_list(call, "exclude", &patterns);
    for (size_t k = 0; k < count; k++) {
        bool is_used = false;
        for (size_t i = 0; i < network->node_count; i++) {
            const graph_node *node = network->nodes[i];
            const bool fits =
                strcmp(node->op->name, patterns[k]) == 0 || layer_matches(node, &patterns[k], 1);
            is_excluded[i] |= fits;
            is_used |= fits;
        }
        if (!is_used) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--exclude '%s' fits no node; `pare analyze` lists the layers",
                             patterns[k]);
        }
    }
    return PARE_OK;
}
