/* The parts of YOLO's layout. Its label files have a line for each object, with its class's number
 * and a box or polygon in shares of the sides. */
#ifndef PARE_DATA_LAYOUTS_YOLO_H
#define PARE_DATA_LAYOUTS_YOLO_H

#include "data/layouts/layout.h"
#include "data/layouts/pairs.h"

extern const pair_format yolo_format;

/* Around the reading of one split's files. With keypoints, a long line is a box and no polygon. */
pare_status yolo_lines_start(dataset *data, bool has_keypoints, pare_error *error);
pare_status yolo_lines_finish(dataset *data, pare_error *error);

/* The images that a data.yaml gives for a split, each with the label file that Ultralytics takes.
 */

/* Adds an entry for each image, after yolo_lines_start. */
pare_status yolo_parts_list(dataset *data, dataset_split split, pare_error *error);

/* Whether any of the first images of any split has a label file. */
pare_status yolo_parts_have_labels(const dataset *data, bool *out, pare_error *error);

#endif
