/* What a graph itself tells of the images that it takes, and of its answers. */
#ifndef PARE_MODELS_IMAGE_INPUT_H
#define PARE_MODELS_IMAGE_INPUT_H

#include "runtime/model.h"

/* Sets the size, channels and layout from the model's only input; a dynamic side becomes `width`
 * or `height`. The rest stretches the image and leaves its pixels as they are. Fails for a model
 * that does not take one batch of float32 or uint8 images. */
pare_status model_image_input(const model *subject, int width, int height, preprocess_spec *out,
                              pare_error *error);

/* Whether its input is uint8. It then takes the pixels as they are, and need not say so. */
bool model_takes_bytes(const model *subject);

/* For a model from picture to picture that has its preprocessing. If its height and width are
 * dynamic, it gets RESIZE_NONE, with the side_step that its graph needs. */
pare_status model_take_images_as_they_are(model *subject, pare_error *error);

/* The preprocessing that the model stores, at the usual size of its input if it was given one. For
 * a model that stores none, it fails with a message that names `path` and says how to give it. */
pare_status model_preprocess(const model *subject, const char *path, preprocess_spec *out,
                             pare_error *error);

/* That message's advice. */
#define PREPROCESS_ADVICE                                                                          \
    "give --preprocess imagenet|unit|symmetric|bytes|bytes-bgr|caffe, or --mean and --std"

/* The length of the row of floats that the first output has for each image: [N, C], with any
 * further axes of length 1. It is 0 for any other output. */
size_t score_row_length(const tensor *scores);

/* The same for a model, inferred or not; 0 too if its shapes cannot be worked out. */
pare_status model_score_count(const model *subject, size_t *count, pare_error *error);

/* The usual ways in which models take their pixels, as --preprocess names them. */
#define CONVENTION_NAMES "imagenet", "unit", "symmetric", "bytes", "bytes-bgr", "caffe"

typedef enum pixel_convention {
    CONVENTION_IMAGENET,  /* RGB of 0 to 1, less ImageNet's mean and over its deviation. */
    CONVENTION_UNIT,      /* RGB of 0 to 1. */
    CONVENTION_SYMMETRIC, /* RGB of -1 to 1. */
    CONVENTION_BYTES,     /* RGB of 0 to 255. */
    CONVENTION_BYTES_BGR, /* BGR of 0 to 255. */
    CONVENTION_CAFFE,     /* BGR of 0 to 255, less ImageNet's mean. */
    CONVENTION_COUNT,
} pixel_convention;

const char *convention_name(pixel_convention convention);

/* Sets the channel order, the mean and the scale. */
void preprocess_set_convention(preprocess_spec *spec, pixel_convention convention);

/* Turns RGB into BGR, or back. Each colour keeps its mean and scale. */
void preprocess_swap_colors(preprocess_spec *spec);

#endif
