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

/* The limit of DETR's longer side, where its size is a bare number. */
#define DETR_LONGER_SIDE 1333

typedef struct channel_statistics {
    double mean[3];
    double deviation[3];
} channel_statistics;

static const channel_statistics halves = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
static const channel_statistics of_imagenet = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const channel_statistics of_clip = {{0.48145466, 0.4578275, 0.40821073},
                                           {0.26862954, 0.26130258, 0.27577711}};

typedef struct processor_defaults {
    const char *name;       /* What comes before "ImageProcessor" or "FeatureExtractor". */
    const char *model_type; /* One that uses it, and the start of its variants'. */
    const channel_statistics *statistics;
    int resample;
    int size;
    int crop_size;             /* 0 if it does not crop. */
    bool size_is_shorter_side; /* What a bare number means; otherwise it is a square's side. */
    bool pads_batches;         /* To their largest image, which leaves a single one as it is. */
    bool skips_normalizing;
    bool takes_bgr_unnormalized;
} processor_defaults;

#define BY_SHORTER_SIDE .size_is_shorter_side = true
#define LIKE_DETR &of_imagenet, RESAMPLE_BILINEAR, 800, BY_SHORTER_SIDE, .pads_batches = true

static const processor_defaults processors[] = {
    {"Beit", "beit", &halves, RESAMPLE_BICUBIC, 256, .crop_size = 224},
    {"Bit", "dinov2", &of_clip, RESAMPLE_BICUBIC, 224, 224, BY_SHORTER_SIDE},
    {"CLIP", "clip", &of_clip, RESAMPLE_BICUBIC, 224, 224, BY_SHORTER_SIDE},
    {"ConditionalDetr", "conditional_detr", LIKE_DETR},
    {"ConvNext", "resnet", &halves, RESAMPLE_BILINEAR, 384, BY_SHORTER_SIDE},
    {"DPT", "dpt", &halves, RESAMPLE_BICUBIC, .size = 384},
    {"DeformableDetr", "deformable_detr", LIKE_DETR},
    {"DeiT", "deit", &halves, RESAMPLE_BICUBIC, 256, .crop_size = 224},
    {"Detr", "detr", LIKE_DETR},
    {"MobileNetV1", "mobilenet_v1", &halves, RESAMPLE_BILINEAR, 256, 224, BY_SHORTER_SIDE},
    {"MobileNetV2", "mobilenet_v2", &halves, RESAMPLE_BILINEAR, 256, 224, BY_SHORTER_SIDE},
    {"MobileViT", "mobilevit", &halves, RESAMPLE_BILINEAR, 224, 256, BY_SHORTER_SIDE,
     .takes_bgr_unnormalized = true},
    {"RTDetr", "rt_detr", &of_imagenet, RESAMPLE_BILINEAR, 640, .skips_normalizing = true},
    {"Segformer", "segformer", &of_imagenet, RESAMPLE_BILINEAR, .size = 512},
    {"Siglip", "siglip", &halves, RESAMPLE_BICUBIC, .size = 224},
    {"ViT", "vit", &halves, RESAMPLE_BILINEAR, .size = 224},
};

