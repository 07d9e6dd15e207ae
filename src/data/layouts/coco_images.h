/* Finds the images of a COCO file, which does not say where its paths start. */
#ifndef PARE_DATA_LAYOUTS_COCO_IMAGES_H
#define PARE_DATA_LAYOUTS_COCO_IMAGES_H

#include "data/layouts/layout.h"

/* Replaces each file_name with a path in the data's memory. An image that is not found gets the
 * path at which it should be, and so counts as broken when it is read. */
pare_status coco_images_locate(dataset *data, const char *file, text_list *names,
                               pare_error *error);

#endif
