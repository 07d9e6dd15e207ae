/* Lists of names as Python prints them, which is how Ultralytics stores a model's classes. */
#ifndef PARE_FORMATS_PYTHON_LITERAL_H
#define PARE_FORMATS_PYTHON_LITERAL_H

#include "base/arena.h"
#include "base/error.h"

/* Reads "{0: 'cat', 1: 'dog'}" or "['cat', 'dog']" into `memory`. A dictionary's keys may come in
 * any order, but must be 0 to count - 1. */
pare_status python_names_parse(const char *text, arena *memory, const char ***names, size_t *count,
                               pare_error *error);

/* Spells the names as such a dictionary. NULL when out of memory. */
const char *python_names_format(const char *const *names, size_t count, arena *memory);

#endif
