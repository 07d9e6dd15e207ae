/* Checks each setting as it is read. */
#include "models/import/config_reader.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    layer_function function;
} activation_names[] = {
    {"relu", LAYER_RELU},
    {"relu6", LAYER_RELU6},
    {"silu", LAYER_SILU},
    {"swish", LAYER_SILU},
    {"hardswish", LAYER_HARD_SWISH},
    {"gelu", LAYER_GELU},
    {"gelu_python", LAYER_GELU},
    {"gelu_new", LAYER_GELU_BY_TANH},
    {"gelu_fast", LAYER_GELU_BY_TANH},
    {"gelu_pytorch_tanh", LAYER_GELU_BY_TANH},
    {"gelu_tanh", LAYER_GELU_BY_TANH},
    {"quick_gelu", LAYER_QUICK_GELU},
};

/* NULL for one that is absent or null. */
static const json_t *find(const config_reader *reader, const char *key) {
    const json_t *value = json_at(reader->root, key);
    return json_is_null(value) ? NULL : value;
}

static void fail(config_reader *reader, pare_status status, const char *key, const char *remark) {
    if (reader->status != PARE_OK) {
        return;
    }
    const json_t *value = find(reader, key);
    char *text = value == NULL ? NULL : json_write(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    reader->status = error_set(reader->error, status, "its '%s' is %.80s, %s", key,
                               text == NULL ? "not given" : text, remark);
    free(text);
}

void config_refuse(config_reader *reader, const char *key) {
    fail(reader, PARE_UNSUPPORTED, key, "which pare does not build; export the model as ONNX");
}

int config_count(config_reader *reader, const char *key, int fallback, int limit) {
    const json_t *value = find(reader, key);
    const json_int_t count = value == NULL ? fallback : json_integer_value(value);
    if (value != NULL && (count < 1 || count > limit)) {
        char remark[64];
        snprintf(remark, sizeof remark, "not a whole number from 1 to %d", limit);
        fail(reader, PARE_BAD_FILE, key, remark);
        return fallback;
    }
    return (int)count;
}

float config_fraction(config_reader *reader, const char *key, float fallback) {
    const json_t *value = find(reader, key);
    const double number = json_number_value(value);
    const bool is_right = number > 0 && number < 1 && (float)number > 0;
    if (value != NULL && !is_right) {
        fail(reader, PARE_BAD_FILE, key, "not a number between 0 and 1");
    }
    return is_right ? (float)number : fallback;
}

bool config_switch(config_reader *reader, const char *key, bool fallback) {
    const json_t *value = find(reader, key);
    if (value != NULL && !json_is_boolean(value)) {
        fail(reader, PARE_BAD_FILE, key, "not true or false");
    }
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

int config_choice(config_reader *reader, const char *key, const char *const *choices) {
    for (int i = 0; choices[i] != NULL; i++) {
        if (find(reader, key) == NULL || strcmp(json_text_at(reader->root, key), choices[i]) == 0) {
            return i;
        }
    }
    config_refuse(reader, key);
    return 0;
}

layer_function config_activation(config_reader *reader, const char *key, layer_function fallback) {
    for (size_t i = 0; i < ARRAY_COUNT(activation_names); i++) {
        if (strcmp(json_text_at(reader->root, key), activation_names[i].name) == 0) {
            return activation_names[i].function;
        }
    }
    if (find(reader, key) != NULL) {
        config_refuse(reader, key);
    }
    return fallback;
}

int config_head_count(config_reader *reader, const char *key, int fallback, int width) {
    const int count = config_count(reader, key, fallback, CONFIG_WIDTH_LIMIT);
    if (width % count != 0) {
        fail(reader, PARE_BAD_FILE, key, "so the heads do not divide the width");
    }
    return count;
}
