/* Makes a model that somebody else exported fit for training. */
#ifndef PARE_TRAIN_TRAINABLE_H
#define PARE_TRAIN_TRAINABLE_H

#include "runtime/model.h"

/* Gives the model, which has preprocessing, a dynamic batch axis and each batch norm constants of
 * its own. A size above 0 becomes the width and height of its images. Leaves it inferred. */
pare_status model_make_trainable(model *subject, int size, pare_error *error);

#endif
