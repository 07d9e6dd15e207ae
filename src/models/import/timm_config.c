/* Reads timm's configurations. */
#include "models/import/timm_config.h"

#include "formats/json.h"

#include <stdio.h>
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

bool word_is_among(const char *word, const char *const *words) {
    for (; *words != NULL; words++) {
        if (strcmp(word, *words) == 0) {
            return true;
        }
    }
    return false;
}

const char *timm_config_pooling(const timm_config *config) {
    return text_setting(config, "global_pool",
                        json_string_value(json_at(config->root, "model_args.global_pool")));
}

pare_status timm_config_check(const timm_config *config, const char *const *poolings,
                              const char *const *arguments, pare_error *error) {
    const char *pooling = timm_config_pooling(config);
    if (pooling != NULL && !word_is_among(pooling, poolings)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare cannot build its global_pool '%s'; export the model as ONNX",
                         pooling);
    }
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(config->root, "model_args"), key, value) {
        if (!word_is_among(key, NAMES("num_classes", "in_chans")) &&
            !word_is_among(key, arguments) && strstr(key, "_drop_") == NULL &&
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

static void read_summary(timm_config *config) {
    config->architecture_name = text_setting(config, "architecture", NULL);
    config->height = side_at(setting(config, "input_size"), 1);
    config->width = side_at(setting(config, "input_size"), 2);
}

timm_config timm_config_of(json_t *root) {
    timm_config config = {.root = root};
    read_summary(&config);
    return config;
}

pare_status timm_config_read(const char *path, timm_config *out, pare_error *error) {
    json_t *root = NULL;
    const pare_status status = json_read(path, "JSON", &root, error);
    *out = timm_config_of(root);
    return status;
}

/* Where checkpoints keep what config.json has. "args" are the options of the training script:
 * timm's, torchvision's, or that of PyTorch's ImageNet example. "hyper_parameters" is Lightning's.
 */
static const struct {
    const char *property;
    const char *key;
} saved_settings[] = {
    {"arch", "architecture"},
    {"architecture", "architecture"},
    {"model_name", "architecture"},
    {"args.arch", "architecture"},
    {"args.model", "architecture"},
    {"hyper_parameters.arch", "architecture"},
    {"hyper_parameters.model_name", "architecture"},
    {"args.gp", "global_pool"},
    {"args.mean", "mean"},
    {"args.std", "std"},
    {"args.interpolation", "interpolation"},
    {"args.crop_pct", "crop_pct"},
    {"args.input_size", "input_size"},
};

/* NULL for a property that says nothing of the network or its input. */
static const char *key_of_property(const char *name) {
    for (size_t i = 0; i < ARRAY_COUNT(saved_settings); i++) {
        if (strcmp(name, saved_settings[i].property) == 0) {
            return saved_settings[i].key;
        }
    }
    /* A whole module of timm's carries its configuration along. */
    static const char section[] = "pretrained_cfg.";
    const char *found = strstr(name, section);
    return found == NULL ? NULL : found + strlen(section);
}

/* Creates the object if it is not there yet. NULL when out of memory. */
static json_t *section_of(json_t *root, const char *name) {
    if (!json_is_object(json_object_get(root, name))) {
        json_object_set_new(root, name, json_object());
    }
    return json_object_get(root, name);
}

/* False when out of memory. */
static bool add_property(json_t *root, const tensor_file_property *property) {
    static const char extra[] = "args.model_kwargs.";
    json_t *settings = section_of(root, "pretrained_cfg");
    const char *name = property->key;
    const char *key = key_of_property(name);
    json_t *value = json_loads(property->value, JSON_DECODE_ANY, NULL);
    value = value != NULL ? value : json_text(property->value);
    if (strcmp(name, "args.img_size") == 0) {
        return json_object_set_new(settings, "input_size",
                                   json_pack("[i, O, o]", 3, value, value)) == 0;
    }
    if (strncmp(name, extra, strlen(extra)) == 0 || strcmp(name, "args.bn_eps") == 0) {
        return json_object_set_new_nocheck(section_of(root, "model_args"), strrchr(name, '.') + 1,
                                           value) == 0;
    }
    /* An option that the script was not given may be saved as empty text. */
    if (key == NULL || property->value[0] == '\0') {
        json_decref(value);
        return true;
    }
    return json_object_set_new_nocheck(settings, key, value) == 0;
}

pare_status timm_config_add_properties(timm_config *config, const tensor_file *weights,
                                       pare_error *error) {
    if (!json_is_object(config->root)) {
        json_decref(config->root);
        config->root = json_object();
    }
    for (size_t i = 0; i < weights->property_count; i++) {
        if (!add_property(config->root, &weights->properties[i])) {
            return error_out_of_memory(error);
        }
    }
    read_summary(config);
    return PARE_OK;
}

bool timm_config_has_normalization(const timm_config *config) {
    return json_array_size(setting(config, "mean")) + json_array_size(setting(config, "std")) > 0;
}

void timm_config_release(timm_config *config) {
    json_decref(config->root);
    *config = (timm_config){0};
}

static pare_status apply_resizing(const timm_config *config, preprocess_spec *spec,
                                  pare_error *error) {
    const char *filter = text_setting(config, "interpolation", "bilinear");
    if (strcmp(filter, "bicubic") == 0) {
        spec->filter = FILTER_BICUBIC;
    } else if (strcmp(filter, "nearest") == 0) {
        spec->filter = FILTER_NEAREST;
    } else if (strcmp(filter, "bilinear") != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare has no '%s' interpolation; if bilinear, bicubic or nearest will do, "
                         "write that in its place",
                         filter);
    }
    if (json_is_number(setting(config, "crop_pct"))) {
        spec->rule = RESIZE_CENTER_CROP;
        spec->crop_fraction = json_number_value(setting(config, "crop_pct"));
    }
    const char *mode = text_setting(config, "crop_mode", "center");
    if (strcmp(mode, "squash") == 0) {
        spec->rule = spec->crop_fraction == 1 ? RESIZE_STRETCH : RESIZE_SQUASH;
    } else if (strcmp(mode, "center") != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare has no crop_mode '%s'; if center or squash will do, write that in "
                         "its place",
                         mode);
    }
    return PARE_OK;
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

static pare_status apply_normalization(const timm_config *config, preprocess_spec *spec,
                                       pare_error *error) {
    const json_t *means = setting(config, "mean");
    const json_t *deviations = setting(config, "std");
    for (int c = 0; c < spec->channels; c++) {
        if (json_array_size(means) > 0) {
            spec->mean[c] = (float)(255 * channel_value(means, c, spec->channels));
        }
        if (json_array_size(deviations) > 0) {
            spec->scale[c] = (float)(1 / (255 * channel_value(deviations, c, spec->channels)));
        }
        if (spec->mean[c] > 255) {
            return error_set(error, PARE_BAD_FILE,
                             "its mean is brighter than white, which timm counts as 1");
        }
    }
    return PARE_OK;
}

static pare_status apply_class_names(const timm_config *config, size_t class_count, model *subject,
                                     pare_error *error) {
    const json_t *list = setting(config, "label_names");
    if (list == NULL || json_is_null(list) || class_count == 0) {
        return PARE_OK;
    }
    const char **names = arena_allocate(&subject->graph->memory, class_count, sizeof *names);
    if (names == NULL) {
        return error_out_of_memory(error);
    }
    /* They are a list, or a map from each class's number. */
    bool is_whole = json_array_size(list) + json_object_size(list) == class_count;
    for (size_t i = 0; i < class_count && is_whole; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        names[i] = json_string_value(json_at(list, number));
        is_whole = names[i] != NULL;
    }
    if (!is_whole) {
        return error_set(error, PARE_BAD_FILE,
                         "label_names does not name the %zu classes of the weights; correct it or "
                         "take it out",
                         class_count);
    }
    return model_set_classes(subject, names, class_count, error);
}

pare_status timm_config_apply(const timm_config *config, size_t class_count, model *subject,
                              pare_error *error) {
    preprocess_spec *spec = &subject->preprocess;
    TRY(apply_resizing(config, spec, error));
    TRY(apply_normalization(config, spec, error));
    TRY(preprocess_check(spec, error) == PARE_OK ? PARE_OK : PARE_BAD_FILE);
    return apply_class_names(config, class_count, subject, error);
}
