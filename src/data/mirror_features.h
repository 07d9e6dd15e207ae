/* What the check for harmful flips sees of an image or an object: a few groups of simple features,
 * each of which can tell left from right. */
#ifndef PARE_DATA_MIRROR_FEATURES_H
#define PARE_DATA_MIRROR_FEATURES_H

#include "data/sample.h"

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
