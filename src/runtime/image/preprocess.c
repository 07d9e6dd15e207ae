/* The resize rules, and normalization. resize.c does the resampling. */
#include "runtime/image/preprocess.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_CROP_FRACTION 0.01

void preprocess_scratch_release(preprocess_scratch *scratch) {
    free(scratch->memory);
    *scratch = (preprocess_scratch){0};
}

pare_status image_view_check(const image_view *image, pare_error *error) {
    if (image->pixels == NULL || image->width < 1 || image->height < 1) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the image has no pixels");
    }
    if (image->channels != 1 && image->channels != 3) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "an image has 1 channel (grey) or 3 (RGB), not %d", image->channels);
    }
    if (image->row_bytes < (size_t)image->width * image->channels) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a row of %zu bytes cannot hold %d pixels of %d channels",
                         image->row_bytes, image->width, image->channels);
    }
    return PARE_OK;
}

pare_status preprocess_check(const preprocess_spec *spec, pare_error *error) {
    if (MIN(spec->width, spec->height) < 1 ||
        MAX(spec->width, spec->height) > PREPROCESS_SIDE_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the input size must be 1 to %d pixels a side, not %dx%d",
                         PREPROCESS_SIDE_LIMIT, spec->width, spec->height);
    }
    const pixel_range range = spec->range;
    if ((range.black != 0 || range.white != 0) &&
        (range.black < 0 || range.black >= range.white || range.white > UINT16_MAX)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the range of 16-bit images must rise within 0 to 65535");
    }
    if (spec->channels != 1 && spec->channels != 3) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the input must have 1 or 3 channels, not %d", spec->channels);
    }
    if ((unsigned)spec->rule > RESIZE_CORNER || (unsigned)spec->filter > FILTER_LINEAR) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the resize rule or filter is unknown");
    }
    if ((spec->rule == RESIZE_CENTER_CROP || spec->rule == RESIZE_SQUASH) &&
        !(spec->crop_fraction >= LEAST_CROP_FRACTION && spec->crop_fraction <= 1)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the crop fraction must be %g to 1, not %g",
                         LEAST_CROP_FRACTION, spec->crop_fraction);
    }
    if (MIN(spec->longer_side_limit, spec->side_step) < 0 ||
        MAX(spec->longer_side_limit, spec->side_step) > PREPROCESS_SIDE_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the longer side's limit and the sides' step must be 0 to %d pixels",
                         PREPROCESS_SIDE_LIMIT);
    }
    for (int c = 0; c < spec->channels; c++) {
        if (!isfinite(spec->mean[c]) || !isfinite(spec->scale[c])) {
            return error_set(error, PARE_INVALID_ARGUMENT, "the mean and scale must be finite");
        }
    }
    return PARE_OK;
}

void preprocess_set_imagenet_statistics(preprocess_spec *spec) {
    static const double means[] = {0.485, 0.456, 0.406, 0.449};
    static const double deviations[] = {0.229, 0.224, 0.225, 0.226};
    for (int c = 0; c < MIN(spec->channels, 3); c++) {
        int row = spec->channels == 1 ? 3 : spec->is_bgr ? 2 - c : c;
        spec->mean[c] = (float)(255 * means[row]);
        spec->scale[c] = (float)(1 / (255 * deviations[row]));
    }
}

/* Python rounds a half to the even number, as llrint does. */
static void keep_middle(const preprocess_spec *spec, resize_axis *axis, int64_t scaled) {
    axis->scaled = MAX(scaled, axis->count);
    const int64_t spare = axis->scaled - axis->count;
    axis->first = spec->crop_rounds_down ? spare / 2 : llrint((double)spare / 2);
}

/* As in Ultralytics, an odd number of spare pixels leaves the larger margin at the far end. */
static void centre_between_margins(resize_axis *axis, double scaled, int side_step) {
    axis->scaled = CLAMP(llrint(scaled), 1, axis->count);
    if (side_step > 0) {
        axis->count = (int)(axis->scaled + (axis->count - axis->scaled) % side_step);
    }
    axis->first = -((axis->count - axis->scaled) / 2);
}

preprocess_spec preprocess_at_fixed_size(const preprocess_spec *spec) {
    preprocess_spec fixed = *spec;
    fixed.rule = resize_rule_sets_size(spec->rule) ? RESIZE_STRETCH : spec->rule;
    fixed.longer_side_limit = 0;
    fixed.side_step = 0;
    return fixed;
}

