/* YOLO's label files: a line for each object, with its class's number and a box or polygon in
 * shares of the sides. */
#ifndef PARE_DATA_LAYOUTS_YOLO_LINES_H
#define PARE_DATA_LAYOUTS_YOLO_LINES_H

#include "data/layouts/pairs.h"

extern const pair_format yolo_format;

/* Around the reading of one split's files. With keypoints, a long line is a box and no polygon. */
pare_status yolo_lines_start(dataset *data, bool has_keypoints, pare_error *error);
pare_status yolo_lines_finish(dataset *data, pare_error *error);

#endif
