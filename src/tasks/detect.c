/* Detection: a detector's answers and its head. */
#include "tasks/detect.h"

#include "models/ssd.h"
#include "runtime/answers.h"

#include <math.h>

static pare_status detect_count_classes(const model *subject, const task_outputs *outputs,
                                        size_t *count, pare_error *error) {
    return detector_class_count(&subject->detector, outputs->tensors, outputs->count, count, error);
}

static pare_status detect_locate(const model *subject, const task_outputs *outputs, size_t row,
                                 sample *out, pare_error *error) {
    arena memory = {0};
    answer_reader reader;
    const pare_box *boxes = NULL;
    size_t count = 0;
    pare_status status =
        answer_reader_init(&reader, subject, outputs->tensors, outputs->count, &memory, error);
    if (status == PARE_OK) {
        status = answer_reader_boxes(&reader, (int)row, out->picture.width, out->picture.height,
                                     &boxes, &count, error);
    }
    sample_reset(out, LABEL_NONE);
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        const pare_box *box = &boxes[i];
        status = sample_add_box(out,
                                (labelled_box){box->left, box->top, box->right, box->bottom,
                                               box->class_index, box->score, .area = box_area(box)},
                                error);
    }
    arena_release(&memory);
    return status;
}

static json_t *detect_describe(const model *subject, const task_outputs *outputs, size_t row,
                               const sample *found, size_t top_count) {
    (void)outputs;
    (void)row;
    json_t *boxes = json_array();
    for (size_t i = 0; i < MIN(found->box_count, top_count); i++) {
        const labelled_box *box = &found->boxes[i];
        json_push(&boxes, json_pack("{s:o, s:i, s:f, s:f, s:f, s:f, s:f}", "class",
                                    task_class_name(subject, (size_t)box->label), "index",
                                    box->label, "score", box->score, "left", box->left, "top",
                                    box->top, "right", box->right, "bottom", box->bottom));
    }
    return json_pack("{s:i, s:i, s:o}", "width", found->picture.width, "height",
                     found->picture.height, "boxes", boxes);
}

static pare_status replace_head(model *subject, size_t class_count, uint64_t seed,
                                pare_error *error) {
    return ssd_replace_classes(subject, (int)class_count, seed, error);
}

static pare_status detect_attach_head(model *subject, const head_request *request, bool *is_new,
                                      pare_error *error) {
    if (dataset_class_count(request->data) == 0) {
        return error_set(error, PARE_FAILED, "the data has no boxes");
    }
    *is_new = !model_has_task(subject, TASK_DETECT);
    if (*is_new) {
        const int side = request->size > 0
                             ? request->size
                             : MIN(SSD_SIDE, MAX(request->typical_width, request->typical_height));
        TRY(ssd_build(subject,
                      &(head_options){(int)dataset_class_count(request->data), side, side,
                                      .seed = request->seed},
                      error));
    }
    return task_fit_classes(subject, request, replace_head, is_new, error);
}

static pare_status detect_resize(model *subject, int size, pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    const double factor = (double)size / MAX(spec->width, spec->height);
    return factor == 1 ? PARE_OK
                       : ssd_resize(subject, (int)ceil(spec->width * factor - 1e-6),
                                    (int)ceil(spec->height * factor - 1e-6), error);
}

const task_def task_detect = {
    .name = TASK_DETECT,
    .truth = TRUTH_BOXES,
    .summary_keys = (const char *const[]){"map", "map50", NULL},
    .count_classes = detect_count_classes,
    .locate = detect_locate,
    .describe = detect_describe,
    .answer_keys =
        (const char *const[]){"boxes", "class", "score", "left", "top", "right", "bottom", NULL},
    .metrics_start = detect_metrics_start,
    .metrics_add = detect_metrics_add,
    .metrics_share = detect_metrics_share,
    .metrics_result = detect_metrics_result,
    .metrics_compare = detect_metrics_compare,
    .defaults = {.batch_size = 8, .min_crop_area = 0.09, .color_jitter = 0.5, .least_steps = 750},
    .attach_head = detect_attach_head,
    .resize = detect_resize,
    .append_loss = detect_append_loss,
    .check_teacher = detect_check_teacher,
    .fill_targets = detect_fill_targets,
};
