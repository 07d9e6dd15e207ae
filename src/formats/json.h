/* Additions to jansson, for building and reading results. */
#ifndef PARE_FORMATS_JSON_H
#define PARE_FORMATS_JSON_H

#include "base/arena.h"
#include "base/error.h"

#include <jansson.h>

/* For json_dumps and its kin. With 15 digits, 0.936 does not become 0.93600000000000005. */
#define JSON_STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(15))

/* A string for a path or a name, in which bytes that are not UTF-8 become U+FFFD; null for NULL.
 * json_pack's "s" would fail on them, so pass this to its "o". NULL when out of memory. */
json_t *json_text(const char *text);

/* A real, or null for NaN and infinity, on which json_pack's "f" would fail. */
json_t *json_finite(double number);

json_t *json_integers(const int64_t *numbers, size_t count);

/* Appends an item, which it takes over. On failure *array is freed and becomes NULL, which a
 * later json_pack passes on, so a loop needs no check. */
void json_push(json_t **array, json_t *item);

/* The same for adding one object's members to another. */
void json_merge(json_t **object, json_t *members);

/* Follows keys and indices joined by dots, as in "latency_ms.median" or "layers.0.name".
 * NULL when there is nothing there. */
json_t *json_at(const json_t *root, const char *path);

/* These give "" or 0 when there is nothing there. */
const char *json_text_at(const json_t *root, const char *path);
double json_number_at(const json_t *root, const char *path);
long long json_integer_at(const json_t *root, const char *path);

/* A string's text, or a number or boolean as JSON spells it. NULL when out of memory. */
const char *json_scalar_text(const json_t *scalar, arena *memory);

/* As json_loadb and json_dumps, but a failed allocation always shows as one. */
pare_status json_parse(const char *text, size_t size, size_t flags, json_t **out,
                       pare_error *error);
char *json_write(const json_t *root, size_t flags);

/* For the text of a file. An error names it, and says that it is not `expected`. */
pare_status json_parse_file(const char *path, const char *expected, const char *text, size_t size,
                            json_t **out, pare_error *error);

/* Reads a file, which may start with a byte-order mark. */
pare_status json_read(const char *path, const char *expected, json_t **out, pare_error *error);

/* *out is NULL for a file that is missing or damaged. One that only cannot be read just now is an
 * error, lest the work that it vouches for be thrown away. */
pare_status json_read_record(const char *path, json_t **out, pare_error *error);

/* Writes a file atomically. A NULL root counts as out of memory. */
pare_status json_save(const json_t *root, const char *path, pare_error *error);

#endif
