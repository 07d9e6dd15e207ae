/* The functions of pare/runtime.h that give a box's mask, keypoints or orientation. */
#include "runtime/context.h"
#include "runtime/image/answers.h"

#include <string.h>

static pare_status check_extra(const box_finder *finder, box_extra extra, const char *name,
                               size_t box_index, pare_error *error) {
    if (!detector_is_foreign(&finder->spec) || finder->spec.extra != extra) {
        return error_set(error, PARE_UNSUPPORTED, "the model gives no %s", name);
    }
    if (box_index >= finder->count) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the last call for boxes gave %zu, so there is no index %zu",
                         finder->count, box_index);
    }
    return PARE_OK;
}

pare_status pare_context_box_mask(pare_context *context, size_t box_index, uint8_t *pixels,
                                  size_t row_bytes, pare_error *error) {
    box_finder *finder = &context_answers(context)->finder;
    TRY(check_extra(finder, EXTRA_MASK, "masks of objects", box_index, error));
    const size_t width = (size_t)finder->head.geometry.x.end;
    if (pixels == NULL || row_bytes < width) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the mask has no room for rows of %zu pixels", width);
    }
    for (size_t y = 0; y < (size_t)finder->head.geometry.y.end; y++) {
        memset(pixels + y * row_bytes, 0, width);
    }
    const pixel_window area = head_reader_window(&finder->head, box_index);
    if (area.top < area.bottom) {
        head_reader_mask(&finder->head, box_index,
                         pixels + (size_t)area.top * row_bytes + area.left, row_bytes);
    }
    return PARE_OK;
}

pare_status pare_context_keypoints(pare_context *context, size_t box_index,
                                   const pare_keypoint **points, size_t *count, pare_error *error) {
    box_finder *finder = &context_answers(context)->finder;
    *points = NULL;
    *count = 0;
    TRY(check_extra(finder, EXTRA_KEYPOINTS, "keypoints", box_index, error));
    *points = head_reader_keypoints(&finder->head, box_index);
    *count = (size_t)finder->spec.keypoint_count;
    return PARE_OK;
}

pare_status pare_context_oriented_box(pare_context *context, size_t box_index,
                                      pare_oriented_box *box, pare_error *error) {
    const box_finder *finder = &context_answers(context)->finder;
    TRY(check_extra(finder, EXTRA_ANGLE, "oriented boxes", box_index, error));
    *box = head_reader_oriented_box(&finder->head, box_index);
    return PARE_OK;
}
