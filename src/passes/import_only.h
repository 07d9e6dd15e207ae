/* Operators that files may hold but graphs do not: each is rewritten into ordinary ones on import.
 * passes/import has the rules. */
#ifndef PARE_PASSES_IMPORT_ONLY_H
#define PARE_PASSES_IMPORT_ONLY_H

#include "ops/graph.h"

/* An ordinary operator or one of these; NULL when there is none. The standard domain is "". */
const op_def *import_find_operator(const char *domain, const char *type);

/* The name of each, without its domain and only once; NULL past the last. */
const char *import_only_name(size_t index);

#endif
