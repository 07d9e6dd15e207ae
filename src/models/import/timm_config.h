/* What timm says of a model: in the config.json beside its weights, or in a checkpoint. */
#ifndef PARE_MODELS_IMPORT_TIMM_CONFIG_H
#define PARE_MODELS_IMPORT_TIMM_CONFIG_H

#include "formats/tensor_file.h"
#include "models/families/architecture.h"

#include <jansson.h>

/* Starts as {0}, which says nothing. */
typedef struct timm_config {
    json_t *root;
    const char *architecture_name; /* Or NULL. */
    int width;                     /* Or 0. */
    int height;
} timm_config;

/* Refuses settings that would change the network without changing its tensors. */
pare_status timm_config_read(const char *path, timm_config *out, pare_error *error);

/* Adds what a file of weights says of itself, which counts for more than the file beside it. The
 * same settings are refused. */
pare_status timm_config_add_properties(timm_config *config, const tensor_file *weights,
                                       pare_error *error);

void timm_config_release(timm_config *config);

/* Whether it gives a mean or a deviation for the pixels. */
bool timm_config_has_normalization(const timm_config *config);

/* Sets what it gives of the resize rule, the normalization and the class names. Refuses what pare
 * cannot do exactly as timm does. */
pare_status timm_config_apply(const timm_config *config, size_t class_count, model *subject,
                              pare_error *error);

#endif
