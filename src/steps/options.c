/* Checks and reads the groups of options that commands share. */
#include "steps/options.h"

#include "quant/low_bit.h"
#include "serve/repository.h"

#include <string.h>

static channel_numbers read_channels(const step_call *call, const char *name) {
    channel_numbers numbers = {.count = step_texts(call, name).count};
    for (size_t i = 0; i < ARRAY_COUNT(numbers.values); i++) {
        numbers.values[i] = step_list_number(call, name, i);
    }
    return numbers;
}

model_request step_request_for(const step_call *call, const char *path) {
    const model_description description = {
        .convention = step_optional_choice(call, "preprocess"),
        .mean = read_channels(call, "mean"),
        .deviation = read_channels(call, "std"),
        .white = step_optional_integer(call, "pixel-range"),
        .standardizes = step_optional_flag(call, "standardize"),
        .is_bgr = {step_given(call, "color"), step_choice(call, "color") == 1},
        .resize_rule = step_optional_choice(call, "resize"),
        .crop_fraction = step_optional_number(call, "crop-fraction"),
        .resize_filter = step_optional_choice(call, "interpolation"),
        .labels_path = step_text(call, "labels"),
        .task = step_text(call, "task"),
        .head = {step_given(call, "head"), HEAD_YOLOV5 + step_choice(call, "head")},
        .score_threshold = step_optional_number(call, "score-threshold"),
        .nms_threshold = step_optional_number(call, "nms-threshold"),
    };
    return (model_request){
        .path = path,
        .description = description,
        .data_path = step_declares(call, "data") ? step_text(call, "data") : NULL,
        .has_loose_images = step_declares(call, "images") && step_given(call, "images"),
        .thread_count = step_threads(call),
    };
}

model_request step_model_request(const step_call *call) {
    return step_request_for(call, step_text(call, "model"));
}

pare_status step_check_bits(const step_call *call, pare_error *error) {
    int bits;
    if (!step_given(call, "bits")) {
        return step_refuse_unused(call, LOW_BIT_DETAILS, "--bits", error);
    }
    TRY(low_bit_parse(step_text(call, "bits"), &bits, error));
    return bits == FLOAT_BITS
               ? step_refuse_unused(call, NAMES("activation-max"), "low-bit activations", error)
               : PARE_OK;
}

low_bit_request step_low_bit_request(const step_call *call) {
    const int ends =
        step_choice(call, "binarize-ends"); /* Bit 0 is the first, and bit 1 the last. */
    return (low_bit_request){.bits = step_text(call, "bits"),
                             .float_layers = step_texts(call, "keep-float"),
                             .takes_first = (ends & 1) != 0,
                             .takes_last = (ends & 2) != 0,
                             .has_one_weight_scale = step_choice(call, "weight-scale") == 1,
                             .activation_max = step_optional_number(call, "activation-max")};
}

any_model_request step_any_model_request(const step_call *call) {
    return (any_model_request){step_text(call, "model"), (int)step_integer(call, "size"),
                               step_texts(call, "shape"), step_low_bit_request(call)};
}

optional_flag step_bfloat16(const step_call *call) {
    return (optional_flag){step_given(call, "precision"), step_choice(call, "precision") == 1};
}

pass_request step_pass_request(const step_call *call) {
    return (pass_request){step_model_request(call), step_texts(call, "shape"),
                          step_optional_integer(call, "batch-size"), step_device(call)};
}

sample_request step_sample_request(const step_call *call) {
    return (sample_request){.path = step_text(call, "data"),
                            .name = step_text(call, "model"),
                            .limit = (size_t)step_integer(call, "subset"),
                            .holds_out =
                                step_declares(call, "hold-out") && step_flag(call, "hold-out"),
                            .is_strict = step_flag(call, "strict"),
                            .thread_count = step_threads(call)};
}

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

pare_status step_check_served_name(const step_call *call, pare_error *error) {
    return step_given(call, "name") ? repository_check_name(step_text(call, "name"), error)
                                    : PARE_OK;
}

pare_status step_served_name(step_call *call, const char **out, pare_error *error) {
    const char *file = basename(step_text(call, "model"));
    *out = step_given(call, "name")
               ? step_text(call, "name")
               : arena_format(step_memory(call), "%.*s", path_stem_length(file), file);
    if (*out == NULL) {
        return error_out_of_memory(error);
    }
    const pare_status status = repository_check_name(*out, error);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "give --name");
}
