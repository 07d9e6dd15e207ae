/* Chooses the cuts that bring a model down to a share of its cost with the least error. */
#ifndef PARE_SEARCH_CUTS_H
#define PARE_SEARCH_CUTS_H

#include "search/candidate.h"
#include "search/sensitivity.h"

typedef struct cut_request {
    double share;
    cost_request costs;
    trial_cut_request sensitivities;

    const graph *original; /* Inferred; what the earlier rounds started from. */
    size_t image_count;    /* That training will have. */

    /* Above 1 where earlier rounds that used these levers have failed. */
    double block_penalty;
    double side_penalty;
} cut_request;

/* The model must own its constants. The names in *out live in `memory`. */
pare_status cuts_choose(model *subject, const cut_request *request, arena *memory, cut_choice *out,
                        pare_error *error);

#endif
