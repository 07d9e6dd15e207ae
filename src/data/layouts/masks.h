/* What the layouts share that have a PNG of class numbers for each image. */
#ifndef PARE_DATA_LAYOUTS_MASKS_H
#define PARE_DATA_LAYOUTS_MASKS_H

#include "data/layouts/annotations.h"

/* Once the samples are listed. */
pare_status masks_settle_classes(dataset *data, const split_source *source, pare_error *error);

pare_status masks_read(const dataset *data, const dataset_entry *entry, sample *out,
                       pare_error *error);

#endif
