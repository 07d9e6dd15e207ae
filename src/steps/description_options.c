/* Reads the options that describe a model. */
#include "steps/description_options.h"

#include "steps/option_values.h"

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
