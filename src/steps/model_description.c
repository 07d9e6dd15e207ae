/* Applies the options that describe a model. */
#include "steps/model_description.h"

#include "base/log.h"
#include "data/labels.h"
#include "models/ssd.h"
#include "steps/preprocess_trial.h"
#include "tasks/task.h"

#include <string.h>

/* The share of the shorter side that ImageNet's classifiers are measured on. */
#define CLASSIFIER_CROP_FRACTION 0.875

/* A larger --std, such as 58.4 or 255, was meant for pixels of 0 to 255. */
#define LARGEST_UNIT_DEVIATION 4

typedef struct description {
    const step_call *call;
    const char *path;
    model *subject;
    pare_engine *engine; /* The one that holds the model, or NULL. */
    bool is_student;
} description;

static const char *first_given(const step_call *call, const char *const *names) {
    while (*names != NULL && !step_given(call, *names)) {
        names++;
    }
    return *names;
}

const char *step_description_given(const step_call *call) {
    return first_given(call, DESCRIPTION_NAMES);
}

static bool gives_mean_or_range(const step_call *call) {
    return first_given(call, NAMES("mean", "std", "pixel-range")) != NULL;
}

bool step_gives_normalization(const step_call *call) {
    return step_given(call, "preprocess") || gives_mean_or_range(call) ||
           step_flag(call, "standardize");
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
        if (deviations[i] > LARGEST_UNIT_DEVIATION && !step_given(call, "pixel-range")) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--std %g would leave next to nothing of pixels from 0 to 1; add "
                             "--pixel-range 255, or --pixel-range 1 if that is meant",
                             deviations[i]);
        }
        spec->mean[i] = (float)(means[i] * unit);
        spec->scale[i] = (float)(1 / (deviations[i] * unit));
    }
    return PARE_OK;
}

static pare_status set_preprocessing(const step_call *call, preprocess_spec *spec,
                                     pare_error *error) {
    if (step_given(call, "color") && spec->channels != 3) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--color is not for a model of grey images");
    }
    if (step_given(call, "preprocess") + gives_mean_or_range(call) +
            step_flag(call, "standardize") >
        1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "%s takes the place of %s--mean, --std and --pixel-range",
                         step_given(call, "preprocess") ? "--preprocess" : "--standardize",
                         step_given(call, "preprocess") ? "--standardize, " : "");
    }
    if (step_given(call, "preprocess")) {
        preprocess_set_convention(spec, (pixel_convention)step_choice(call, "preprocess"));
    }
    if (step_given(call, "color") && spec->is_bgr != (step_choice(call, "color") == 1)) {
        preprocess_swap_colors(spec);
    }
    if (gives_mean_or_range(call)) {
        spec->is_standardized = false;
        TRY(set_normalization(call, spec, error));
    }
    if (step_given(call, "standardize")) {
        spec->is_standardized = step_flag(call, "standardize");
    }
    if (step_given(call, "crop-fraction")) {
        const int rule = step_choice(call, "resize");
        if (step_given(call, "resize") && rule != RESIZE_CENTER_CROP && rule != RESIZE_SQUASH) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--crop-fraction needs --resize crop or squash");
        }
        spec->rule = spec->rule == RESIZE_SQUASH ? RESIZE_SQUASH : RESIZE_CENTER_CROP;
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
    if (status == PARE_OK) {
        status = task_count_classes(&copy, count, error);
    }
    model_release(&copy);
    return status;
}

static pare_status set_task(const step_call *call, model *subject, pare_error *error) {
    const char *task = step_text(call, "task");
    if (task != NULL && !model_has_task(subject, task)) {
        if (subject->task != NULL && !model_has_task(subject, TASK_RAW) &&
            strcmp(task, TASK_RAW) != 0) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--task is for a model that names none; this one's is to %s",
                             subject->task);
        }
        size_t count;
        subject->task = arena_text(&subject->graph->memory, task);
        TRY(graph_check(subject->graph, error));
        if (model_has_task(subject, TASK_DETECT) && subject->detector.map_count == 0) {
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
    if (subject->task == NULL) {
        subject->task = TASK_CLASSIFY;
    }
    if (model_has_task(subject, TASK_RAW)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--labels needs a model with classes, and this one's task is raw");
    }
    TRY(count_classes(subject, &score_count, error));
    if (score_count != names.count) {
        return error_set(error, PARE_FAILED,
                         "'%s' names %zu classes, but the model gives %zu scores", path,
                         names.count, score_count);
    }
    return model_set_classes(subject, names.items, names.count, error);
}

/* The path of the call's data set; NULL where it has none, or has ready tensors. */
static const char *dataset_path(const step_call *call) {
    const char *path = step_declares(call, "data") ? step_text(call, "data") : NULL;
    return path != NULL && path_may_be_dataset(path) ? path : NULL;
}

static bool has_images(const step_call *call) {
    return dataset_path(call) != NULL ||
           (step_declares(call, "images") && step_given(call, "images"));
}

static pare_status take_task_from_data(const step_call *call, model *subject, pare_error *error) {
    size_t score_count;
    TRY(model_score_count(subject, &score_count, error));
    if (score_count < 2 || subject->graph->output_count > 1) {
        return PARE_OK;
    }
    dataset *data;
    const dataset_options listing = {.split = SPLIT_ANY, .is_quiet = true};
    TRY(dataset_open(dataset_path(call), &listing, &data, error));
    if (dataset_truth(data) == TRUTH_LABEL && dataset_class_count(data) == score_count) {
        subject->task = TASK_CLASSIFY;
    }
    dataset_free(data);
    return PARE_OK;
}

