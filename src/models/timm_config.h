/* The config.json that timm publishes beside a model's weights. */
#ifndef PARE_MODELS_TIMM_CONFIG_H
#define PARE_MODELS_TIMM_CONFIG_H

#include "models/architecture.h"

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
void timm_config_release(timm_config *config);

/* Sets what the file gives of the resize rule, the normalization and the class names. */
pare_status timm_config_apply(const timm_config *config, size_t class_count, model *subject,
                              pare_error *error);

#endif