/* "dinov2_with_registers" is a variant of "dinov2". */
static bool serves(const processor_defaults *processor, const char *model_type) {
    const size_t length = strlen(processor->model_type);
    return strncmp(model_type, processor->model_type, length) == 0 &&
           (model_type[length] == '\0' || model_type[length] == '_');
}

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
        if (*name != '\0' ? is_named(*out, name) : serves(*out, model_type)) {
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
static void read_sides(const json_t *size, int usual_side, int *width, int *height) {
    const bool is_list = json_is_array(size);
    *height = side_of(json_is_number(size) ? size : json_at(size, is_list ? "0" : "height"));
    *width = side_of(json_is_number(size) ? size : json_at(size, is_list ? "1" : "width"));
    if (size == NULL) {
        *width = *height = usual_side;
    }
}

/* The image is first resized to floor(side / crop_fraction), which must give `resized` again. So
 * the fraction is rounded down, to a number of digits that metadata keeps. */
static double crop_fraction_of(int side, int resized) {
    const double fraction = floor(1e9 * side / resized) / 1e9;
    return floor(side / fraction) == resized ? fraction : fraction - 1e-9;
}

/* 0 where the size is not that of the shorter side. */
static int shorter_side_of(const json_t *size, const processor_defaults *processor) {
    if (processor->size_is_shorter_side && (size == NULL || json_is_number(size))) {
        return size == NULL ? processor->size : side_of(size);
    }
    return side_of(json_object_get(size, "shortest_edge"));
}

/* For a processor that keeps the whole picture, whose size may then follow the image. */
static void read_uncropped(const json_t *config, const processor_defaults *processor,
                           preprocess_spec *spec) {
    const json_t *size = json_object_get(config, "size");
    const int shorter = shorter_side_of(size, processor);
    spec->crop_fraction = 1;
    if (shorter > 0) {
        spec->rule = RESIZE_SHORTER_SIDE;
        spec->width = spec->height = shorter;
        spec->longer_side_limit = side_of(json_object_get(size, "longest_edge"));
        if (processor->pads_batches && !json_is_object(size)) {
            const json_t *limit = json_object_get(config, "max_size");
            spec->longer_side_limit = limit == NULL ? DETR_LONGER_SIDE : side_of(limit);
        }
    } else if (json_is_number(json_object_get(size, "max_height"))) {
        spec->rule = RESIZE_FIT;
        spec->width = side_of(json_object_get(size, "max_width"));
        spec->height = side_of(json_object_get(size, "max_height"));
    } else {
        read_sides(size, processor->size, &spec->width, &spec->height);
        const int step = MAX(side_of(json_object_get(config, "ensure_multiple_of")), 1);
        if (switch_or(config, "keep_aspect_ratio", false)) {
            spec->rule = RESIZE_LEAST_CHANGE;
            spec->side_step = step > 1 ? step : 0;
        } else {
            spec->rule = RESIZE_STRETCH;
            spec->width = step * (int)rint((double)spec->width / step);
            spec->height = step * (int)rint((double)spec->height / step);
        }
    }
}

static pare_status read_geometry(const json_t *config, const processor_defaults *processor,
                                 preprocess_spec *spec, pare_error *error) {
    const json_t *size = json_object_get(config, "size");
    const int shorter = shorter_side_of(size, processor);
    if (strcmp(processor->name, "ConvNext") == 0 && shorter > 0) {
        const json_t *fraction = json_object_get(config, "crop_pct");
        spec->width = spec->height = shorter;
        spec->rule = shorter < CONVNEXT_STRETCHED_SIDE ? RESIZE_CENTER_CROP : RESIZE_STRETCH;
        spec->crop_fraction =
            json_is_number(fraction) ? json_number_value(fraction) : CONVNEXT_CROP_FRACTION;
        return PARE_OK;
    }
    if (!switch_or(config, "do_center_crop", processor->crop_size > 0)) {
        read_uncropped(config, processor, spec);
        return PARE_OK;
    }
    int width = shorter;
    int height = shorter;
    if (shorter == 0) {
        read_sides(size, processor->size, &width, &height);
    }
    read_sides(json_object_get(config, "crop_size"), processor->crop_size, &spec->width,
               &spec->height);
    if (MIN(MIN(width, height), MIN(spec->width, spec->height)) == 0 ||
        json_is_number(json_object_get(size, "longest_edge"))) {
        return error_set(error, PARE_UNSUPPORTED, "pare cannot crop to its size and crop_size");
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
static double channel_number(const json_t *config, const char *key, const double usual[3],
                             int channel, int channels) {
    const json_t *value = json_object_get(config, key);
    if (value == NULL && channels == 3) {
        return usual[channel];
    }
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
    const bool normalizes = !processor->takes_bgr_unnormalized &&
                            switch_or(config, "do_normalize", !processor->skips_normalizing);
    spec->is_bgr = processor->takes_bgr_unnormalized && spec->channels == 3 &&
                   switch_or(config, "do_flip_channel_order", true);
    for (int c = 0; c < MIN(spec->channels, 3); c++) {
        const double mean = normalizes
                                ? channel_number(config, "image_mean", processor->statistics->mean,
                                                 c, spec->channels)
                                : 0;
        const double deviation =
            normalizes ? channel_number(config, "image_std", processor->statistics->deviation, c,
                                        spec->channels)
                       : 1;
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
    if (!switch_or(config, "do_resize", true)) {
        return error_set(error, PARE_UNSUPPORTED, "its do_resize is false");
    }
    if (switch_or(config, "do_pad", processor->pads_batches) &&
        (!processor->pads_batches || json_is_object(json_object_get(config, "pad_size")))) {
        return error_set(error, PARE_UNSUPPORTED, "it pads images, by do_pad or pad_size");
    }
    TRY(read_geometry(config, processor, spec, error));
    spec->crop_rounds_down = spec->rule == RESIZE_CENTER_CROP || spec->rule == RESIZE_SQUASH;
    TRY(read_filter(config, processor, spec, error));
    TRY(read_normalization(config, processor, spec, error));
    return preprocess_check(spec, error);
}
