/* The layout of a SparseML recipe file: front matter, stages and lists of modifiers. */
#ifndef PARE_RECIPE_DOCUMENT_H
#define PARE_RECIPE_DOCUMENT_H

#include "formats/json.h"

/* Sets *modifiers to a new array of {"type", "line", "fields"}, in which no variable is left.
 * `arguments` are the overrides, or NULL. An error starts with "path:line". */
pare_status document_read(const char *path, const char *arguments, json_t **modifiers,
                          pare_error *error);

/* Writes such an array as a recipe. */
pare_status document_write(const json_t *modifiers, const char *path, pare_error *error);

#endif
