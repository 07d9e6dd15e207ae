/* Parts of a data set that treat every class alike, and that no training seed changes. */
#ifndef PARE_DATA_SUBSET_H
#define PARE_DATA_SUBSET_H

#include "data/dataset.h"

/* Keeps either the fifth of each class that is held out for validation, or the rest without
 * copies of those. An image's
 * side follows from its path beneath `root`, so adding others moves few images across. */
pare_status dataset_hold_out(dataset *data, const char *root, bool keeps_held_out,
                             pare_error *error);

pare_status dataset_keep_half(dataset *data, dataset_half half, pare_error *error);

/* Picks `count` images, which is at most all, from each class in turn. indices gets them in order.
 */
pare_status dataset_spread(const dataset *data, size_t count, size_t *indices, pare_error *error);

#endif
