/* How the user has set up the Hugging Face hub: the variables and files of huggingface_hub. */
#ifndef PARE_MODELS_IMPORT_HUB_SETTINGS_H
#define PARE_MODELS_IMPORT_HUB_SETTINGS_H

#include "base/file.h"

typedef struct hub_settings {
    const char *endpoint;
    char shared_cache[PATH_MAX]; /* huggingface_hub's. */
    char own_cache[PATH_MAX];
    char token[8192]; /* Or "". */
    bool is_offline;
} hub_settings;

pare_status hub_settings_read(hub_settings *out, pare_error *error);

#endif
