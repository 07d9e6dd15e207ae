/* The augmentation of SSD (Liu and others, 2016), as NVIDIA's version has it. */
#ifndef PARE_DATA_AUGMENT_BOXES_H
#define PARE_DATA_AUGMENT_BOXES_H

#include "base/random.h"
#include "data/sample.h"

/* The whole picture, or a part of it that holds the centre of a box. */
pare_box augment_choose_box_crop(const sample *source, double least_side, random_stream *random);

bool box_has_centre_in(const labelled_box *box, const pare_box *region);

/* Turns every colour by a share of the colour wheel. */
void augment_hue(image *picture, float turns);

#endif
