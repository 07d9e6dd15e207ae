/* Where the numbers of a foreign head's boxes lie in a model's outputs. */
#ifndef PARE_RUNTIME_IMAGE_HEAD_LAYOUT_H
#define PARE_RUNTIME_IMAGE_HEAD_LAYOUT_H

#include "ops/tensor.h"
#include "runtime/model.h"

typedef struct head_layout {
    size_t box_count;
    size_t class_count;

    /* Number k of box i is element i * box_stride + k * number_stride of its image's part. */
    size_t box_output;
    size_t box_stride;
    size_t number_stride;
    size_t first_extra;
    size_t extra_count;
} head_layout;

/* Fails, and says what the head needs, unless the first two outputs fit the model's detector. The
 * model's names give the classes of a final head, whose shape does not tell them. */
pare_status head_layout_of(const model *subject, const tensor *outputs, size_t output_count,
                           head_layout *out, pare_error *error);

#endif
