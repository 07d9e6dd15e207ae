/* Decodes a detector's outputs into boxes in the source image's pixels. */
#include "runtime/image/answers.h"
#include "tasks/decoders/decoder.h"

static pare_status boxes_count_classes(const model *subject, const task_outputs *outputs,
                                       size_t *count, pare_error *error) {
    return detector_class_count(subject, outputs->tensors, outputs->count, count, error);
}

static pare_status boxes_locate(const model *subject, const task_outputs *outputs, size_t row,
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

static json_t *boxes_describe(const model *subject, const task_outputs *outputs, size_t row,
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

const decoder_def decoder_boxes = {
    .describe = boxes_describe,
    .answer_keys =
        (const char *const[]){"boxes", "class", "score", "left", "top", "right", "bottom", NULL},
    .usual_top_count = SIZE_MAX,
    .count_classes = boxes_count_classes,
    .locate = boxes_locate,
};
