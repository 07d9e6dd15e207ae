/* The geometry of oriented boxes. */
#ifndef PARE_RUNTIME_IMAGE_ORIENTED_H
#define PARE_RUNTIME_IMAGE_ORIENTED_H

#include "base/error.h"

/* x and y of each corner, in order round the box. */
void oriented_box_corners(pare_oriented_box box, float corners[4][2]);

/* The least upright box that holds it. */
pare_box oriented_box_bounds(pare_oriented_box box);

/* The mean and covariance of the points of a box. */
typedef struct box_gaussian {
    float x;
    float y;
    float xx;
    float yy;
    float xy;
} box_gaussian;

box_gaussian box_gaussian_of(pare_oriented_box box);

/* ProbIoU (Llerena and others, 2021): one less the Hellinger distance, from 0 to 1. */
float gaussian_overlap(const box_gaussian *a, const box_gaussian *b);

#endif
