/* Operators that files may hold but graphs do not: each is rewritten into ordinary ones on import.
 */
#ifndef PARE_PASSES_IMPORT_ONLY_H
#define PARE_PASSES_IMPORT_ONLY_H

#include "ops/graph.h"

/* An ordinary operator or one of these; NULL when there is none. The standard domain is "". */
const op_def *import_find_operator(const char *domain, const char *type);

/* The name of each, without its domain; NULL past the last. */
const char *import_only_name(size_t index);

/* Does nothing to a node of an ordinary operator. */
pare_status import_expand(graph *network, graph_node *node, pare_error *error);

#endif
