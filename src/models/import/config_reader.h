/* Reads the settings of a network from JSON, and refuses a wrong one by its key. */
#ifndef PARE_MODELS_IMPORT_CONFIG_READER_H
#define PARE_MODELS_IMPORT_CONFIG_READER_H

#include "formats/json.h"
#include "models/families/layers.h"

#define CONFIG_WIDTH_LIMIT 65536
#define CONFIG_DEPTH_LIMIT 256

/* Starts as {root, error}. The first failure is kept, so reading needs no check at each call. A key
 * is a path, as for json_at. One that is absent or null gives the fallback, as a wrong one does. */
typedef struct config_reader {
    const json_t *root;
    pare_error *error;
    pare_status status;
} config_reader;

/* From 1 to the limit. */
int config_count(config_reader *reader, const char *key, int fallback, int limit);

/* Above 0 and below 1. */
float config_fraction(config_reader *reader, const char *key, float fallback);

bool config_switch(config_reader *reader, const char *key, bool fallback);

/* The index into a list of NAMES, whose first is the fallback. */
int config_choice(config_reader *reader, const char *key, const char *const *choices);

/* By transformers' or timm's name for it. */
layer_function config_activation(config_reader *reader, const char *key, layer_function fallback);

/* Refuses a count of attention heads that does not divide the width. */
int config_head_count(config_reader *reader, const char *key, int fallback, int width);

/* Refuses the value of this key, as something that pare does not build. */
void config_refuse(config_reader *reader, const char *key);

#endif
