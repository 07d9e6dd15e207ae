/* The tensors by whose error a changed model is best judged. They are its outputs, except that:
 *   - An output that joins several parts counts part by part. A detector's boxes in pixels would
 *     otherwise drown its scores.
 *   - An output that is sorted or picked by its scores counts as it is before that, since a small
 *     error puts its rows in another order. */
#ifndef PARE_COMPILER_JUDGED_TENSORS_H
#define PARE_COMPILER_JUDGED_TENSORS_H

#include "ops/graph.h"

typedef struct judged_tensors {
    const char **names;
    bool *is_probability; /* It comes from a Sigmoid. */
    size_t count;
} judged_tensors;

/* For an inferred graph, in whose arena the result lives. Only tensors that `changed` has too are
 * chosen. */
pare_status judged_tensors_find(graph *network, const graph *changed, judged_tensors *out,
                                pare_error *error);

#endif
