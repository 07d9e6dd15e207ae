/* What a detector may tell of an object beyond its box, in the pixels of the image. */
#ifndef PARE_DATA_BOX_DETAILS_H
#define PARE_DATA_BOX_DETAILS_H

#include "base/arena.h"
#include "runtime/image/preprocess.h"

/* COCO's form of a mask: the lengths of the runs down the image's columns, which are off the object
 * and on it in turn. */
typedef struct run_mask {
    int64_t *runs; /* NULL for no mask. */
    size_t run_count;
    int64_t area;
    const char *text; /* The runs as COCO's files compress them. */
} run_mask;

/* For an image of width x height that is empty but for the bytes of `part`, which lies at left and
 * top. A lack of memory shows in the arena. */
run_mask run_mask_encode(const image_view *part, int left, int top, int width, int height,
                         arena *memory);

typedef struct box_details {
    run_mask mask;
    const pare_keypoint *keypoints;
    size_t keypoint_count;
    bool is_oriented;
    pare_oriented_box oriented;
} box_details;

#endif
