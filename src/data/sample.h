/* An image with all that is known about it, and the geometric transforms that move them together.
 */
#ifndef PARE_DATA_SAMPLE_H
#define PARE_DATA_SAMPLE_H

#include "data/box_details.h"
#include "data/image.h"
#include "runtime/image/mask.h"

#define LABEL_NONE (-1)

/* Edges in pixels: a box over the whole image is 0, 0, width, height. */
typedef struct labelled_box {
    float left;
    float top;
    float right;
    float bottom;
    int32_t label;
    float score;   /* In a model's answer. */
    float area;    /* Of the object, in the source's pixels; COCO's metrics sort by it. */
    bool is_crowd; /* Many objects, or a difficult one: finding it is neither right nor wrong. */
    const float *extras; /* KITTI's further numbers, which the data set owns; or NULL. */
} labelled_box;

static inline pare_box labelled_box_edges(const labelled_box *box) {
    return (pare_box){
        .left = box->left, .top = box->top, .right = box->right, .bottom = box->bottom};
}

/* Starts as {0}; its memory is reused by the next sample. */
typedef struct sample {
    image picture;
    int32_t label;
    labelled_box *boxes;
    size_t box_count;
    size_t box_capacity;
    image mask; /* A class for each pixel of the picture; its width is 0 when there is none. */

    /* In a model's answer: NULL, or one for each box. No transform moves them. */
    box_details *details;
    arena detail_memory;
} sample;

void sample_release(sample *item);

/* Drops the boxes and the mask, and keeps the memory. */
void sample_reset(sample *item, int32_t label);
pare_status sample_add_box(sample *item, labelled_box box, pare_error *error);

/* Gives `to` the label, boxes and mask of `from`, and the size of its picture but no pixels. The
 * two trade memory, which leaves `from` to be reset. */
void sample_hand_over_truth(sample *from, sample *to);

/* Each transform clips boxes to the new picture and drops those that nothing is left of. */

/* Makes `out`, another sample, by the geometry. The mask takes its nearest pixel. */
pare_status sample_resize(const sample *source, const resize_geometry *geometry,
                          preprocess_scratch *scratch, sample *out, pare_error *error);

/* The same, but with the boxes that `out` has, which are in the source's pixels. */
pare_status sample_resize_picture(const sample *source, const resize_geometry *geometry,
                                  preprocess_scratch *scratch, sample *out, pare_error *error);

/* A picture of this size, whose place (x, y) shows the source at
 *     (across[0] x + across[1] y + across[2], down[0] x + down[1] y + down[2]). */
typedef struct sample_warp {
    int width;
    int height;
    double across[3];
    double down[3];
    uint8_t fill; /* Outside the source; the mask is ignored there. */
} sample_warp;

/* Makes `out`, another sample, from the nearest pixels. A box becomes the least that holds it. */
pare_status sample_apply_warp(const sample *source, const sample_warp *map, sample *out,
                              pare_error *error);

/* Mirrors left and right. */
void sample_flip(sample *item);

/* Moves the content right and down. What comes into view is black, and ignored in the mask. */
void sample_shift(sample *item, int right, int down);

#endif
