/* From a detector's outputs to boxes: decoding, and non-maximum suppression. */
#ifndef PARE_RUNTIME_IMAGE_BOXES_H
#define PARE_RUNTIME_IMAGE_BOXES_H

#include "runtime/image/head_reader.h"

/* Starts as {0}, and must not move. */
typedef struct box_finder {
    detector_spec spec; /* Its thresholds may be changed between images. */
    size_t class_count;
    size_t default_count;

    box_ranking *rankings; /* One for each class, and one for all. */
    float *exponentials;
    pare_box *boxes;
    size_t count;

    head_reader head; /* Does the work for a foreign head. */
} box_finder;

/* Fails unless these first two outputs fit the model's detector. */
pare_status detector_class_count(const model *subject, const tensor *outputs, size_t output_count,
                                 size_t *count, pare_error *error);

/* The outputs must outlive the finder. */
pare_status box_finder_init(box_finder *self, const model *subject, const tensor *outputs,
                            size_t output_count, arena *memory, pare_error *error);

/* Sets `boxes` and `count` for one row of a batch, whose image came to the input by this geometry.
 */
pare_status box_finder_run(box_finder *self, const tensor *outputs, size_t row,
                           const resize_geometry *geometry, pare_error *error);

#endif
