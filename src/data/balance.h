/* Lets training do justice to rare classes. */
#ifndef PARE_DATA_BALANCE_H
#define PARE_DATA_BALANCE_H

#include "data/dataset.h"

typedef struct class_balance {
    double ratio; /* How many times as many images the commonest class has as the rarest. */

    /* For each image, by which to draw it. Labelled images come up so that all classes are alike.
     * An image with boxes also shows common classes, and goes by the root of its rarest one's
     * rarity, as in the repeat factors of LVIS (Gupta, Dollar and Girshick, 2019). */
    float *image_weights;

    /* For each class, to be taken off its logit in the loss. A class of few images is soon known by
     * heart however often it is drawn, and is then found too seldom in new ones. The margin makes
     * it claim more room around them. */
    float *margins;
} class_balance;

/* For data with labels or boxes. The arrays live in `memory`. */
pare_status dataset_balance(const dataset *data, arena *memory, class_balance *out,
                            pare_error *error);

#endif
