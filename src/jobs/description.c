/* Applies a description to a model, and finds out what it leaves open. */
#include "jobs/description.h"

#include "base/log.h"
#include "data/labels.h"
#include "measure/preprocess_trial.h"
#include "models/families/ssd.h"
#include "models/import/ultralytics.h"
#include "runtime/feed.h"
#include "tasks/task.h"

#include <string.h>

/* The share of the shorter side that ImageNet's classifiers are measured on. */
#define CLASSIFIER_CROP_FRACTION 0.875

/* A larger --std, such as 58.4 or 255, was meant for pixels of 0 to 255. */
#define LARGEST_UNIT_DEVIATION 4

typedef struct description_job {
    const model_request *request;
    model *subject;
    pare_engine *engine; /* The one that holds the model, or NULL. */
    bool is_student;
} description_job;

static const char *first_preprocessing_set(const model_description *given) {
    const struct {
        bool is_set;
        const char *option;
    } members[] = {
        {given->convention.is_set, "preprocess"},
        {given->mean.count > 0, "mean"},
        {given->deviation.count > 0, "std"},
        {given->white.is_set, "pixel-range"},
        {given->standardizes.is_set, "standardize"},
        {given->is_bgr.is_set, "color"},
        {given->resize_rule.is_set, "resize"},
        {given->crop_fraction.is_set, "crop-fraction"},
        {given->resize_filter.is_set, "interpolation"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(members); i++) {
        if (members[i].is_set) {
            return members[i].option;
        }
    }
    return NULL;
}

const char *description_first_set(const model_description *given) {
    if (first_preprocessing_set(given) != NULL) {
        return first_preprocessing_set(given);
    }
    if (given->labels_path != NULL || given->task != NULL) {
        return given->labels_path != NULL ? "labels" : "task";
    }
    if (given->head.is_set) {
        return "head";
    }
    if (given->score_threshold.is_set) {
        return "score-threshold";
    }
    return given->nms_threshold.is_set ? "nms-threshold" : NULL;
}

static bool gives_mean_or_range(const model_description *given) {
    return given->mean.count > 0 || given->deviation.count > 0 || given->white.is_set;
}

bool description_has_normalization(const model_description *given) {
    return given->convention.is_set || gives_mean_or_range(given) || given->standardizes.value;
}

static pare_status read_channels(const channel_numbers *numbers, const char *name, int channels,
                                 double values[3], pare_error *error) {
    const size_t count = numbers->count;
    if (count > 1 && count != (size_t)channels) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--%s has %zu numbers, but the model takes %d channel%s", name, count,
                         channels, channels == 1 ? "" : "s");
    }
    for (int i = 0; i < MIN(channels, 3) && count > 0; i++) {
        values[i] = numbers->values[count == 1 ? 0 : i];
    }
    return PARE_OK;
}

static pare_status set_normalization(const model_description *given, preprocess_spec *spec,
                                     pare_error *error) {
    double means[3] = {0, 0, 0};
    double deviations[3] = {1, 1, 1};
    TRY(read_channels(&given->mean, "mean", spec->channels, means, error));
    TRY(read_channels(&given->deviation, "std", spec->channels, deviations, error));
    const double unit = VALUE_OR(given->white, 1) == 255 ? 1 : 255;
    for (int i = 0; i < MIN(spec->channels, 3); i++) {
        if (means[i] * unit > 255) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--mean %g is brighter than white; add --pixel-range 255", means[i]);
        }
        if (deviations[i] > LARGEST_UNIT_DEVIATION && !given->white.is_set) {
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

static pare_status set_preprocessing(const model_description *given, preprocess_spec *spec,
                                     pare_error *error) {
    if (given->is_bgr.is_set && spec->channels != 3) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--color is not for a model of grey images");
    }
    if (given->convention.is_set + gives_mean_or_range(given) + given->standardizes.value > 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "%s takes the place of %s--mean, --std and --pixel-range",
                         given->convention.is_set ? "--preprocess" : "--standardize",
                         given->convention.is_set ? "--standardize, " : "");
    }
    if (given->convention.is_set) {
        preprocess_set_convention(spec, (pixel_convention)given->convention.value);
    }
    if (given->is_bgr.is_set && spec->is_bgr != given->is_bgr.value) {
        preprocess_swap_colors(spec);
    }
    if (gives_mean_or_range(given)) {
        spec->is_standardized = false;
        TRY(set_normalization(given, spec, error));
    }
    if (given->standardizes.is_set) {
        spec->is_standardized = given->standardizes.value;
    }
    if (given->crop_fraction.is_set) {
        const int64_t rule = given->resize_rule.value;
        if (given->resize_rule.is_set && rule != RESIZE_CENTER_CROP && rule != RESIZE_SQUASH) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--crop-fraction needs --resize crop or squash");
        }
        spec->rule = spec->rule == RESIZE_SQUASH ? RESIZE_SQUASH : RESIZE_CENTER_CROP;
        spec->crop_fraction = given->crop_fraction.value;
    }
    if (given->resize_rule.is_set) {
        spec->rule = (resize_rule)given->resize_rule.value;
    }
    if (given->resize_filter.is_set) {
        spec->filter = (resize_filter)given->resize_filter.value;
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

/* Without --head, a detector is taken for an SSD300. */
static pare_status make_detector(const model_description *given, model *subject,
                                 pare_error *error) {
    if (given->head.is_set) {
        return head_choose((detector_head)given->head.value, subject, error);
    }
    subject->task = TASK_DETECT;
    if (subject->detector.map_count > 0 || detector_is_foreign(&subject->detector)) {
        return PARE_OK;
    }
    size_t count;
    subject->detector = ssd_standard_boxes();
    const pare_status status = count_classes(subject, &count, error);
    return status != PARE_UNSUPPORTED
               ? status
               : error_prepend(
                     error, status,
                     "a detector needs --head yolov5|yolov8|yolox|detr, unless it is an SSD300");
}

static pare_status set_task(const model_request *request, model *subject, pare_error *error) {
    const model_description *given = &request->description;
    const char *task = given->task == NULL && given->head.is_set ? TASK_DETECT : given->task;
    const bool detects = task != NULL && strcmp(task, TASK_DETECT) == 0;
    TRY(refuse_if_set(given->head.is_set && !detects, "head", "--task detect", error));
    if (subject->task == NULL && (task == NULL || detects) && !given->head.is_set) {
        const pare_status status = ultralytics_check(subject, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot use '%s'", request->path);
        }
    }
    if (task == NULL || (model_has_task(subject, task) && !given->head.is_set)) {
        return PARE_OK;
    }
    if (subject->task != NULL && !model_has_task(subject, task) &&
        !model_has_task(subject, TASK_RAW) && strcmp(task, TASK_RAW) != 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--task is for a model that names none; this one's is to %s",
                         subject->task);
    }
    if (detects) {
        TRY(make_detector(given, subject, error));
    } else {
        subject->task = arena_text(&subject->graph->memory, task);
        TRY(graph_check(subject->graph, error));
    }
    size_t count;
    return given->labels_path != NULL ? PARE_OK : count_classes(subject, &count, error);
}

