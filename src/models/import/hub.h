/* Files from the Hugging Face hub, through the cache that huggingface_hub keeps. */
#ifndef PARE_MODELS_IMPORT_HUB_H
#define PARE_MODELS_IMPORT_HUB_H

#include "models/import/hub_settings.h"

#define HUB_CONFIG_NAME "config.json"
#define HUB_WEIGHTS_NAME "model.safetensors"
#define HUB_CONFIG_BYTE_LIMIT (16 << 20)

/* Whether it reads "owner/model" or "owner/model@revision". */
bool hub_name_is_valid(const char *name);

/* Whether text that is given as a model is meant as such a name, and is no mistyped path from the
 * folder: nothing has that path, it has no extension of a model's file, and no folder has the
 * owner's name. A revision settles the last two. */
bool hub_name_is_meant(const char *folder, const char *text);

/* One version of a model's files. */
typedef struct hub_snapshot {
    hub_settings settings;
    const char *name;
    int model_length; /* Of the name without its revision. */
    const char *revision;
    char commit[41];           /* "" from a mirror that names none. */
    char repository[PATH_MAX]; /* In the shared cache. */
    char own_folder[PATH_MAX]; /* For what pare makes of this version. */
} hub_snapshot;

/* Asks which commit the revision is at. The cache answers if the hub cannot, or must not. The name
 * must outlive the snapshot. */
pare_status hub_open(const char *name, hub_snapshot *out, pare_error *error);

bool hub_has_cached(const hub_snapshot *snapshot, const char *file_name);

/* Gives the path of a file in the cache, and downloads it unless an intact copy is there. A file
 * that the model lacks is a failure that also sets *is_absent. */
pare_status hub_fetch(const hub_snapshot *snapshot, const char *file_name, int64_t byte_limit,
                      char path[PATH_MAX], bool *is_absent, pare_error *error);

#endif
