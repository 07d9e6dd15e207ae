/* What an imported file may not say of its model: the task, the preprocessing and the class names.
 */
#ifndef PARE_JOBS_DESCRIPTION_H
#define PARE_JOBS_DESCRIPTION_H

#include "jobs/head_choice.h"
#include "jobs/optional.h"
#include "models/image_input.h"
#include "runtime/engine.h"

/* One number for all of an image's channels, or one for each. Only three are kept of a longer list.
 */
typedef struct channel_numbers {
    size_t count;
    double values[3];
} channel_numbers;

/* The choices of --resize, in the order of resize_rule. */
#define RESIZE_RULE_NAMES                                                                          \
    "stretch", "crop", "letterbox", "squash", "shorter-side", "fit", "least-change", "none",       \
        "corner"

/* Whatever is set overrules what the model stores. */
typedef struct model_description {
    optional_integer convention; /* A pixel_convention, in place of the next four. */
    channel_numbers mean;
    channel_numbers deviation;
    optional_integer white; /* 1 or 255: the value of white that those two are for. */
    optional_flag standardizes;
    optional_flag is_bgr;
    optional_integer resize_rule;
    optional_number crop_fraction;
    optional_integer resize_filter;

    const char *labels_path;
    const char *task;
    optional_integer head; /* A detector_head. */
    optional_number score_threshold;
    optional_number nms_threshold;
} model_description;

typedef struct model_request {
    const char *path;
    model_description description;

    /* What the job will run the model on, which may show what it is: a data set or an .npy, or else
     * images that are named one by one. */
    const char *data_path;
    bool has_loose_images;
    int thread_count;
} model_request;

/* The option of the first member that is set, or NULL. */
const char *description_first_set(const model_description *given);

/* Whether it says how the model takes its pixels, and not only how images are resized. */
bool description_has_normalization(const model_description *given);

/* Those that are set replace the detector's, for predictions and for mAP alike. */
void description_set_thresholds(const model_description *given, detector_spec *spec);

/* Stores the description in the model. What is still unknown then is not guessed:
 *   - The task comes from task_recognize, or from labelled data with as many classes as the model
 *     has scores. Otherwise it stays NULL.
 *   - Where the request has images for the model, its preprocessing comes from a trial on them, or
 *     else this fails. Without images it stays unknown. */
pare_status model_describe(const model_request *request, model *subject, pare_error *error);
pare_status engine_describe(const model_request *request, pare_engine *engine, pare_error *error);

/* The same for a model that is to be trained on labels. It learns to take whatever it is given, so
 * ImageNet's preprocessing will do; and it is a classifier unless something says otherwise. */
pare_status student_describe(const model_request *request, model *subject, pare_error *error);

#endif
