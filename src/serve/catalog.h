/* Which versions of which models are served. All of it may be called from any thread. */
#ifndef PARE_SERVE_CATALOG_H
#define PARE_SERVE_CATALOG_H

#include "serve/served_model.h"

typedef struct catalog catalog;

/* With a name, `path` is one model's file, which is its version 1; without, it is a repository.
 * Nothing is loaded yet. The arguments are borrowed. NULL when out of memory. */
catalog *catalog_create(const char *path, const char *name, const run_settings *settings);
void catalog_free(catalog *self);

/* Loads what is new or changed on disk, and only then retires what that replaces. What cannot be
 * loaded gets one warning, and leaves the rest as it was. */
pare_status catalog_refresh(catalog *self, pare_error *error);

/* The first refresh, which fails if there are models and none of them loads. */
pare_status catalog_start(catalog *self, pare_error *error);

/* The same for one model, which is tried again even if it has not changed. */
pare_status catalog_load(catalog *self, const char *name, pare_error *error);

/* The model then stays out until catalog_load. */
pare_status catalog_unload(catalog *self, const char *name, pare_error *error);

/* A version of 0 is the latest. The caller drops it. NULL when it is not served. */
served_model *catalog_find(catalog *self, const char *name, int64_t version);

/* Calls `visit` for every version that is known, and holds up any change meanwhile. `served` is
 * NULL for one that is not served, and then `reason` says why; version is 0 for a whole model. */
typedef void catalog_visitor(void *user, const char *name, int64_t version, served_model *served,
                             const char *reason);
void catalog_visit(catalog *self, catalog_visitor *visit, void *user);

/* Whether each model that was not unloaded has a version that is served. */
bool catalog_is_ready(catalog *self);

#endif
