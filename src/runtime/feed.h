/* How a batch of images enters a model: its shape, its type, and the mask that may go with it. */
#ifndef PARE_RUNTIME_FEED_H
#define PARE_RUNTIME_FEED_H

#include "runtime/model.h"

/* The images, and a pixel_mask. */
#define FEED_INPUT_LIMIT 2

/* Whether the graph needs only one tensor, of float32 or uint8. */
bool feed_takes_one_tensor(const graph *network);

/* The model's preprocessing. Its size follows the image only where the graph's input lets it. */
preprocess_spec feed_preprocess(const model *subject);

/* Of a batch at the specification's own width and height. */
shape feed_batch_shape(const preprocess_spec *spec, int64_t batch_size);

/* The shapes of all inputs of a graph that takes one tensor. */
void feed_input_shapes(const graph *network, const shape *first, shape out[FEED_INPUT_LIMIT]);

/* Marks every pixel as part of the picture. */
void feed_fill_mask(const tensor *mask);

/* Copies floats to the elements from `first` on. For uint8 they are rounded. */
void feed_floats(const tensor *input, size_t first, const float *values, size_t count);

/* preprocess_image, into one place of a batch of float32 or uint8 that has the size for it. */
pare_status feed_image(const preprocess_spec *spec, const image_view *image,
                       preprocess_scratch *scratch, const tensor *batch, int64_t place,
                       pare_error *error);

/* A model with an input of uint8 does its own normalizing, so this fails if the specification
 * does any. */
pare_status feed_check_type(const preprocess_spec *spec, pare_type type, pare_error *error);

#endif
