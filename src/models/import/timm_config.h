/* What timm says of a model: in the config.json beside its weights, or in a checkpoint. */
#ifndef PARE_MODELS_IMPORT_TIMM_CONFIG_H
#define PARE_MODELS_IMPORT_TIMM_CONFIG_H

#include "formats/tensor_file.h"
#include "models/families/architecture.h"

#include <jansson.h>

/* Where a configuration has no crop_pct. */
#define TIMM_CROP_FRACTION 0.875

/* Starts as {0}, which says nothing. */
typedef struct timm_config {
    json_t *root;
    const char *architecture_name; /* Or NULL. */
    int width;                     /* Or 0. */
    int height;
} timm_config;

/* Takes the JSON over. */
timm_config timm_config_of(json_t *root);

pare_status timm_config_read(const char *path, timm_config *out, pare_error *error);

/* Adds what a file of weights says of itself, which counts for more than the file beside it. */
pare_status timm_config_add_properties(timm_config *config, const tensor_file *weights,
                                       pare_error *error);

/* NULL when it names none. */
const char *timm_config_pooling(const timm_config *config);

/* Refuses settings that would change the network without changing its tensors: a pooling or one of
 * model_args that is not among these NAMES. */
pare_status timm_config_check(const timm_config *config, const char *const *poolings,
                              const char *const *arguments, pare_error *error);

/* Whether a list of NAMES has the word. */
bool word_is_among(const char *word, const char *const *words);

void timm_config_release(timm_config *config);

/* Whether it gives a mean or a deviation for the pixels. */
bool timm_config_has_normalization(const timm_config *config);

/* Sets what it gives of the resize rule, the normalization and the class names. Refuses what pare
 * cannot do exactly as timm does. */
pare_status timm_config_apply(const timm_config *config, size_t class_count, model *subject,
                              pare_error *error);

#endif