typedef struct image_sides {
    double width;
    double height;
} image_sides;

/* As in transformers, the longer side is rounded down, and an image whose shorter side is right
 * already stays as it is. */
static image_sides sides_by_shorter(const preprocess_spec *spec, image_sides image) {
    const double shorter = fmin(image.width, image.height);
    const double longer = fmax(image.width, image.height);
    double goal = MIN(spec->width, spec->height);
    if (spec->longer_side_limit > 0 && longer / shorter * goal > spec->longer_side_limit) {
        goal = spec->longer_side_limit * shorter / longer;
    }
    if (rint(goal) == shorter) {
        return image;
    }
    const double scaled_longer = floor(goal * longer / shorter);
    return image.width < image.height ? (image_sides){rint(goal), scaled_longer}
                                      : (image_sides){scaled_longer, rint(goal)};
}

static image_sides sides_following(const preprocess_spec *spec, image_sides image) {
    const double across = spec->width / image.width;
    const double down = spec->height / image.height;
    if (spec->rule == RESIZE_SHORTER_SIDE) {
        return sides_by_shorter(spec, image);
    }
    if (spec->rule == RESIZE_FIT) {
        const double factor = fmin(across, down);
        return (image_sides){floor(image.width * factor), floor(image.height * factor)};
    }
    if (spec->rule == RESIZE_LEAST_CHANGE) {
        const double factor = fabs(1 - across) < fabs(1 - down) ? across : down;
        return (image_sides){image.width * factor, image.height * factor};
    }
    return image;
}

/* A side that is too long stays so, for preprocess_size_for to refuse. */
static void keep_whole(resize_axis *axis, double scaled, int side_step) {
    const double step = MAX(side_step, 1);
    axis->count = (int)fmin(fmax(rint(scaled / step), 1) * step, PREPROCESS_SIDE_LIMIT + 1);
    axis->scaled = axis->count;
}

resize_geometry preprocess_geometry(const preprocess_spec *spec, int image_width,
                                    int image_height) {
    resize_geometry geometry = {
        .x = {.end = (float)image_width, .scaled = spec->width, .count = spec->width},
        .y = {.end = (float)image_height, .scaled = spec->height, .count = spec->height},
        .filter = spec->filter,
        .channels = spec->channels,
    };
    if (spec->rule == RESIZE_STRETCH) {
        return geometry;
    }
    if (spec->rule == RESIZE_LETTERBOX || spec->rule == RESIZE_CORNER) {
        const double factor =
            fmin((double)spec->width / image_width, (double)spec->height / image_height);
        if (spec->rule == RESIZE_CORNER) {
            /* YOLOX rounds down. */
            geometry.x.scaled = CLAMP((int64_t)(image_width * factor), 1, spec->width);
            geometry.y.scaled = CLAMP((int64_t)(image_height * factor), 1, spec->height);
        } else {
            centre_between_margins(&geometry.x, image_width * factor, spec->side_step);
            centre_between_margins(&geometry.y, image_height * factor, spec->side_step);
        }
        memset(geometry.margin, LETTERBOX_GREY, sizeof geometry.margin);
        return geometry;
    }
    if (resize_rule_sets_size(spec->rule)) {
        const image_sides sides = sides_following(spec, (image_sides){image_width, image_height});
        keep_whole(&geometry.x, sides.width, spec->side_step);
        keep_whole(&geometry.y, sides.height, spec->side_step);
        return geometry;
    }
    double cover_width = floor(spec->width / spec->crop_fraction);
    double cover_height = floor(spec->height / spec->crop_fraction);
    if (spec->rule == RESIZE_SQUASH) {
        keep_middle(spec, &geometry.x, (int64_t)cover_width);
        keep_middle(spec, &geometry.y, (int64_t)cover_height);
    } else if (cover_width == cover_height) {
        /* torchvision's Resize, which rounds the longer side down. */
        int shorter = MIN(image_width, image_height);
        keep_middle(spec, &geometry.x, (int64_t)cover_width * image_width / shorter);
        keep_middle(spec, &geometry.y, (int64_t)cover_height * image_height / shorter);
    } else {
        /* timm's ResizeKeepRatio. */
        double ratio = fmin(image_width / cover_width, image_height / cover_height);
        keep_middle(spec, &geometry.x, llrint(image_width / ratio));
        keep_middle(spec, &geometry.y, llrint(image_height / ratio));
    }
    return geometry;
}

