/* Checks outputs' shapes against the forms of head.h. */
#include "runtime/image/head_layout.h"

#include <stdio.h>

static bool holds_floats(const tensor *output, int rank) {
    return output->type == PARE_FLOAT32 && output->shape.rank == rank &&
           shape_count(&output->shape) > 0 && shape_count(&output->shape) <= INT32_MAX;
}

static pare_status logits_layout(detector_head head, const tensor *outputs, size_t output_count,
                                 head_layout *out, pare_error *error) {
    const int64_t spare_logits = head == HEAD_DETR;
    const size_t box_output = output_count > 1 && outputs[1].shape.dims[2] == 4;
    const tensor *boxes = &outputs[box_output];
    const tensor *logits = &outputs[output_count > 1 ? 1 - box_output : 0];
    const int64_t *dims = logits->shape.dims;
    if (output_count < 2 || !holds_floats(boxes, 3) || !holds_floats(logits, 3) ||
        dims[2] <= spare_logits || !shape_equal(&boxes->shape, &SHAPE(dims[0], dims[1], 4))) {
        return error_set(error, PARE_UNSUPPORTED,
                         "a %s head gives logits [N, boxes, classes%s] and boxes [N, boxes, 4], "
                         "but the model's logits would be %s and its boxes %s",
                         head_form_of(head)->name, spare_logits ? " + 1" : "",
                         shape_text(&logits->shape).text, shape_text(&boxes->shape).text);
    }
    *out = (head_layout){.box_count = (size_t)dims[1],
                         .class_count = (size_t)(dims[2] - spare_logits),
                         .box_output = box_output,
                         .box_stride = 4,
                         .number_stride = 1};
    return PARE_OK;
}

static pare_status count_extras(const detector_spec *spec, const tensor *outputs,
                                size_t output_count, int64_t *count, pare_error *error) {
    *count = spec->extra == EXTRA_KEYPOINTS ? (int64_t)spec->keypoint_count * spec->keypoint_size
                                            : spec->extra == EXTRA_ANGLE;
    if (spec->extra != EXTRA_MASK) {
        return PARE_OK;
    }
    if (output_count < 2 || !holds_floats(&outputs[1], 4) ||
        outputs[1].shape.dims[0] != outputs[0].shape.dims[0]) {
        return error_set(error, PARE_UNSUPPORTED,
                         "masks need a second output of float32 prototypes [N, P, H, W]");
    }
    *count = outputs[1].shape.dims[1];
    return PARE_OK;
}

pare_status head_layout_of(const model *subject, const tensor *outputs, size_t output_count,
                           head_layout *out, pare_error *error) {
    const detector_spec *spec = &subject->detector;
    const head_form *form = head_form_of(spec->head);
    if (form->has_logits) {
        return logits_layout(spec->head, outputs, output_count, out, error);
    }
    int64_t extra_count;
    TRY(count_extras(spec, outputs, output_count, &extra_count, error));
    const int64_t box_count = outputs[0].shape.dims[form->has_columns ? 2 : 1];
    const int64_t number_count = outputs[0].shape.dims[form->has_columns ? 1 : 2];
    const int64_t other_count = (form->is_final ? 6 : 4 + form->has_objectness) + extra_count;
    if (!holds_floats(&outputs[0], 3) ||
        (form->is_final ? number_count != other_count : number_count <= other_count)) {
        char numbers[48];
        snprintf(numbers, sizeof numbers, "%d%s", (int)other_count,
                 form->is_final ? "" : " + classes");
        return error_set(
            error, PARE_UNSUPPORTED,
            "a %s head gives float32 [N, %s, %s], but the model's first output is %s %s",
            form->name, form->has_columns ? numbers : "boxes",
            form->has_columns ? "boxes" : numbers, type_name(outputs[0].type),
            shape_text(&outputs[0].shape).text);
    }
    if (form->is_final && subject->class_count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model gives each box's class as a number, and does not say how many "
                         "there are; give --labels");
    }
    *out = (head_layout){.box_count = (size_t)box_count,
                         .class_count = form->is_final ? subject->class_count
                                                       : (size_t)(number_count - other_count),
                         .box_stride = form->has_columns ? 1 : (size_t)number_count,
                         .number_stride = form->has_columns ? (size_t)box_count : 1,
                         .first_extra = (size_t)(number_count - extra_count),
                         .extra_count = (size_t)extra_count};
    return PARE_OK;
}
