/* Finds the fewest layers that must stay float for a quantized model to lose little enough, or the
 * most shortcuts that it can take. */
#ifndef PARE_QUANT_SEARCH_H
#define PARE_QUANT_SEARCH_H

#include "compiler/recording.h"
#include "quant/shortcuts.h"

typedef struct float_trial {
    bool *is_excluded;   /* By node index. */
    size_t float_count;  /* Of the layers that the search chose. */
    size_t narrow_count; /* Of the layers. */
    double drop;
} float_trial;

typedef struct float_search {
    /* Runs a candidate, and says how much worse it is than the float model. */
    pare_status (*measure)(void *user, const model *candidate, double *drop, pare_error *error);
    void *user;
    double drop_limit;
    recording exact; /* Borrowed. Of the float model on a few inputs, for the sensitivities. */

    /* By node index: each layer's own error. It stands in for the sensitivities of a very deep
     * model. */
    const double *layer_errors;

    /* The results, in the float model's arena. */
    float_trial *trials;
    size_t trial_count;
    size_t best; /* The trial that meets the limit with the fewest layers, or else comes nearest. */
    bool is_met;

    /* By node index: the relative error of the model's outputs when that layer alone is quantized.
     */
    double *sensitivities;
} float_search;

/* The choices were placed with `is_excluded`. At least one layer stays quantized in every trial. */
pare_status float_search_run(float_search *search, const model *subject,
                             const quant_choices *choices, const bool *is_excluded,
                             pare_error *error);

/* Takes as many of the list's first shortcuts as meet the limit, which the model does without them.
 * The trials are added to the search's, and `best` becomes the last that met it, if any did. */
pare_status shortcut_search_run(float_search *search, const model *subject,
                                const quant_choices *choices, const bool *is_excluded,
                                const shortcut_list *list, pare_error *error);

#endif
