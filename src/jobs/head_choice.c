/* Finds the variant of a named head that a graph has. */
#include "jobs/head_choice.h"

#include "models/image_input.h"
#include "ops/op.h"

#define YOLO_SIDE 640
#define DETR_SIDE 800

/* A row of a final head: four edges, a score and a class. */
#define FINAL_ROW_LENGTH 6

int head_usual_side(detector_head named) {
    return head_form_of(named)->has_shares ? DETR_SIDE : YOLO_SIDE;
}

void head_set_preprocessing(detector_head named, preprocess_spec *spec) {
    const bool is_detr = head_form_of(named)->has_shares;
    spec->filter = is_detr ? FILTER_BILINEAR : FILTER_LINEAR;
    if (named == HEAD_YOLOX) {
        spec->rule = RESIZE_CORNER;
        preprocess_set_convention(spec, CONVENTION_BYTES_BGR);
    } else {
        spec->rule = is_detr ? RESIZE_STRETCH : RESIZE_LETTERBOX;
        preprocess_set_convention(spec, is_detr ? CONVENTION_IMAGENET : CONVENTION_UNIT);
    }
}

static bool has_exponential(const graph *network) {
    bool is_found = false;
    for (size_t i = 0; i < network->node_count; i++) {
        is_found |= network->nodes[i]->op == &op_exp;
    }
    return is_found;
}

/* Whether a YOLO has so many boxes: one or three for each cell, from a stride of 4 or 8 to one of
 * 32 or 64. */
static bool is_grid_count(int64_t count, const preprocess_spec *spec) {
    for (int finest = 4; finest <= 8; finest *= 2) {
        int64_t cells = 0;
        for (int stride = finest; stride <= 64; stride *= 2) {
            cells += divide_up(spec->width, stride) * divide_up(spec->height, stride);
            if (stride >= 32 && (count == cells || count == 3 * cells)) {
                return true;
            }
        }
    }
    return false;
}

/* For an inferred model. */
static pare_status fit_head(detector_head named, const model *subject, detector_spec *out,
                            pare_error *error) {
    const graph *network = subject->graph;
    const shape *first = &network->outputs[0]->tensor.shape;
    const shape *second = network->output_count > 1 ? &network->outputs[1]->tensor.shape : NULL;
    *out = detector_of_head(named);
    if (head_form_of(named)->has_logits || first->rank != 3) {
        return PARE_OK;
    }
    const bool has_masks = second != NULL && second->rank == 4;
    const bool is_final = named == HEAD_YOLOV8 && first->dims[1] > first->dims[2] &&
                          first->dims[2] == FINAL_ROW_LENGTH + (has_masks ? second->dims[1] : 0);
    const int box_axis = head_form_of(named)->has_columns && !is_final ? 2 : 1;
    const bool has_grid = is_grid_count(first->dims[box_axis], &subject->preprocess);
    if (!has_grid && is_grid_count(first->dims[3 - box_axis], &subject->preprocess)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the model's output is %s, with a box in each %s, so its head is not %s; "
                         "try --head %s",
                         shape_text(first).text, box_axis == 2 ? "row" : "column",
                         head_form_of(named)->name, box_axis == 2 ? "yolov5 or yolox" : "yolov8");
    }
    if (is_final) {
        *out = detector_of_head(HEAD_YOLO_FINAL);
    } else if (named == HEAD_YOLOX && has_exponential(network)) {
        out->head = HEAD_YOLOV5; /* It was exported with its decoding. */
    }
    out->extra = has_masks ? EXTRA_MASK : EXTRA_NONE;
    return PARE_OK;
}

pare_status head_choose(detector_head named, model *subject, pare_error *error) {
    const detector_spec *own = &subject->detector;
    if (model_has_task(subject, TASK_DETECT) && own->head == named) {
        return PARE_OK;
    }
    model copy;
    detector_spec fitted = {0};
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = model_infer_typical(&copy, error);
    if (status == PARE_OK) {
        status = fit_head(named, &copy, &fitted, error);
    }
    model_release(&copy);
    TRY(status);
    if (!model_has_task(subject, TASK_DETECT)) {
        subject->task = TASK_DETECT;
        subject->detector = fitted;
    }
    return own->head == fitted.head
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT,
                           "--head is for a model that names none; this one's is %s",
                           head_form_of(own->head)->name);
}
