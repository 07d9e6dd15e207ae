/* A processor resizes, takes the centre, rescales and normalizes, in that order. A key that its
 * file leaves out takes a default that differs from one processor to the next. */
#include "models/import/image_processor.h"

#include <math.h>
#include <string.h>

/* Pillow's codes. */
enum {
    RESAMPLE_NEAREST = 0,
    RESAMPLE_BILINEAR = 2,
    RESAMPLE_BICUBIC = 3,
};

/* From this size on, ConvNeXt's processor stretches the image and crops nothing. */
#define CONVNEXT_STRETCHED_SIDE 384
#define CONVNEXT_CROP_FRACTION 0.875

typedef struct processor_defaults {
    const char *name;       /* What comes before "ImageProcessor" or "FeatureExtractor". */
    const char *model_type; /* One that uses it. */
    int resample;
    bool size_is_shorter_side; /* What a bare number means; otherwise it is a square's side. */
    bool crops;
    bool takes_bgr_unnormalized;
} processor_defaults;

static const processor_defaults processors[] = {
    {"Beit", "beit", RESAMPLE_BICUBIC, .crops = true},
    {"Bit", "dinov2", RESAMPLE_BICUBIC, .size_is_shorter_side = true, .crops = true},
    {"CLIP", "clip", RESAMPLE_BICUBIC, .size_is_shorter_side = true, .crops = true},
    {"ConvNext", "resnet", RESAMPLE_BILINEAR, .size_is_shorter_side = true},
    {"DeiT", "deit", RESAMPLE_BICUBIC, .crops = true},
    {"MobileNetV1", "mobilenet_v1", RESAMPLE_BILINEAR, .size_is_shorter_side = true, .crops = true},
    {"MobileNetV2", "mobilenet_v2", RESAMPLE_BILINEAR, .size_is_shorter_side = true, .crops = true},
    {"MobileViT", "mobilevit", RESAMPLE_BILINEAR, .size_is_shorter_side = true, .crops = true,
     .takes_bgr_unnormalized = true},
    {"Segformer", "segformer", .resample = RESAMPLE_BILINEAR},
    {"Siglip", "siglip", .resample = RESAMPLE_BICUBIC},
    {"ViT", "vit", .resample = RESAMPLE_BILINEAR},
};

static bool is_named(const processor_defaults *processor, const char *name) {
    const size_t length = strlen(processor->name);
    return strncmp(name, processor->name, length) == 0 &&
           (strstr(name, "ImageProcessor") == name + length ||
            strcmp(name + length, "FeatureExtractor") == 0);
}

static pare_status find_processor(const json_t *config, const char *model_type,
                                  const processor_defaults **out, pare_error *error) {
    const char *name = json_text_at(config, "image_processor_type");
    name = *name != '\0' ? name : json_text_at(config, "feature_extractor_type");
    for (size_t i = 0; i < ARRAY_COUNT(processors); i++) {
        *out = &processors[i];
        if (*name != '\0' ? is_named(*out, name) : strcmp(model_type, (*out)->model_type) == 0) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED, "pare does not know the processor '%s'",
                     *name != '\0' ? name : model_type);
}

