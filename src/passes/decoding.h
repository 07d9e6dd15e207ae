/* Puts a detector's decoding into its graph, for runtimes that do not know its default boxes. */
#ifndef PARE_PASSES_DECODING_H
#define PARE_PASSES_DECODING_H

#include "runtime/model.h"

/* The outputs become "boxes" [N, boxes, 4], corners as shares of the input's sides, and "scores"
 * [N, classes, boxes]. With suppression, each row of "selected" [K, 3] is an image, a class and a
 * box. The model must be inferred, and is inferred again. */
pare_status pass_add_decoding(model *subject, bool suppresses, pare_error *error);

/* Appends a Slice of axis 1. */
graph_value *take_rows(graph *network, const char *name, graph_value *x, int64_t first,
                       int64_t end);

#endif
