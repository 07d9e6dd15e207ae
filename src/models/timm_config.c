/* Reads timm's config.json. */
#include "models/timm_config.h"

#include "base/log.h"
#include "formats/json.h"

#include <stdlib.h>
#include <string.h>

/* Files from before timm 0.9 have these settings at the top. */
static json_t *setting(const timm_config *config, const char *key) {
    json_t *value = json_object_get(json_object_get(config->root, "pretrained_cfg"), key);
    return value != NULL ? value : json_object_get(config->root, key);
}

static const char *text_setting(const timm_config *config, const char *key, const char *fallback) {
    const char *text = json_string_value(setting(config, key));
    return text == NULL ? fallback : text;
}

static pare_status check_network(const timm_config *config, pare_error *error) {
    const char *pooling = text_setting(config, "global_pool", "avg");
    if (strcmp(pooling, "avg") != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare cannot build its global_pool '%s'; export the model as ONNX",
                         pooling);
    }
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(config->root, "model_args"), key, value) {
        if (strcmp(key, "num_classes") != 0 && strcmp(key, "in_chans") != 0 &&
            strncmp(key, "drop_", strlen("drop_")) != 0) {
            return error_set(error, PARE_UNSUPPORTED,
                             "pare cannot build its model_args '%s'; export the model as ONNX",
                             key);
        }
    }
    return PARE_OK;
}

static int side_at(const json_t *input_size, size_t index) {
    json_int_t side = json_integer_value(json_array_get(input_size, index));
    return (int)CLAMP(side, 0, INT32_MAX);
}

pare_status timm_config_read(const char *path, timm_config *out, pare_error *error) {
    *out = (timm_config){0};
    TRY(json_read(path, "JSON", &out->root, error));
    pare_status status = check_network(out, error);
    if (status != PARE_OK) {
        timm_config_release(out);
        return error_prepend(error, status, "cannot read '%s'", path);
    }
    out->architecture_name = json_string_value(json_object_get(out->root, "architecture"));
    out->height = side_at(setting(out, "input_size"), 1);
    out->width = side_at(setting(out, "input_size"), 2);
    return PARE_OK;
}

void timm_config_release(timm_config *config) {
    json_decref(config->root);
    *config = (timm_config){0};
}

static void apply_resizing(const timm_config *config, preprocess_spec *spec) {
    const char *filter = text_setting(config, "interpolation", "bilinear");
    spec->filter = strcmp(filter, "bilinear") == 0  ? FILTER_BILINEAR
                   : strcmp(filter, "nearest") == 0 ? FILTER_NEAREST
                                                    : FILTER_BICUBIC;
    if (spec->filter == FILTER_BICUBIC && strcmp(filter, "bicubic") != 0) {
        log_warning("pare has no '%s' interpolation, and uses bicubic", filter);
    }
    if (json_is_number(setting(config, "crop_pct"))) {
        spec->rule = RESIZE_CENTER_CROP;
        spec->crop_fraction = json_number_value(setting(config, "crop_pct"));
    }
    const char *mode = text_setting(config, "crop_mode", "center");
    if (strcmp(mode, "squash") == 0 && spec->crop_fraction == 1) {
        spec->rule = RESIZE_STRETCH;
    } else if (strcmp(mode, "center") != 0) {
        log_warning("pare has no '%s' crop, and takes the centre", mode);
    }
}

/* One number serves every channel, and a grey model takes the average of three. */
static double channel_value(const json_t *list, int channel, int channels) {
    size_t count = json_array_size(list);
    if (count == (size_t)channels) {
        return json_number_value(json_array_get(list, channel));
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += json_number_value(json_array_get(list, i));
    }
    return sum / (double)count;
}

static void apply_normalization(const timm_config *config, preprocess_spec *spec) {
    const json_t *means = setting(config, "mean");
    const json_t *deviations = setting(config, "std");
    for (int c = 0; c < spec->channels; c++) {
        if (json_array_size(means) > 0) {
            spec->mean[c] = (float)(255 * channel_value(means, c, spec->channels));
        }
        if (json_array_size(deviations) > 0) {
            spec->scale[c] = (float)(1 / (255 * channel_value(deviations, c, spec->channels)));
        }
    }
}

static pare_status apply_class_names(const timm_config *config, size_t class_count, model *subject,
                                     pare_error *error) {
    const json_t *list = setting(config, "label_names");
    if (list == NULL || json_is_null(list)) {
        return PARE_OK;
    }
    const char **names = calloc(class_count, sizeof *names);
    if (names == NULL) {
        return error_out_of_memory(error);
    }
    bool is_whole = json_array_size(list) == class_count;
    for (size_t i = 0; i < class_count && is_whole; i++) {
        names[i] = json_string_value(json_array_get(list, i));
        is_whole = names[i] != NULL;
    }
    pare_status status = is_whole ? model_set_classes(subject, names, class_count, error) : PARE_OK;
    if (!is_whole) {
        log_warning("label_names is not a list of %zu names, so it is left out", class_count);
    }
    free(names);
    return status;
}

pare_status timm_config_apply(const timm_config *config, size_t class_count, model *subject,
                              pare_error *error) {
    apply_resizing(config, &subject->preprocess);
    apply_normalization(config, &subject->preprocess);
    if (preprocess_check(&subject->preprocess, error) != PARE_OK) {
        return error_prepend(error, PARE_BAD_FILE, "its config.json cannot be followed");
    }
    return apply_class_names(config, class_count, subject, error);
}
