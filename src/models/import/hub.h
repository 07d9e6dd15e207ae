/* Files from the Hugging Face hub, through a cache. */
#ifndef PARE_MODELS_IMPORT_HUB_H
#define PARE_MODELS_IMPORT_HUB_H

#include "base/file.h"

/* Whether it reads "owner/model" or "owner/model@revision". */
bool hub_name_is_valid(const char *name);

/* Gives the path of a model's file in the cache. The hub is asked only when the cache has no
 * intact copy. */
pare_status hub_fetch(const char *name, const char *file_name, int64_t byte_limit,
                      char path[PATH_MAX], pare_error *error);

#endif
