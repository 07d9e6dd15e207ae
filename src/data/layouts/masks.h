/* What the layouts share that have a PNG of class numbers for each image. */
#ifndef PARE_DATA_LAYOUTS_MASKS_H
#define PARE_DATA_LAYOUTS_MASKS_H

#include "data/layouts/annotations.h"
#include "data/layouts/layout.h"

/* Once the samples are listed. */
pare_status masks_settle_classes(dataset *data, const split_source *source, pare_error *error);

pare_status masks_read(const dataset *data, const dataset_entry *entry, sample *out,
                       pare_error *error);

/* The files that say what the values of masks mean. */

/* Lives in the data's memory. */
typedef struct mask_names {
    text_list names;   /* Of the values from 0; "" for one that is skipped. Empty without a file. */
    uint32_t *colours; /* 0xRRGGBB for each name, if the masks may be in colour; or NULL. */
    bool is_shared;    /* By all splits. */
} mask_names;

pare_status mask_names_read(dataset *data, const split_source *source, mask_names *out,
                            pare_error *error);

#endif
