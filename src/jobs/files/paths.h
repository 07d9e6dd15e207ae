/* Resolves and compares paths. */
#ifndef PARE_JOBS_FILES_PATHS_H
#define PARE_JOBS_FILES_PATHS_H

#include "data/listing.h"

/* The absolute path without links, "." or "..". Its end need not exist yet. */
pare_status path_resolve(const char *path, arena *memory, const char **out, pare_error *error);

/* For resolved paths: whether the path is the folder, or lies beneath it. */
bool path_is_within(const char *path, const char *folder);

/* "a/pipeline.run" for "a/pipeline.yaml". NULL when out of memory. */
const char *path_default_run_folder(const char *pipeline_path, arena *memory);

#endif
