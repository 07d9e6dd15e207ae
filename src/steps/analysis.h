/* The parts of `pare analyze`'s result beyond its table of layers. */
#ifndef PARE_STEPS_ANALYSIS_H
#define PARE_STEPS_ANALYSIS_H

#include "runtime/model.h"
#include "workflow/step.h"

/* Whether a node of an inferred graph does work that a listing should show. */
bool analysis_lists(const graph_node *node);
json_t *analysis_shape(const shape *dims);

/* SparseML's layer descriptions of an inferred graph. */
json_t *analysis_describe(const graph *network);

/* Reads what `analyze -o` saved, or SparseML's own {"descriptions": ...}, as a result. */
pare_status analysis_load(const char *path, json_t **result, pare_error *error);
pare_status analysis_save(json_t *result, const char *path, pare_error *error);

/* Sets *out to a new object. Reads "data", "subset", "strict", "levels" and "pattern". */
pare_status sensitivity_measure(step_call *call, model *subject, json_t **out, pare_error *error);
void sensitivity_render(const json_t *sensitivity, FILE *out);

/* 0 for a node that is no layer. */
int64_t analysis_filters(const graph_node *node);

/* A new object with "baseline", its totals, and "changes": for each layer of either, by its "name",
 * what it is "before" and "after", or null. */
json_t *analysis_compare(const json_t *analysis, const json_t *baseline);

#endif
