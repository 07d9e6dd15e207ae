/* Chooses the cuts that bring a model down to a share of its cost with the least error. */
#ifndef PARE_SEARCH_PLAN_H
#define PARE_SEARCH_PLAN_H

#include "formats/json.h"
#include "search/sensitivity.h"

typedef struct plan_request {
    double share;
    cost_request costs;
    sensitivity_request sensitivities;

    const graph *original; /* Inferred; what the earlier rounds started from. */
    size_t image_count;    /* That training will have. */

    /* Above 1 where earlier rounds that used these levers have failed. */
    double block_penalty;
    double side_penalty;
} plan_request;

/* Sets *out to a new object: the "share" that the table predicts, "cut" with options for `pare
 * prune` unless it has nothing to do, and any smaller "size" to train at. The model must own its
 * constants. */
pare_status cut_plan_make(model *subject, const plan_request *request, json_t **out,
                          pare_error *error);

#endif