static pare_status describe_outputs(const description *job, pare_error *error) {
    const step_call *call = job->call;
    model *subject = job->subject;
    TRY(set_task(call, subject, error));
    if (step_given(call, "labels")) {
        TRY(set_labels(step_text(call, "labels"), subject, error));
    }
    TRY(task_recognize(subject, error));
    if (subject->task == NULL && job->is_student) {
        subject->task = TASK_CLASSIFY;
    }
    return subject->task == NULL && dataset_path(call) != NULL
               ? take_task_from_data(call, subject, error)
               : PARE_OK;
}

/* Says it in the form of the options that would change it. */
static void announce(const char *path, const char *remedy, const preprocess_spec *spec) {
    static const char *const filters[] = {"bilinear", "bicubic", "nearest", "linear"};
    char means[64] = "";
    char deviations[64] = "";
    for (int i = 0; i < spec->channels; i++) {
        const char *comma = i > 0 ? "," : "";
        snprintf(strchr(means, '\0'), 20, "%s%.4g", comma, spec->mean[i] / 255);
        snprintf(strchr(deviations, '\0'), 20, "%s%.4g", comma, 1 / (255 * spec->scale[i]));
    }
    char normalizing[160] = "--standardize";
    if (!spec->is_standardized) {
        snprintf(normalizing, sizeof normalizing, "--mean %s --std %s", means, deviations);
    }
    char resizing[48];
    if (spec->rule == RESIZE_CENTER_CROP) {
        snprintf(resizing, sizeof resizing, "--crop-fraction %.4g", spec->crop_fraction);
    } else if (spec->rule == RESIZE_SQUASH) {
        snprintf(resizing, sizeof resizing, "--resize squash --crop-fraction %.4g",
                 spec->crop_fraction);
    } else {
        snprintf(resizing, sizeof resizing, "--resize %s",
                 spec->rule == RESIZE_STRETCH ? "stretch" : "letterbox");
    }
    log_note("'%s' stores no preprocessing, so %s is used: %dx%d, %s %s --interpolation %s %s",
             path, remedy, spec->width, spec->height,
             spec->channels == 1 ? "grey,"
             : spec->is_bgr      ? "--color bgr"
                                 : "--color rgb",
             resizing, filters[spec->filter], normalizing);
}

/* For a model that stores no preprocessing, and has the plain one of model_image_input for now. */
static pare_status find_preprocessing(const description *job, pare_error *error) {
    const step_call *call = job->call;
    model *subject = job->subject;
    preprocess_spec *spec = &subject->preprocess;
    spec->rule = model_has_task(subject, TASK_CLASSIFY) ? RESIZE_CENTER_CROP : RESIZE_STRETCH;
    spec->crop_fraction = CLASSIFIER_CROP_FRACTION;
    preprocess_set_convention(spec, CONVENTION_IMAGENET);
    TRY(set_preprocessing(call, spec, error));
    const bool is_given = step_gives_normalization(call);
    if (is_given || job->is_student) {
        announce(job->path, is_given ? "this" : "ImageNet's", spec);
        return PARE_OK;
    }
    if (has_images(call)) {
        const trial_request trial = {call, job->path, dataset_path(call), job->engine};
        TRY(preprocess_trial_run(&trial, subject, error));
        announce(job->path, "this", spec);
        return PARE_OK;
    }

    /* Half a description cannot be stored, and boxes and masks cannot be read without it. */
    if (first_given(call, NAMES(PREPROCESS_OPTION_NAMES)) != NULL ||
        model_has_task(subject, TASK_DETECT) || model_has_task(subject, TASK_SEGMENT)) {
        return error_set(error, PARE_FAILED,
                         "'%s' does not say how it takes its pixels; " PREPROCESS_ADVICE " too",
                         job->path);
    }
    *spec = (preprocess_spec){0};
    return PARE_OK;
}

static pare_status describe(const description *job, pare_error *error) {
    const step_call *call = job->call;
    model *subject = job->subject;
    if (subject->preprocess.channels != 0) {
        if (first_given(call, NAMES(PREPROCESS_OPTION_NAMES)) != NULL) {
            TRY(model_preprocess(subject, job->path, &subject->preprocess, error));
            TRY(set_preprocessing(call, &subject->preprocess, error));
        }
        return describe_outputs(job, error);
    }
    preprocess_spec plain;
    pare_error cause;
    const int side = (int)model_typical_side(0);
    const pare_status status = model_image_input(subject, side, side, &plain, &cause);
    if (status != PARE_OK && step_description_given(call) != NULL) {
        return error_set(error, status,
                         "--%s is for a model that takes one batch of float32 images: %s",
                         step_description_given(call), cause.message);
    }
    if (status != PARE_OK) {
        return task_recognize(subject, error);
    }
    subject->preprocess = plain;
    TRY(describe_outputs(job, error));
    return find_preprocessing(job, error);
}

pare_status step_describe_model(const step_call *call, model *subject, pare_error *error) {
    return describe(&(description){call, step_text(call, "model"), .subject = subject}, error);
}

pare_status step_describe_engine(const step_call *call, const char *path, pare_engine *engine,
                                 pare_error *error) {
    return describe(&(description){call, path, &engine->model, .engine = engine}, error);
}

pare_status step_describe_student(const step_call *call, model *subject, pare_error *error) {
    return describe(&(description){call, step_text(call, "model"), subject, .is_student = true},
                    error);
}