void description_set_thresholds(const model_description *given, detector_spec *spec) {
    if (given->score_threshold.is_set) {
        spec->score_threshold = spec->measured_score = (float)given->score_threshold.value;
    }
    if (given->nms_threshold.is_set) {
        spec->overlap_threshold = spec->measured_overlap = (float)given->nms_threshold.value;
    }
}

static pare_status set_thresholds(const model_description *given, model *subject,
                                  pare_error *error) {
    if (!model_has_task(subject, TASK_DETECT)) {
        TRY(refuse_if_set(given->score_threshold.is_set, "score-threshold", "a detector", error));
        return refuse_if_set(given->nms_threshold.is_set, "nms-threshold", "a detector", error);
    }
    description_set_thresholds(given, &subject->detector);
    return refuse_if_set(given->nms_threshold.is_set && !head_suppresses(subject->detector.head),
                         "nms-threshold", "a detector whose boxes are not final", error);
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

    /* For a final head, only the names tell how many classes there are. */
    model named = *subject;
    named.class_names = names.items;
    named.class_count = names.count;
    TRY(count_classes(&named, &score_count, error));
    if (score_count != names.count) {
        return error_set(error, PARE_FAILED,
                         "'%s' names %zu classes, but the model gives %zu scores", path,
                         names.count, score_count);
    }
    return model_set_classes(subject, names.items, names.count, error);
}

/* NULL where the request has no data, or has ready tensors. */
static const char *dataset_path(const model_request *request) {
    return request->data_path != NULL && path_may_be_dataset(request->data_path)
               ? request->data_path
               : NULL;
}

static pare_status take_task_from_data(const model_request *request, model *subject,
                                       pare_error *error) {
    size_t score_count;
    TRY(model_score_count(subject, &score_count, error));
    if (score_count < 2 || subject->graph->output_count > 1) {
        return PARE_OK;
    }
    dataset *data;
    const dataset_options listing = {.split = SPLIT_ANY, .is_quiet = true};
    TRY(dataset_open(dataset_path(request), &listing, &data, error));
    if (dataset_truth(data) == TRUTH_LABEL && dataset_class_count(data) == score_count) {
        subject->task = TASK_CLASSIFY;
    }
    dataset_free(data);
    return PARE_OK;
}

static pare_status describe_outputs(const description_job *job, pare_error *error) {
    const model_description *given = &job->request->description;
    model *subject = job->subject;
    TRY(set_task(job->request, subject, error));
    TRY(set_thresholds(given, subject, error));
    if (given->labels_path != NULL) {
        TRY(set_labels(given->labels_path, subject, error));
    }
    TRY(task_recognize(subject, error));
    if (subject->task == NULL && job->is_student) {
        subject->task = TASK_CLASSIFY;
    }
    return subject->task == NULL && dataset_path(job->request) != NULL
               ? take_task_from_data(job->request, subject, error)
               : PARE_OK;
}

