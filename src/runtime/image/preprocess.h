/* From pixels to a model's input. Training, calibration and deployment all come through here. */
#ifndef PARE_RUNTIME_IMAGE_PREPROCESS_H
#define PARE_RUNTIME_IMAGE_PREPROCESS_H

#include "base/error.h"

/* Engine files store the numbers of these two enumerations. */
typedef enum resize_rule {
    RESIZE_STRETCH = 0,     /* To width x height, whatever the aspect ratio. */
    RESIZE_CENTER_CROP = 1, /* Scale evenly to cover size / crop_fraction; take the middle. */
    RESIZE_LETTERBOX = 2,   /* Scale evenly to fit inside; centre that on LETTERBOX_GREY. */
    RESIZE_SQUASH = 3,      /* Stretch to size / crop_fraction; take the middle. */

    /* For a model of dynamic height and width, whose input then has a size that follows the image.
     * Each keeps the aspect ratio, and the whole picture. */
    RESIZE_SHORTER_SIDE = 4, /* That goes to MIN(width, height), unless longer_side_limit binds. */
    RESIZE_FIT = 5,          /* To the largest size within width x height. */
    RESIZE_LEAST_CHANGE = 6, /* To the width or to the height, whichever scales it less. */
    RESIZE_NONE = 7,         /* As it is. Width x height serves where there is no image. */

    RESIZE_CORNER = 8, /* As a letterbox, with the margins below and to the right. */
} resize_rule;

typedef enum resize_filter {
    FILTER_BILINEAR = 0,
    FILTER_BICUBIC = 1,
    FILTER_NEAREST = 2,
    FILTER_LINEAR = 3, /* Bilinear without antialiasing, as OpenCV's INTER_LINEAR. */
} resize_filter;

/* The grey of the margins that the YOLO family is trained with. */
#define LETTERBOX_GREY 114

/* The most pixels along one side of a model's input. */
#define PREPROCESS_SIDE_LIMIT 16384

/* The values of a 16-bit image that become 0 and 255. Both are 0 when they are not known. */
typedef struct pixel_range {
    int black;
    int white;
} pixel_range;

typedef struct preprocess_spec {
    int width;
    int height;
    int channels; /* 1 or 3. */
    resize_rule rule;
    resize_filter filter;
    double crop_fraction;
    bool
        crop_rounds_down; /* An odd spare pixel is cut below or on the right, as in transformers. */
    int longer_side_limit; /* For RESIZE_SHORTER_SIDE; 0 for none. */

    /* Unless this is 0, a size that follows the image is rounded to a multiple of it. A letterbox
     * then follows the image too: its margins are reduced modulo this. */
    int side_step;

    bool is_bgr;
    bool is_channels_last; /* The model takes [N, H, W, C], not [N, C, H, W]. */

    /* In the model's channel order: value = (pixel - mean) * scale, for pixels of 0 to 255. */
    float mean[3];
    float scale[3];

    /* In their place, each image has its own mean and deviation, over all channels. */
    bool is_standardized;

    /* Of the 16-bit images that the model was trained on. Decoding applies it. */
    pixel_range range;
} preprocess_spec;

/* Rows of 8-bit grey or RGB pixels. Borrowed. */
typedef struct image_view {
    const uint8_t *pixels;
    int width;
    int height;
    int channels;
    size_t row_bytes;
} image_view;

pare_status image_view_check(const image_view *image, pare_error *error);

/* Working memory that grows to fit and is then reused. Starts as {0}; one for each thread. */
typedef struct preprocess_scratch {
    void *memory;
    size_t bytes;
    int side_limit; /* Unless this is 0, larger images are refused. */
} preprocess_scratch;

/* Gives empty scratch all the memory that preprocess_image needs for images of up to this side,
 * unless the size follows the image. */
pare_status preprocess_reserve(const preprocess_spec *spec, int side_limit,
                               preprocess_scratch *scratch, pare_error *error);

void preprocess_scratch_release(preprocess_scratch *scratch);

/* Refuses a specification that cannot be carried out; for those that come from files. */
pare_status preprocess_check(const preprocess_spec *spec, pare_error *error);

/* Sets the mean and scale that most pretrained models use; for grey, the average of the three. */
void preprocess_set_imagenet_statistics(preprocess_spec *spec);

static inline bool resize_rule_sets_size(resize_rule rule) {
    return rule >= RESIZE_SHORTER_SIDE && rule <= RESIZE_NONE;
}

/* Whether the size of the input depends on the image. preprocess_geometry gives it. */
static inline bool preprocess_follows_image(const preprocess_spec *spec) {
    return resize_rule_sets_size(spec->rule) ||
           (spec->rule == RESIZE_LETTERBOX && spec->side_step > 0);
}

/* The nearest specification that gives width x height for every image. */
preprocess_spec preprocess_at_fixed_size(const preprocess_spec *spec);

/* The specification with the width and height that the input has for an image of this size. Fails
 * if that is past the limit. Only for its size: its geometry may be another. */
pare_status preprocess_size_for(const preprocess_spec *spec, int image_width, int image_height,
                                preprocess_spec *out, pare_error *error);

/* Resizes, crops and normalizes one image into as many floats as the input has for it. */
pare_status preprocess_image(const preprocess_spec *spec, const image_view *image,
                             preprocess_scratch *scratch, float *output, pare_error *error);

/* The same without normalizing. *out lasts until the scratch memory is used again. */
pare_status preprocess_pixels(const preprocess_spec *spec, const image_view *image,
                              preprocess_scratch *scratch, image_view *out, pare_error *error);

/* The parts of preprocess_image, between which training puts its augmentation. */

/* Along one axis: source[begin, end) is scaled to `scaled` pixels, of which `count` are kept,
 * from number `first`. Where those reach past the scaled pixels, as with a negative `first`, the
 * rest is a margin. The ends are floats, as in Pillow. */
typedef struct resize_axis {
    float begin;
    float end;
    int64_t scaled;
    int64_t first;
    int count;
} resize_axis;

typedef struct resize_geometry {
    resize_axis x;
    resize_axis y;
    resize_filter filter;
    int channels;      /* Of the result. */
    uint8_t margin[3]; /* The margins' colour. */
} resize_geometry;

/* What a checked specification does to an image of this size, by the arithmetic of timm,
 * transformers and Ultralytics. The input is x.count by y.count. */
resize_geometry preprocess_geometry(const preprocess_spec *spec, int image_width, int image_height);

/* Gives the bytes of Pillow's convert(), resize(box=) and crop(), and computes only those that are
 * kept. *out lies in the scratch memory, or in the image if no pixel has to change. */
pare_status preprocess_resize(const resize_geometry *geometry, const image_view *image,
                              preprocess_scratch *scratch, image_view *out, pare_error *error);

/* For an image that has the input's size and channel count already. */
void preprocess_normalize(const preprocess_spec *given, const image_view *image, float *output);

/* Pillow's grey: the weights of ITU-R BT.601 in 16 bits. */
static inline uint8_t grey_of_rgb(const uint8_t *rgb) {
    return (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

static inline bool preprocess_normalizes_alike(const preprocess_spec *a, const preprocess_spec *b) {
    bool is_alike = a->channels == b->channels && a->is_bgr == b->is_bgr && !a->is_standardized;
    for (int i = 0; i < MIN(a->channels, 3) && is_alike; i++) {
        is_alike = a->mean[i] == b->mean[i] && a->scale[i] == b->scale[i];
    }
    return is_alike;
}

#endif
