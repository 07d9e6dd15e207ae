/* Decides whether training may mirror a data set's images. It may not where a mirror turns one
 * class into another: "b" and "d", arrows, or the left and the right lung. */
#ifndef PARE_DATA_MIRROR_CHECK_H
#define PARE_DATA_MIRROR_CHECK_H

#include "data/dataset.h"

/* Sets `labels` to the two classes that a mirror confuses most, or both to LABEL_NONE. It looks at
 * a sample of the images, or of their boxes or masks, and its answer does not depend on the thread
 * count. */
pare_status dataset_find_mirrored_classes(const dataset *data, int thread_count, int32_t labels[2],
                                          pare_error *error);

#endif
