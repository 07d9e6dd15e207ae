/* Blueoil's short YAML. A configuration is a flat JSON object with keys such as "trainer.epochs",
 * whose values are checked already. */
#ifndef PARE_COMPAT_BLUEOIL_CONFIGURATION_H
#define PARE_COMPAT_BLUEOIL_CONFIGURATION_H

#include "formats/json.h"
#include "jobs/low_bit.h"
#include "models/families/architecture.h"

#define CONFIGURATION_NAME "config.yaml"

/* Merges a file over the configuration. */
pare_status configuration_merge_file(json_t *settings, const char *path, pare_error *error);

/* What a network's name stands for. */
typedef struct network_choice {
    const architecture *design;
    const char *task;
    bool is_quantized;
} network_choice;

/* Adds the defaults, and checks that the values go together. */
pare_status configuration_complete(json_t *settings, network_choice *out, pare_error *error);

pare_status configuration_save(const json_t *settings, const char *path, pare_error *error);

static inline const char *setting_text(const json_t *settings, const char *key) {
    return json_string_value(json_object_get(settings, key));
}

static inline double setting_number(const json_t *settings, const char *key) {
    return json_number_value(json_object_get(settings, key));
}

/* 0 for the height, 1 for the width. */
static inline int setting_side(const json_t *settings, size_t axis) {
    return (int)json_integer_value(
        json_array_get(json_object_get(settings, "common.image_size"), axis));
}

low_bit_request configuration_low_bit(const json_t *settings, const network_choice *network);

/* A new object with the options of `pare train`, all but the paths. */
json_t *configuration_train_options(const json_t *settings, const network_choice *network);

#endif
