/* An image with all that is known about it, and the geometric transforms that move them together.
 */
#ifndef PARE_DATA_SAMPLE_H
#define PARE_DATA_SAMPLE_H

#include "data/image.h"

#define LABEL_NONE (-1)

/* The value of a mask's pixels that belong to no class. */
#define MASK_IGNORED 255

/* Edges in pixels: a box over the whole image is 0, 0, width, height. */
typedef struct labelled_box {
    float left;
    float top;
    float right;
    float bottom;
    int32_t label;
} labelled_box;

/* Starts as {0}; its memory is reused by the next sample. */
typedef struct sample {
    image picture;
    int32_t label;
    labelled_box *boxes;
    size_t box_count;
    size_t box_capacity;
    image mask; /* A class for each pixel of the picture; its width is 0 when there is none. */
} sample;

void sample_release(sample *item);

/* Drops the boxes and the mask, and keeps the memory. */
void sample_reset(sample *item, int32_t label);
pare_status sample_add_box(sample *item, labelled_box box, pare_error *error);

/* Each transform clips boxes to the new picture and drops those that nothing is left of. */

/* Makes `out`, another sample, by the plan. The mask takes its nearest pixel. */
pare_status sample_resize(const sample *source, const resize_plan *plan,
                          preprocess_scratch *scratch, sample *out, pare_error *error);

/* Mirrors left and right. */
void sample_flip(sample *item);

/* Moves the content right and down. What comes into view is black, and ignored in the mask. */
void sample_shift(sample *item, int right, int down);

#endif
