/* Checks a detector's specification, and works out its default boxes. */
#include "runtime/image/detector.h"

#include "runtime/image/preprocess.h"

#include <math.h>

#define SHAPE_LIMIT 32

/* Those of Ultralytics, by which YOLOs are published. */
#define FOREIGN_BOX_LIMIT 300
#define MEASURED_SCORE 0.001F

detector_spec detector_of_head(detector_head head) {
    const head_form *form = head_form_of(head);
    return (detector_spec){.head = head,
                           .score_threshold = form->score_threshold,
                           .overlap_threshold = form->overlap_threshold,
                           .box_limit = FOREIGN_BOX_LIMIT,
                           .measured_score = MEASURED_SCORE,
                           .measured_overlap = form->measured_overlap};
}

static bool head_makes_sense(const detector_spec *spec) {
    const bool has_keypoints = spec->keypoint_count > 0 && spec->keypoint_count <= KEYPOINT_LIMIT &&
                               (spec->keypoint_size == 2 || spec->keypoint_size == 3);
    return (unsigned)spec->head < HEAD_COUNT && (unsigned)spec->extra < EXTRA_COUNT &&
           (spec->extra == EXTRA_KEYPOINTS ? has_keypoints : spec->keypoint_count == 0) &&
           (spec->extra == EXTRA_NONE || !head_form_of(spec->head)->has_shares) &&
           spec->map_count == 0 && spec->anchor_count == 0 && !spec->is_decoded;
}

static bool default_boxes_make_sense(const detector_spec *spec) {
    bool is_valid =
        spec->map_count > 0 && spec->map_count <= DETECTOR_MAP_LIMIT && spec->extra == EXTRA_NONE;
    for (int i = 0; i < spec->map_count && is_valid; i++) {
        const detector_map *map = &spec->maps[i];
        is_valid = MIN(map->rows, map->columns) > 0 &&
                   MAX(map->rows, map->columns) <= PREPROCESS_SIDE_LIMIT && map->shape_count > 0 &&
                   map->shape_count <= SHAPE_LIMIT && map->row_step > 0 && map->column_step > 0 &&
                   map->side > 0 && map->large_side > 0;
    }
    is_valid &= spec->anchor_count == 0 ||
                (spec->anchor_count <= DETECTOR_ANCHOR_LIMIT && spec->map_count == 1 &&
                 spec->anchor_count == spec->maps[0].shape_count);
    for (int i = 0; i < spec->anchor_count && is_valid; i++) {
        is_valid = spec->anchors[i][0] > 0 && spec->anchors[i][1] > 0;
    }
    return is_valid;
}

pare_status detector_check(const detector_spec *spec, pare_error *error) {
    const bool is_foreign = detector_is_foreign(spec);
    if (!(is_foreign ? head_makes_sense(spec) : default_boxes_make_sense(spec)) ||
        spec->box_limit < 1 || spec->box_limit > DETECTOR_BOX_LIMIT) {
        return error_set(error, PARE_BAD_FILE, "the detector's %s no sense",
                         is_foreign ? "head makes" : "default boxes make");
    }
    if (!(spec->score_threshold >= 0 && spec->score_threshold <= 1 &&
          spec->overlap_threshold >= 0 && spec->overlap_threshold <= 1)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "a detector's thresholds must be 0 to 1");
    }
    return PARE_OK;
}

size_t detector_box_count(const detector_spec *spec) {
    size_t count = 0;
    for (int i = 0; i < spec->map_count; i++) {
        count += detector_map_boxes(&spec->maps[i]);
    }
    return count;
}

centred_box detector_default_box(const detector_spec *spec, size_t index) {
    const detector_map *map = spec->maps;
    for (; index >= detector_map_boxes(map); map++) {
        index -= detector_map_boxes(map);
    }
    const int column = (int)index % map->columns;
    const int row = (int)index / map->columns % map->rows;
    const int kind = (int)index / map->columns / map->rows;
    if (spec->anchor_count > 0) {
        return (centred_box){
            ((float)column + 0.5F) * map->column_step, ((float)row + 0.5F) * map->row_step,
            spec->anchors[kind][0] * map->column_step, spec->anchors[kind][1] * map->row_step};
    }
    const int ratio = 1 + kind / 2;
    const float side = kind == 1 ? map->large_side : map->side;
    const float longer = side * sqrtf((float)ratio);
    const float shorter = side / sqrtf((float)ratio);
    return (centred_box){.x = MIN(((float)column + 0.5F) * map->column_step, 1),
                         .y = MIN(((float)row + 0.5F) * map->row_step, 1),
                         .width = MIN(kind % 2 == 0 ? longer : shorter, 1),
                         .height = MIN(kind % 2 == 0 ? shorter : longer, 1)};
}

centred_box detector_decode(const detector_spec *spec, size_t index, const float *offsets,
                            size_t stride) {
    const centred_box from = detector_default_box(spec, index);
    if (spec->anchor_count > 0) {
        return anchor_box_move(from, spec->maps[0].column_step, spec->maps[0].row_step, offsets,
                               stride);
    }
    return (centred_box){.x = from.x + CENTRE_VARIANCE * offsets[0] * from.width,
                         .y = from.y + CENTRE_VARIANCE * offsets[stride] * from.height,
                         .width = from.width * side_growth(SIDE_VARIANCE * offsets[2 * stride]),
                         .height = from.height * side_growth(SIDE_VARIANCE * offsets[3 * stride])};
}