/* Says it in the form of the options that would change it. */
static void announce(const char *path, const char *remedy, const preprocess_spec *spec) {
    static const char *const filters[] = {"bilinear", "bicubic", "nearest", "linear"};
    static const char *const rules[] = {RESIZE_RULE_NAMES};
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
        snprintf(resizing, sizeof resizing, "--resize %s", rules[spec->rule]);
    }
    log_note("'%s' stores no preprocessing, so %s is used: %dx%d, %s %s --interpolation %s %s",
             path, remedy, spec->width, spec->height,
             spec->channels == 1 ? "grey,"
             : spec->is_bgr      ? "--color bgr"
                                 : "--color rgb",
             resizing, filters[spec->filter], normalizing);
}

/* For a model that stores no preprocessing, and has the plain one of model_image_input for now. */
static pare_status find_preprocessing(const description_job *job, pare_error *error) {
    const model_description *given = &job->request->description;
    model *subject = job->subject;
    preprocess_spec *spec = &subject->preprocess;
    spec->rule = model_has_task(subject, TASK_CLASSIFY) ? RESIZE_CENTER_CROP : RESIZE_STRETCH;
    spec->crop_fraction = CLASSIFIER_CROP_FRACTION;
    preprocess_set_convention(spec, CONVENTION_IMAGENET);
    if (model_has_task(subject, TASK_IMAGE) && !given->resize_rule.is_set &&
        !given->crop_fraction.is_set) {
        TRY(model_take_images_as_they_are(subject, error));
    }
    if (given->head.is_set) {
        head_set_preprocessing((detector_head)given->head.value, spec);
    }
    const bool takes_bytes = model_takes_bytes(subject);
    if (takes_bytes) {
        preprocess_set_convention(spec, spec->is_bgr ? CONVENTION_BYTES_BGR : CONVENTION_BYTES);
    }
    TRY(set_preprocessing(given, spec, error));
    if (takes_bytes) {
        return feed_check_type(spec, PARE_UINT8, error);
    }
    const bool is_given = description_has_normalization(given) || given->head.is_set;
    if (is_given || job->is_student) {
        announce(job->request->path, is_given ? "this" : "ImageNet's", spec);
        return PARE_OK;
    }
    if (dataset_path(job->request) != NULL || job->request->has_loose_images) {
        const trial_request trial = {job->request->path, dataset_path(job->request), job->engine,
                                     given->is_bgr.is_set, job->request->thread_count};
        TRY(preprocess_trial_run(&trial, subject, error));
        announce(job->request->path, "this", spec);
        return PARE_OK;
    }

    /* Half a description cannot be stored, and boxes and masks cannot be read without it. */
    if (first_preprocessing_set(given) != NULL || model_has_task(subject, TASK_DETECT) ||
        model_has_task(subject, TASK_SEGMENT)) {
        return error_set(error, PARE_FAILED,
                         "'%s' does not say how it takes its pixels; " PREPROCESS_ADVICE " too",
                         job->request->path);
    }
    *spec = (preprocess_spec){0};
    return PARE_OK;
}

static pare_status describe_parts(const description_job *job, pare_error *error) {
    const model_description *given = &job->request->description;
    model *subject = job->subject;
    if (subject->preprocess.channels != 0) {
        if (first_preprocessing_set(given) != NULL) {
            TRY(model_preprocess(subject, job->request->path, &subject->preprocess, error));
            TRY(set_preprocessing(given, &subject->preprocess, error));
        }
        return describe_outputs(job, error);
    }
    preprocess_spec plain;
    pare_error cause;
    const int side = given->head.is_set ? head_usual_side((detector_head)given->head.value)
                                        : (int)model_typical_side(0);
    const pare_status status = model_image_input(subject, side, side, &plain, &cause);
    if (status != PARE_OK && description_first_set(given) != NULL) {
        return error_set(error, status, "--%s is for a model that takes one batch of images: %s",
                         description_first_set(given), cause.message);
    }
    if (status != PARE_OK) {
        return task_recognize(subject, error);
    }
    subject->preprocess = plain;
    TRY(describe_outputs(job, error));
    return find_preprocessing(job, error);
}

/* A size that follows the image needs a graph that takes any. */
static pare_status describe(const description_job *job, pare_error *error) {
    TRY(describe_parts(job, error));
    const preprocess_spec *spec = &job->subject->preprocess;
    if (!job->request->description.resize_rule.is_set || !preprocess_follows_image(spec)) {
        return PARE_OK;
    }
    const int64_t *sides =
        job->subject->graph->inputs[0]->declared.dims + (spec->is_channels_last ? 1 : 2);
    return refuse_if_set(sides[0] != DIM_DYNAMIC || sides[1] != DIM_DYNAMIC, "resize",
                         "a model whose height and width are dynamic, for that rule", error);
}

pare_status model_describe(const model_request *request, model *subject, pare_error *error) {
    return describe(&(description_job){request, .subject = subject}, error);
}

pare_status engine_describe(const model_request *request, pare_engine *engine, pare_error *error) {
    return describe(&(description_job){request, &engine->model, .engine = engine}, error);
}

pare_status student_describe(const model_request *request, model *subject, pare_error *error) {
    return describe(&(description_job){request, subject, .is_student = true}, error);
}
