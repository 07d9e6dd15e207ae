/* From a foreign head's outputs to boxes, and to what else it tells of each. */
#ifndef PARE_RUNTIME_IMAGE_HEAD_READER_H
#define PARE_RUNTIME_IMAGE_HEAD_READER_H

#include "runtime/image/head_layout.h"
#include "runtime/image/oriented.h"
#include "runtime/image/ranking.h"

typedef struct head_reader {
    const detector_spec *spec; /* Borrowed, so that its thresholds may change between images. */
    const tensor *outputs;
    head_layout layout;

    /* Of the last run. */
    size_t row;
    resize_geometry geometry;
    pare_box *boxes;
    int32_t *sources; /* For each of them, its index among the head's. */
    size_t count;

    /* Scratch. */
    ranked_box *leaders; /* By the head's index: the best class. Scores are 0 between runs. */
    int32_t *passed;     /* The indices that have a leader. */
    size_t passed_count;
    box_ranking candidates;
    int candidate_limit;
    bool is_damaged;
    box_gaussian *gaussians; /* Of oriented candidates. */
    pare_keypoint *keypoints;
    float *mask_logits;
} head_reader;

/* Takes all the memory that reading needs. The specification and the outputs must outlive it. */
pare_status head_reader_init(head_reader *self, const detector_spec *spec, head_layout layout,
                             const tensor *outputs, arena *memory, pare_error *error);

/* Sets `boxes` and `count` for one row of a batch, whose image came to the input by this geometry.
 * Fails if a number that it reads is NaN or infinite. */
pare_status head_reader_run(head_reader *self, size_t row, const resize_geometry *geometry,
                            pare_error *error);

/* The rest are for box number `index` of the last run, and a head that has that extra. */

pare_oriented_box head_reader_oriented_box(const head_reader *self, size_t index);

/* The reader owns them, and the next call overwrites them. */
const pare_keypoint *head_reader_keypoints(head_reader *self, size_t index);

/* The pixels of the image from left and top, up to but not including right and bottom. */
typedef struct pixel_window {
    int left;
    int top;
    int right;
    int bottom;
} pixel_window;

/* Those of a box, outside which its mask is empty. */
pixel_window head_reader_window(const head_reader *self, size_t index);

/* Fills the box's window, whose first pixel is pixels[0], with 1 on the object and 0 elsewhere. */
void head_reader_mask(head_reader *self, size_t index, uint8_t *pixels, size_t row_bytes);

#endif
