/* The images that a data.yaml gives for a split, each with the label file that Ultralytics takes.
 */
#ifndef PARE_DATA_LAYOUTS_YOLO_PARTS_H
#define PARE_DATA_LAYOUTS_YOLO_PARTS_H

#include "data/layouts/layout.h"

/* Adds an entry for each image, after yolo_lines_start. */
pare_status yolo_parts_list(dataset *data, dataset_split split, pare_error *error);

/* Whether any of the first images of any split has a label file. */
pare_status yolo_parts_have_labels(const dataset *data, bool *out, pare_error *error);

#endif
