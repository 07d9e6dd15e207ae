/* Boxes and masks, drawn for people. */
#ifndef PARE_DATA_DRAWING_H
#define PARE_DATA_DRAWING_H

#include "data/sample.h"

/* A colour for each class, and black for MASK_IGNORED. */
typedef struct class_palette {
    uint8_t colors[MASK_IGNORED + 1][3];
} class_palette;

class_palette class_palette_make(void);

typedef struct drawing_options {
    const char *const *class_names; /* Or NULL, to call classes by their numbers. */
    float least_score;              /* Of the boxes that are drawn. A score of 0 is not written. */
    bool has_captions;
} drawing_options;

/* Makes the picture RGB, and draws the boxes or mask of `marks`, which are in its pixels. */
pare_status draw_marks(image *picture, const sample *marks, const drawing_options *options,
                       pare_error *error);

#endif
