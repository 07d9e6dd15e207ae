/* The files that say what the values of masks mean. */
#ifndef PARE_DATA_LAYOUTS_MASK_NAMES_H
#define PARE_DATA_LAYOUTS_MASK_NAMES_H

#include "data/layouts/layout.h"

/* Lives in the data's memory. */
typedef struct mask_names {
    text_list names;   /* Of the values from 0; "" for one that is skipped. Empty without a file. */
    uint32_t *colours; /* 0xRRGGBB for each name, if the masks may be in colour; or NULL. */
    bool is_shared;    /* By all splits. */
} mask_names;

pare_status mask_names_read(dataset *data, const split_source *source, mask_names *out,
                            pare_error *error);

#endif
