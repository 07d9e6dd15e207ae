/* Random crops, shifts, flips and colour changes, and the weight for mixup. */
#include "data/augment.h"

#include "data/augment_boxes.h"

#include <math.h>

#define ASPECT_RANGE (4.0 / 3.0)
#define CROP_ATTEMPTS 10

pare_status augment_check(const augment_options *options, pare_error *error) {
    const struct {
        const char *name;
        double value;
        double limit;
    } settings[] = {
        {"least crop area", options->min_crop_area, 1},
        {"shift", options->shift_pixels, PREPROCESS_SIDE_LIMIT},
        {"colour jitter", options->color_jitter, 1},
        {"mixup alpha", options->mixup_alpha, 1000},
    };
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++) {
        if (!(settings[i].value >= 0 && settings[i].value <= settings[i].limit)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "the %s must be 0 to %g, not %g",
                             settings[i].name, settings[i].limit, settings[i].value);
        }
    }
    return PARE_OK;
}

static resize_axis place_crop(double length, int image_size, int output_size,
                              random_stream *random) {
    uint64_t pixels = (uint64_t)CLAMP(rint(length), 1, image_size);
    uint64_t begin = random_below(random, image_size - pixels + 1);
    return (resize_axis){.begin = (float)begin,
                         .end = (float)(begin + pixels),
                         .scaled = output_size,
                         .count = output_size};
}

/* The crop of Szegedy et al. (2015): a uniform area and a log-uniform aspect ratio. */
static void choose_crop(double min_area, const image *picture, random_stream *random,
                        resize_geometry *geometry) {
    double aspect = (double)geometry->x.count / geometry->y.count;
    double width = INFINITY;
    double height = INFINITY;
    for (int i = 0; i < CROP_ATTEMPTS && (width > picture->width || height > picture->height);
         i++) {
        double area = random_uniform(random, min_area, 1) * picture->width * picture->height;
        double ratio = aspect * pow(ASPECT_RANGE, random_uniform(random, -1, 1));
        width = rint(sqrt(area * ratio));
        height = rint(sqrt(area / ratio));
    }
    if (width > picture->width || height > picture->height) {
        /* A long, thin image gives the largest crop of an allowed shape. */
        width = fmin(picture->width, picture->height * aspect * ASPECT_RANGE);
        height = fmin(picture->height, picture->width / aspect * ASPECT_RANGE);
    }
    geometry->x = place_crop(width, picture->width, geometry->x.count, random);
    geometry->y = place_crop(height, picture->height, geometry->y.count, random);
}

static void choose_window(double min_side, const image *picture, random_stream *random,
                          resize_geometry *geometry) {
    const double scale =
        random_uniform(random, min_side, 1) * fmin((double)picture->width / geometry->x.count,
                                                   (double)picture->height / geometry->y.count);
    geometry->x = place_crop(scale * geometry->x.count, picture->width, geometry->x.count, random);
    geometry->y = place_crop(scale * geometry->y.count, picture->height, geometry->y.count, random);
}

/* Moves a pixel away from the base by a factor. */
static inline uint8_t stretch(uint8_t pixel, float base, float factor) {
    int value = (int)(base + ((float)pixel - base) * factor + 0.5F);
    return (uint8_t)CLAMP(value, 0, 255);
}

static void stretch_all(uint8_t *pixels, size_t count, float base, float factor) {
    for (size_t i = 0; i < count; i++) {
        pixels[i] = stretch(pixels[i], base, factor);
    }
}

static float mean_grey(const image *picture) {
    size_t count = (size_t)picture->width * picture->height;
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += picture->channels == 3 ? grey_of_rgb(picture->pixels + 3 * i) : picture->pixels[i];
    }
    return (float)sum / (float)count;
}

void augment_colors(image *picture, float brightness, float contrast, float saturation) {
    uint8_t *pixels = picture->pixels;
    size_t count = image_bytes(picture);
    if (brightness != 1) {
        stretch_all(pixels, count, 0, brightness);
    }
    if (contrast != 1) {
        stretch_all(pixels, count, mean_grey(picture), contrast);
    }
    for (size_t i = 0; saturation != 1 && picture->channels == 3 && i < count; i += 3) {
        stretch_all(pixels + i, 3, grey_of_rgb(pixels + i), saturation);
    }
}

