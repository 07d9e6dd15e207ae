/* The networks that timm's names stand for, beyond the built-in architectures. */
#ifndef PARE_MODELS_IMPORT_TIMM_NETWORKS_H
#define PARE_MODELS_IMPORT_TIMM_NETWORKS_H

#include "models/families/configured.h"
#include "models/import/timm_config.h"

/* Whether a name without its tag is of ViT's, MobileNetV3's or MobileNetV4's family. */
bool timm_network_is_known(const char *name);

/* For such a name. Refuses a variant or a setting that pare does not build. */
pare_status timm_network_read(const char *name, const timm_config *config, configured_network *out,
                              pare_error *error);

#endif
