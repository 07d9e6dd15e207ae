/* Decodes a detector's outputs into boxes in the source image's pixels, with their details. */
#include "runtime/image/answers.h"
#include "tasks/decoders/decoder.h"

static pare_status boxes_count_classes(const model *subject, const task_outputs *outputs,
                                       size_t *count, pare_error *error) {
    return detector_class_count(subject, outputs->tensors, outputs->count, count, error);
}

/* `scratch` is reused from box to box. */
static pare_status read_mask(head_reader *head, size_t index, image *scratch, sample *out,
                             pare_error *error) {
    const pixel_window area = head_reader_window(head, index);
    image_view part = {0};
    if (area.left < area.right && area.top < area.bottom) {
        TRY(image_reserve(scratch, area.right - area.left, area.bottom - area.top, 1, error));
        part = image_as_view(scratch);
        head_reader_mask(head, index, scratch->pixels, part.row_bytes);
    }
    out->details[index].mask = run_mask_encode(&part, area.left, area.top, out->picture.width,
                                               out->picture.height, &out->detail_memory);
    return PARE_OK;
}

static pare_status read_details(head_reader *head, sample *out, pare_error *error) {
    const detector_spec *spec = head->spec;
    arena *memory = &out->detail_memory;
    image scratch = {0};
    pare_status status = PARE_OK;
    out->details = arena_allocate(memory, head->count, sizeof *out->details);
    for (size_t i = 0; i < head->count && status == PARE_OK && !memory->failed; i++) {
        box_details *own = &out->details[i];
        if (spec->extra == EXTRA_MASK) {
            status = read_mask(head, i, &scratch, out, error);
        } else if (spec->extra == EXTRA_KEYPOINTS) {
            own->keypoint_count = (size_t)spec->keypoint_count;
            own->keypoints = arena_copy(memory, head_reader_keypoints(head, i), own->keypoint_count,
                                        sizeof *own->keypoints);
        } else {
            own->is_oriented = true;
            own->oriented = head_reader_oriented_box(head, i);
        }
    }
    image_release(&scratch);
    return memory->failed ? error_out_of_memory(error) : status;
}

static pare_status find_boxes(const model *subject, const task_outputs *outputs, size_t row,
                              bool wants_details, sample *out, pare_error *error) {
    arena memory = {0};
    answer_reader reader;
    const pare_box *boxes;
    size_t count;
    pare_status status;
    sample_reset(out, LABEL_NONE);
    TRY_OR_DONE(
        answer_reader_init(&reader, subject, outputs->tensors, outputs->count, &memory, error));
    TRY_OR_DONE(answer_reader_boxes(&reader, (int)row, out->picture.width, out->picture.height,
                                    &boxes, &count, error));
    for (const pare_box *box = boxes; box < boxes + count; box++) {
        const labelled_box found = {box->left,        box->top,   box->right,           box->bottom,
                                    box->class_index, box->score, .area = box_area(box)};
        TRY_OR_DONE(sample_add_box(out, found, error));
    }
    if (wants_details && subject->detector.extra != EXTRA_NONE) {
        TRY_OR_DONE(read_details(&reader.finder.head, out, error));
    }

done:
    arena_release(&memory);
    return status;
}

static pare_status boxes_locate(const model *subject, const task_outputs *outputs, size_t row,
                                sample *out, pare_error *error) {
    return find_boxes(subject, outputs, row, true, out, error);
}

pare_status boxes_locate_for_measuring(const model *subject, const task_outputs *outputs,
                                       size_t row, bool wants_details, sample *out,
                                       pare_error *error) {
    model measured = *subject;
    detector_spec *spec = &measured.detector;
    if (detector_is_foreign(spec)) {
        spec->score_threshold = spec->measured_score;
        spec->overlap_threshold = spec->measured_overlap;
        spec->takes_every_class = head_form_of(spec->head)->measures_every_class;

        /* Ultralytics, YOLOX and DETR validate the boxes as they come; the original YOLOv5 clips.
         */
        spec->is_unclipped = spec->head != HEAD_YOLOV5 && spec->extra != EXTRA_ANGLE;
    }
    return find_boxes(&measured, outputs, row, wants_details, out, error);
}

