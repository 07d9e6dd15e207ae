/* Random changes to training images. */
#ifndef PARE_DATA_AUGMENT_H
#define PARE_DATA_AUGMENT_H

#include "base/random.h"
#include "data/sample.h"

/* {0} changes nothing, and gives what preprocess_image gives. */
typedef struct augment_options {
    /* The loader applies these first. */
    const struct augmentor *augmentors;
    size_t augmentor_count;

    /* Above 0: a random resized crop of this share of the area or more, with an aspect ratio
     * within 4/3 of the model's, takes the place of the model's own resize rule. */
    double min_crop_area;

    /* Above 0, in place of that: a window of the model's own shape, whose sides are this share of
     * the largest such window's or more. */
    double min_crop_side;

    int shift_pixels; /* For tiny images: moves by up to this many each way, padding with black. */
    bool flip;        /* Mirrors half the images, left to right. */

    /* Brightness, contrast and saturation are each scaled by a factor within 1 +- this. */
    double color_jitter;

    /* Crops and colours are SSD's: a crop keeps the boxes whose centres it holds, and each of its
     * sides is at least the root of min_crop_area; brightness varies by a quarter of the jitter,
     * and hue by a tenth of it in turns, all four in any order. */
    bool is_for_boxes;

    /* Above 0: the loader blends each batch with its own reverse, by a Beta(alpha, alpha) weight.
     */
    double mixup_alpha;
} augment_options;

pare_status augment_check(const augment_options *options, pare_error *error);

/* Makes `out`, another sample, at the specification's size and channel count, not normalized. */
pare_status augment_sample(const augment_options *options, const preprocess_spec *spec,
                           const sample *source, random_stream *random, preprocess_scratch *scratch,
                           sample *out, pare_error *error);

/* Scales each quality in turn, as Pillow's ImageEnhance does; 1 leaves it as it is. */
void augment_colors(image *picture, float brightness, float contrast, float saturation);

/* Draws from Beta(alpha, alpha). */
double augment_mixup_weight(double alpha, random_stream *random);

#endif
