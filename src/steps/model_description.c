/* Applies the options that describe a model. */
#include "steps/model_description.h"

#include "data/labels.h"
#include "models/ssd.h"
#include "steps/model_defaults.h"
#include "tasks/task.h"

const char *step_description_given(const step_call *call) {
    for (const char *const *name = DESCRIPTION_NAMES; *name != NULL; name++) {
        if (step_given(call, *name)) {
            return *name;
        }
    }
    return NULL;
}

static pare_status read_channels(const step_call *call, const char *name, int channels,
                                 double *values, pare_error *error) {
    const char *const *items;
    const size_t count = step_list(call, name, &items);
    if (count > 1 && count != (size_t)channels) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--%s has %zu numbers, but the model takes %d channel%s", name, count,
                         channels, channels == 1 ? "" : "s");
    }
    for (int i = 0; i < channels && count > 0; i++) {
        values[i] = step_list_number(call, name, count == 1 ? 0 : (size_t)i);
    }
    return PARE_OK;
}

static pare_status set_normalization(const step_call *call, preprocess_spec *spec,
                                     pare_error *error) {
    double means[3] = {0, 0, 0};
    double deviations[3] = {1, 1, 1};
    TRY(read_channels(call, "mean", spec->channels, means, error));
    TRY(read_channels(call, "std", spec->channels, deviations, error));
    const double unit = step_choice(call, "pixel-range") == 1 ? 1 : 255;
    for (int i = 0; i < MIN(spec->channels, 3); i++) {
        if (means[i] * unit > 255) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--mean %g is brighter than white; add --pixel-range 255", means[i]);
        }
        spec->mean[i] = (float)(means[i] * unit);
        spec->scale[i] = (float)(1 / (deviations[i] * unit));
    }
    return PARE_OK;
}

/* Each colour keeps its mean and scale. */
static void swap_colors(preprocess_spec *spec) {
    const preprocess_spec old = *spec;
    spec->is_bgr = !old.is_bgr;
    for (int i = 0; i < 3; i++) {
        spec->mean[i] = old.mean[2 - i];
        spec->scale[i] = old.scale[2 - i];
    }
}

static pare_status set_preprocessing(const step_call *call, preprocess_spec *spec,
                                     pare_error *error) {
    if (step_given(call, "color") && spec->channels != 3) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--color is not for a model of grey images");
    }
    if (step_given(call, "color") && spec->is_bgr != (step_choice(call, "color") == 1)) {
        swap_colors(spec);
    }
    if (step_given(call, "mean") || step_given(call, "std") || step_given(call, "pixel-range")) {
        if (step_flag(call, "standardize")) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--standardize takes the place of --mean, --std and --pixel-range");
        }
        spec->is_standardized = false;
        TRY(set_normalization(call, spec, error));
    }
    if (step_given(call, "standardize")) {
        spec->is_standardized = step_flag(call, "standardize");
    }
    if (step_given(call, "crop-fraction")) {
        if (step_given(call, "resize") && step_choice(call, "resize") != RESIZE_CENTER_CROP) {
            return error_set(error, PARE_INVALID_ARGUMENT, "--crop-fraction needs --resize crop");
        }
        spec->rule = RESIZE_CENTER_CROP;
        spec->crop_fraction = step_number(call, "crop-fraction");
    }
    if (step_given(call, "resize")) {
        spec->rule = (resize_rule)step_choice(call, "resize");
    }
    if (step_given(call, "interpolation")) {
        spec->filter = (resize_filter)step_choice(call, "interpolation");
    }
    return preprocess_check(spec, error);
}

static pare_status count_classes(const model *subject, size_t *count, pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = model_infer_typical(&copy, error);
    status = status == PARE_OK ? task_count_classes(&copy, count, error) : status;
    model_release(&copy);
    return status;
}

static pare_status set_task(const step_call *call, model *subject, pare_error *error) {
    const char *task = step_text(call, "task");
    if (task != NULL && subject->task != NULL && !model_has_task(subject, task)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--task is for a model that names none; this one's is to %s",
                         subject->task);
    }
    if (task != NULL && subject->task == NULL) {
        size_t count;
        subject->task = arena_text(&subject->graph->memory, task);
        if (model_has_task(subject, TASK_DETECT)) {
            subject->detector = ssd_standard_boxes();
        }
        TRY(count_classes(subject, &count, error));
    }
    if (!model_has_task(subject, TASK_DETECT)) {
        return step_refuse_unused(call, NAMES("score-threshold", "nms-threshold"), "a detector",
                                  error);
    }
    if (step_given(call, "score-threshold")) {
        subject->detector.score_threshold = (float)step_number(call, "score-threshold");
    }
    if (step_given(call, "nms-threshold")) {
        subject->detector.overlap_threshold = (float)step_number(call, "nms-threshold");
    }
    return PARE_OK;
}

static pare_status set_labels(const char *path, model *subject, pare_error *error) {
    text_list names = {0};
    size_t score_count = 0;
    TRY(labels_read(path, &subject->graph->memory, &names, error));
    TRY(count_classes(subject, &score_count, error));
    if (score_count != names.count) {
        return error_set(error, PARE_FAILED,
                         "'%s' names %zu classes, but the model gives %zu scores", path,
                         names.count, score_count);
    }
    return model_set_classes(subject, names.items, names.count, error);
}

pare_status step_describe_model(const step_call *call, model *subject, pare_error *error) {
    if (step_description_given(call) == NULL) {
        return PARE_OK;
    }
    const bool was_stored = subject->preprocess.channels != 0;
    preprocess_spec spec;
    pare_status status = model_preprocess_or_default(subject, &spec, error);
    if (status != PARE_OK) {
        return error_prepend(error, status,
                             "--%s is for a model that takes one batch of float32 images",
                             step_description_given(call));
    }
    if (!was_stored && step_choice(call, "task") > 0) {
        spec.rule = RESIZE_STRETCH;
    }
    TRY(set_preprocessing(call, &spec, error));
    subject->preprocess = spec;
    TRY(set_task(call, subject, error));
    if (!was_stored) {
        preprocess_announce(step_text(call, "model"), "so this is used", &spec);
    }
    return step_given(call, "labels") ? set_labels(step_text(call, "labels"), subject, error)
                                      : PARE_OK;
}