/* Inlined with constant strides, so that the loop vectorizes. */
static inline void normalize_run(const uint8_t *restrict pixels, size_t pixel_stride, size_t count,
                                 float mean, float scale, float *restrict out, size_t out_stride) {
    for (size_t i = 0; i < count; i++) {
        out[i * out_stride] = ((float)pixels[i * pixel_stride] - mean) * scale;
    }
}

/* As in TensorFlow, the deviation is at least 1 / sqrt(count), so that a blank image gives zeros.
 */
static preprocess_spec with_own_statistics(preprocess_spec spec, const image_view *image) {
    const size_t row_count = (size_t)image->width * spec.channels;
    uint64_t sum = 0;
    uint64_t squares = 0;
    for (size_t y = 0; y < (size_t)image->height; y++) {
        const uint8_t *row = image->pixels + y * image->row_bytes;
        for (size_t i = 0; i < row_count; i++) {
            sum += row[i];
            squares += (uint32_t)(row[i] * row[i]);
        }
    }
    const double count = (double)row_count * image->height;
    const double mean = (double)sum / count;
    for (int c = 0; c < 3; c++) {
        spec.mean[c] = (float)mean;
        spec.scale[c] = (float)(1 / sqrt(fmax((double)squares / count - mean * mean, 1 / count)));
    }
    return spec;
}

void preprocess_normalize(const preprocess_spec *given, const image_view *image, float *output) {
    const preprocess_spec own =
        given->is_standardized ? with_own_statistics(*given, image) : *given;
    const preprocess_spec *spec = &own;
    size_t width = (size_t)image->width;
    size_t height = (size_t)image->height;
    if (image->row_bytes == width * spec->channels && spec->channels == 1) {
        normalize_run(image->pixels, 1, width * height, spec->mean[0], spec->scale[0], output, 1);
        return;
    }
    for (size_t y = 0; y < height; y++) {
        for (int c = 0; c < spec->channels; c++) {
            int source = spec->is_bgr ? spec->channels - 1 - c : c;
            const uint8_t *row = image->pixels + y * image->row_bytes + source;
            float mean = spec->mean[c];
            float scale = spec->scale[c];
            if (spec->channels == 1) {
                normalize_run(row, 1, width, mean, scale, output + y * width, 1);
            } else if (spec->is_channels_last) {
                normalize_run(row, 3, width, mean, scale, output + y * width * 3 + c, 3);
            } else {
                normalize_run(row, 3, width, mean, scale, output + (c * height + y) * width, 1);
            }
        }
    }
}

pare_status preprocess_size_for(const preprocess_spec *spec, int image_width, int image_height,
                                preprocess_spec *out, pare_error *error) {
    const resize_geometry geometry = preprocess_geometry(spec, image_width, image_height);
    *out = *spec;
    out->width = geometry.x.count;
    out->height = geometry.y.count;
    return MAX(out->width, out->height) <= PREPROCESS_SIDE_LIMIT
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED,
                           "for an image of %dx%d the model's input would be past the limit of %d "
                           "pixels a side",
                           image_width, image_height, PREPROCESS_SIDE_LIMIT);
}

pare_status preprocess_pixels(const preprocess_spec *spec, const image_view *image,
                              preprocess_scratch *scratch, image_view *out, pare_error *error) {
    TRY(preprocess_check(spec, error));
    TRY(image_view_check(image, error));
    if (scratch->side_limit > 0 && MAX(image->width, image->height) > scratch->side_limit) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the image is %dx%d, and --max-image-side was %d when this was compiled",
                         image->width, image->height, scratch->side_limit);
    }
    resize_geometry geometry = preprocess_geometry(spec, image->width, image->height);
    return preprocess_resize(&geometry, image, scratch, out, error);
}

pare_status preprocess_image(const preprocess_spec *spec, const image_view *image,
                             preprocess_scratch *scratch, float *output, pare_error *error) {
    image_view resized;
    TRY(preprocess_pixels(spec, image, scratch, &resized, error));
    preprocess_normalize(spec, &resized, output);
    return PARE_OK;
}