static bool switch_or(const json_t *config, const char *key, bool fallback) {
    const json_t *value = json_object_get(config, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

/* 0 for what is no side. */
static int side_of(const json_t *value) {
    return (int)CLAMP(json_number_value(value), 0, PREPROCESS_SIDE_LIMIT + 1);
}

/* For a bare number, a list of height and width, or an object with those keys. */
static void read_sides(const json_t *size, int *width, int *height) {
    const bool is_list = json_is_array(size);
    *height = side_of(json_is_number(size) ? size : json_at(size, is_list ? "0" : "height"));
    *width = side_of(json_is_number(size) ? size : json_at(size, is_list ? "1" : "width"));
}

/* The image is first resized to floor(side / crop_fraction), which must give `resized` again. So
 * the fraction is rounded down, to a number of digits that metadata keeps. */
static double crop_fraction_of(int side, int resized) {
    const double fraction = floor(1e9 * side / resized) / 1e9;
    return floor(side / fraction) == resized ? fraction : fraction - 1e-9;
}

static pare_status read_geometry(const json_t *config, const processor_defaults *processor,
                                 preprocess_spec *spec, pare_error *error) {
    const json_t *size = json_object_get(config, "size");
    const int shorter = side_of(json_is_number(size) && processor->size_is_shorter_side
                                    ? size
                                    : json_object_get(size, "shortest_edge"));
    if (strcmp(processor->name, "ConvNext") == 0 && shorter > 0) {
        const json_t *fraction = json_object_get(config, "crop_pct");
        spec->width = spec->height = shorter;
        spec->rule = shorter < CONVNEXT_STRETCHED_SIDE ? RESIZE_CENTER_CROP : RESIZE_STRETCH;
        spec->crop_fraction =
            json_is_number(fraction) ? json_number_value(fraction) : CONVNEXT_CROP_FRACTION;
        return PARE_OK;
    }
    int width = shorter;
    int height = shorter;
    if (shorter == 0) {
        read_sides(size, &width, &height);
    }
    spec->width = width;
    spec->height = height;
    const bool crops = switch_or(config, "do_center_crop", processor->crops);
    if (crops) {
        read_sides(json_object_get(config, "crop_size"), &spec->width, &spec->height);
    }
    if (MIN(MIN(width, height), MIN(spec->width, spec->height)) == 0 || (shorter > 0 && !crops) ||
        json_is_number(json_object_get(size, "longest_edge"))) {
        return error_set(error, PARE_UNSUPPORTED, "it does not bring all images to one size");
    }
    if ((int64_t)spec->width * height != (int64_t)spec->height * width) {
        return error_set(error, PARE_UNSUPPORTED, "its crop has another shape than its size");
    }
    spec->crop_fraction = crop_fraction_of(spec->width, width);
    spec->rule = shorter > 0            ? RESIZE_CENTER_CROP
                 : spec->width == width ? RESIZE_STRETCH
                                        : RESIZE_SQUASH;
    return PARE_OK;
}

static pare_status read_filter(const json_t *config, const processor_defaults *processor,
                               preprocess_spec *spec, pare_error *error) {
    const json_t *given = json_object_get(config, "resample");
    const long long code = json_is_integer(given) ? json_integer_value(given) : processor->resample;
    if (code != RESAMPLE_NEAREST && code != RESAMPLE_BILINEAR && code != RESAMPLE_BICUBIC) {
        return error_set(error, PARE_UNSUPPORTED, "pare lacks Pillow's filter %lld", code);
    }
    spec->filter = code == RESAMPLE_NEAREST    ? FILTER_NEAREST
                   : code == RESAMPLE_BILINEAR ? FILTER_BILINEAR
                                               : FILTER_BICUBIC;
    return PARE_OK;
}

/* NaN unless the key has one number, or one for each channel. */
static double channel_number(const json_t *config, const char *key, int channel, int channels) {
    const json_t *value = json_object_get(config, key);
    if (json_array_size(value) == (size_t)channels) {
        value = json_array_get(value, (size_t)channel);
    }
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static pare_status read_normalization(const json_t *config, const processor_defaults *processor,
                                      preprocess_spec *spec, pare_error *error) {
    const json_t *given = json_object_get(config, "rescale_factor");
    double factor = json_is_number(given) ? json_number_value(given) : 1 / 255.0;
    factor = switch_or(config, "do_rescale", true) ? factor : 1;
    const bool normalizes =
        !processor->takes_bgr_unnormalized && switch_or(config, "do_normalize", true);
    spec->is_bgr = processor->takes_bgr_unnormalized && spec->channels == 3 &&
                   switch_or(config, "do_flip_channel_order", true);
    for (int c = 0; c < MIN(spec->channels, 3); c++) {
        const double mean =
            normalizes ? channel_number(config, "image_mean", c, spec->channels) : 0;
        const double deviation =
            normalizes ? channel_number(config, "image_std", c, spec->channels) : 1;
        if (isnan(mean) || isnan(deviation)) {
            return error_set(error, PARE_UNSUPPORTED,
                             "it has no image_mean and image_std for %d channels", spec->channels);
        }
        spec->mean[c] = (float)(mean / factor);
        spec->scale[c] = (float)(factor / deviation);
    }
    return PARE_OK;
}

pare_status image_processor_read(const json_t *config, const char *model_type,
                                 preprocess_spec *spec, pare_error *error) {
    const processor_defaults *processor;
    TRY(find_processor(config, model_type, &processor, error));
    if (!switch_or(config, "do_resize", true) || switch_or(config, "do_pad", false)) {
        return error_set(error, PARE_UNSUPPORTED, "it pads images, or does not resize them");
    }
    TRY(read_geometry(config, processor, spec, error));
    TRY(read_filter(config, processor, spec, error));
    TRY(read_normalization(config, processor, spec, error));
    return preprocess_check(spec, error);
}