static void jitter_in_any_order(double jitter, random_stream *random, image *picture) {
    size_t order[4];
    random_permutation(random, order, ARRAY_COUNT(order));
    for (size_t i = 0; i < ARRAY_COUNT(order); i++) {
        const float change = (float)(jitter * random_uniform(random, -1, 1));
        if (order[i] == 3) {
            augment_hue(picture, change / 10);
        } else {
            augment_colors(picture, order[i] == 0 ? 1 + change / 4 : 1,
                           order[i] == 1 ? 1 + change : 1, order[i] == 2 ? 1 + change : 1);
        }
    }
}

static pare_status crop_around_boxes(double min_area, const sample *source,
                                     resize_geometry geometry, random_stream *random,
                                     preprocess_scratch *scratch, sample *out, pare_error *error) {
    const pare_box crop = augment_choose_box_crop(source, sqrt(min_area), random);
    geometry.x = (resize_axis){crop.left, crop.right, geometry.x.count, 0, geometry.x.count};
    geometry.y = (resize_axis){crop.top, crop.bottom, geometry.y.count, 0, geometry.y.count};
    sample_reset(out, source->label);
    for (size_t i = 0; i < source->box_count; i++) {
        if (source->boxes[i].is_crowd || box_has_centre_in(&source->boxes[i], &crop)) {
            TRY(sample_add_box(out, source->boxes[i], error));
        }
    }
    return sample_resize_picture(source, &geometry, scratch, out, error);
}

static int draw_shift(int limit, random_stream *random) {
    return (int)random_below(random, 2 * (uint64_t)limit + 1) - limit;
}

pare_status augment_sample(const augment_options *options, const preprocess_spec *spec,
                           const sample *source, random_stream *random, preprocess_scratch *scratch,
                           sample *out, pare_error *error) {
    resize_geometry geometry =
        preprocess_geometry(spec, source->picture.width, source->picture.height);
    if (options->min_crop_area > 0 && options->is_for_boxes) {
        TRY(crop_around_boxes(options->min_crop_area, source, geometry, random, scratch, out,
                              error));
    } else {
        if (options->min_crop_area > 0) {
            choose_crop(options->min_crop_area, &source->picture, random, &geometry);
        } else if (options->min_crop_side > 0) {
            choose_window(options->min_crop_side, &source->picture, random, &geometry);
        }
        TRY(sample_resize(source, &geometry, scratch, out, error));
    }

    if (options->color_jitter > 0 && options->is_for_boxes) {
        jitter_in_any_order(options->color_jitter, random, &out->picture);
    } else if (options->color_jitter > 0) {
        float factors[3];
        for (size_t i = 0; i < ARRAY_COUNT(factors); i++) {
            factors[i] = (float)(1 + options->color_jitter * random_uniform(random, -1, 1));
        }
        augment_colors(&out->picture, factors[0], factors[1], factors[2]);
    }
    if (options->shift_pixels > 0) {
        int right = draw_shift(options->shift_pixels, random);
        sample_shift(out, right, draw_shift(options->shift_pixels, random));
    }
    if (options->flip && random_below(random, 2) == 1) {
        sample_flip(out);
    }
    return PARE_OK;
}

/* The logarithm of a Gamma(alpha) number, which itself can underflow when alpha is small. Marsaglia
 * and Tsang (2000) draw one for alpha + 1, and scale it by uniform^(1 / alpha). */
static double draw_log_gamma(double alpha, random_stream *random) {
    double d = alpha + 2.0 / 3.0;
    for (;;) {
        double x = random_normal(random);
        double v = pow(1 + x / sqrt(9 * d), 3);
        if (v > 0 && log(1 - random_uniform(random, 0, 1)) < x * x / 2 + d * (1 - v + log(v))) {
            return log(d * v) + log(1 - random_uniform(random, 0, 1)) / fmax(alpha, 1e-30);
        }
    }
}

double augment_mixup_weight(double alpha, random_stream *random) {
    double first = draw_log_gamma(alpha, random);
    return 1 / (1 + exp(draw_log_gamma(alpha, random) - first));
}