static json_t *describe_oriented(pare_oriented_box box) {
    float corners[4][2];
    oriented_box_corners(box, corners);
    json_t *points = json_array();
    for (size_t i = 0; i < ARRAY_COUNT(corners); i++) {
        json_push(&points, json_pack("[f, f]", corners[i][0], corners[i][1]));
    }
    return json_pack("{s:{s:f, s:f, s:f, s:f, s:f, s:o}}", "oriented", "x", box.x, "y", box.y,
                     "width", box.width, "height", box.height, "angle", box.angle, "corners",
                     points);
}

static json_t *describe_details(const box_details *details, const image *picture) {
    if (details->is_oriented) {
        return describe_oriented(details->oriented);
    }
    if (details->mask.runs != NULL) {
        return json_pack("{s:{s:[i, i], s:s, s:I}}", "mask", "size", picture->height,
                         picture->width, "counts", details->mask.text, "area",
                         (json_int_t)details->mask.area);
    }
    json_t *points = json_array();
    for (size_t i = 0; i < details->keypoint_count; i++) {
        const pare_keypoint *point = &details->keypoints[i];
        json_push(&points, json_pack("{s:f, s:f, s:f}", "x", point->x, "y", point->y, "score",
                                     point->score));
    }
    return json_pack("{s:o}", "keypoints", points);
}

static json_t *boxes_describe(const model *subject, const task_outputs *outputs, size_t row,
                              const sample *found, size_t top_count) {
    (void)outputs;
    (void)row;
    json_t *boxes = json_array();
    for (size_t i = 0; i < MIN(found->box_count, top_count); i++) {
        const labelled_box *box = &found->boxes[i];
        json_t *item = json_pack("{s:o, s:i, s:f, s:f, s:f, s:f, s:f}", "class",
                                 task_class_name(subject, (size_t)box->label), "index", box->label,
                                 "score", box->score, "left", box->left, "top", box->top, "right",
                                 box->right, "bottom", box->bottom);
        if (found->details != NULL) {
            json_merge(&item, describe_details(&found->details[i], &found->picture));
        }
        json_push(&boxes, item);
    }
    return json_pack("{s:i, s:i, s:o}", "width", found->picture.width, "height",
                     found->picture.height, "boxes", boxes);
}

static const char *const box_keys[] = {"boxes", "class", "score",  "left",
                                       "top",   "right", "bottom", NULL};

static const char *const *boxes_list_keys(const model *subject, arena *memory) {
    static const char *const oriented_keys[] = {"oriented.x", "oriented.y", "oriented.width",
                                                "oriented.height", "oriented.angle"};
    static const char *const point_keys[] = {"x", "y", "score"};
    const detector_spec *spec = &subject->detector;
    const size_t point_key_count = ARRAY_COUNT(point_keys) * (size_t)spec->keypoint_count;
    const char **keys = arena_allocate(
        memory, ARRAY_COUNT(box_keys) + ARRAY_COUNT(oriented_keys) + point_key_count, sizeof *keys);
    if (keys == NULL) {
        return NULL;
    }
    size_t count = 0;
    for (; box_keys[count] != NULL; count++) {
        keys[count] = box_keys[count];
    }
    if (spec->extra == EXTRA_MASK) {
        keys[count++] = "mask.area";
    }
    for (size_t i = 0; i < ARRAY_COUNT(oriented_keys) && spec->extra == EXTRA_ANGLE; i++) {
        keys[count++] = oriented_keys[i];
    }
    for (size_t i = 0; i < point_key_count; i++) {
        keys[count++] = arena_format(memory, "keypoints.%zu.%s", i / ARRAY_COUNT(point_keys),
                                     point_keys[i % ARRAY_COUNT(point_keys)]);
    }
    return memory->failed ? NULL : keys;
}

const decoder_def decoder_boxes = {
    .describe = boxes_describe,
    .answer_keys = box_keys,
    .list_keys = boxes_list_keys,
    .usual_top_count = SIZE_MAX,
    .count_classes = boxes_count_classes,
    .locate = boxes_locate,
};
