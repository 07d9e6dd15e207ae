/* Decides whether training may mirror a data set's images. It may not where a mirror turns one
 * class into another: "b" and "d", arrows, or the left and the right lung. */
#ifndef PARE_DATA_MIRROR_CHECK_H
#define PARE_DATA_MIRROR_CHECK_H

#include "data/dataset.h"
#include "data/sample.h"

/* Sets `labels` to the two classes that a mirror confuses most, or both to LABEL_NONE. It looks at
 * a sample of the images, or of their boxes or masks, and its answer does not depend on the thread
 * count. */
pare_status dataset_find_mirrored_classes(const dataset *data, int thread_count, int32_t labels[2],
                                          pare_error *error);

/* What it sees of an image or an object: a few groups of simple features, each of which can tell
 * left from right. */

/* Group g is values[mirror_group_ends[g - 1] .. mirror_group_ends[g] - 1]. */
#define MIRROR_GROUP_COUNT 4
#define MIRROR_FEATURE_COUNT (4 + 48 + 128 + 384)
extern const int mirror_group_ends[MIRROR_GROUP_COUNT];

typedef struct mirror_features {
    float values[2][MIRROR_FEATURE_COUNT]; /* As it is, and mirrored. */
} mirror_features;

/* Of the part of the picture inside the box, which has an area and lies within it. */
pare_status mirror_features_measure(const image *picture, pare_box box, preprocess_scratch *scratch,
                                    mirror_features *out, pare_error *error);

#endif
