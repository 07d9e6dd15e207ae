/* From pixels to a model's input. Training, calibration and deployment all come through here. */
#ifndef PARE_RUNTIME_PREPROCESS_H
#define PARE_RUNTIME_PREPROCESS_H

#include "base/error.h"

/* Engine files store the numbers of these two enumerations. */
typedef enum resize_rule {
    RESIZE_STRETCH = 0, /* To width x height, whatever the aspect ratio. */
    RESIZE_CENTER_CROP =
        1, /* Keep the aspect ratio, cover size / crop_fraction, take the middle. */
} resize_rule;

typedef enum resize_filter {
    FILTER_BILINEAR = 0,
    FILTER_BICUBIC = 1,
    FILTER_NEAREST = 2,
} resize_filter;

typedef struct preprocess_spec {
    int width;
    int height;
    int channels; /* 1 or 3. */
    resize_rule rule;
    resize_filter filter;
    double crop_fraction;
    bool is_bgr;
    bool is_channels_last; /* The model takes [N, H, W, C], not [N, C, H, W]. */

    /* In the model's channel order: value = (pixel - mean) * scale, for pixels of 0 to 255. */
    float mean[3];
    float scale[3];
} preprocess_spec;

/* Rows of 8-bit grey or RGB pixels. Borrowed. */
typedef struct image_view {
    const uint8_t *pixels;
    int width;
    int height;
    int channels;
    size_t row_bytes;
} image_view;

/* Working memory that grows to fit and is then reused. Starts as {0}; one for each thread. */
typedef struct preprocess_scratch {
    void *memory;
    size_t bytes;
} preprocess_scratch;

void preprocess_scratch_release(preprocess_scratch *scratch);

/* Refuses a specification that cannot be carried out; for those that come from files. */
pare_status preprocess_check(const preprocess_spec *spec, pare_error *error);

/* Resizes, crops and normalizes one image into width * height * channels floats. */
pare_status preprocess_image(const preprocess_spec *spec, const image_view *image,
                             preprocess_scratch *scratch, float *output, pare_error *error);

#endif
