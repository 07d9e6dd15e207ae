/* The search for the layers that must stay float. Ranks the layers by sensitivity, finds by
 * doubling and halving how many of the first must stay float, and then tries to do without each of
 * those. */
#include "quant/search.h"

#include "base/log.h"
#include "quant/quantize.h"

#include <string.h>

/* Measuring a layer's sensitivity, or trying to do without it, costs a run of the whole model. Past
 * so many layers that would take hours. */
#define LAYER_BY_LAYER_LIMIT 400

typedef struct searcher {
    float_search *search;
    const model *subject;
    const quant_choices *choices;
    size_t node_count;
    size_t *layers; /* Node indices, the most sensitive first. */
    size_t layer_count;
    bool *is_excluded; /* For the next trial. */
    progress bar;
} searcher;

static pare_status measure_alone(searcher *job, size_t layer, pare_error *error) {
    if (job->layer_count > LAYER_BY_LAYER_LIMIT) {
        job->search->sensitivities[layer] = job->search->layer_errors[layer];
        return PARE_OK;
    }
    for (size_t i = 0; i < job->layer_count; i++) {
        job->is_excluded[job->layers[i]] = job->layers[i] != layer;
    }
    model candidate;
    output_difference worst = {0};
    pare_status status =
        quant_assemble_copy(job->subject, job->choices, job->is_excluded, &candidate, error);
    if (status == PARE_OK) {
        status = recording_compare(&job->search->exact, &candidate, &worst, error);
    }
    model_release(&candidate);
    job->search->sensitivities[layer] = difference_relative(&worst);
    return status;
}

static pare_status rank_layers(searcher *job, pare_error *error) {
    const float_search *search = job->search;
    progress_start(&job->bar, "measuring layers", 0, (int64_t)job->layer_count);
    pare_status status = PARE_OK;
    for (size_t i = 0; i < job->layer_count && status == PARE_OK; i++) {
        status = measure_alone(job, job->layers[i], error);
        progress_update(&job->bar, (int64_t)i + 1, NULL);
    }
    progress_finish(&job->bar);
    for (size_t i = 1; i < job->layer_count; i++) {
        const size_t layer = job->layers[i];
        size_t place = i;
        for (; place > 0 &&
               search->sensitivities[job->layers[place - 1]] < search->sensitivities[layer];
             place--) {
            job->layers[place] = job->layers[place - 1];
        }
        job->layers[place] = layer;
    }
    return status;
}

static bool meets_limit(const float_search *search, const float_trial *trial) {
    /* A drop of exactly the limit must not fail by a rounding error. */
    return trial->drop <= search->drop_limit + 1e-9;
}

/* Adds a trial of the choices as they are. */
static pare_status measure_trial(float_search *search, const model *subject,
                                 const quant_choices *choices, const bool *is_excluded,
                                 pare_error *error) {
    graph *network = subject->graph;
    float_trial trial = {.is_excluded = arena_copy(&network->memory, is_excluded,
                                                   network->node_count, sizeof(bool))};
    for (size_t i = 0; i < network->node_count; i++) {
        if (choices->layers[i].integers != NULL) {
            trial.float_count += is_excluded[i];
            trial.narrow_count += layer_is_narrow(choices, network->nodes[i]);
        }
    }
    search->trials =
        arena_grow(&network->memory, search->trials, search->trial_count, sizeof trial);
    TRY(graph_check(network, error));
    model candidate;
    pare_status status = quant_assemble_copy(subject, choices, is_excluded, &candidate, error);
    if (status == PARE_OK) {
        status = search->measure(search->user, &candidate, &trial.drop, error);
    }
    model_release(&candidate);
    search->trials[search->trial_count++] = trial;

    return status;
}

static pare_status run_trial(searcher *job, bool *is_met, pare_error *error) {
    float_search *search = job->search;
    TRY(measure_trial(search, job->subject, job->choices, job->is_excluded, error));
    const float_trial *trial = &search->trials[search->trial_count - 1];
    const float_trial *best = &search->trials[search->best];
    *is_met = meets_limit(search, trial);
    if (meets_limit(search, best) ? *is_met && trial->float_count < best->float_count
                                  : trial->drop < best->drop) {
        search->best = search->trial_count - 1;
    }
    search->is_met |= *is_met;
    progress_update(&job->bar, (int64_t)search->trial_count, NULL);
    return PARE_OK;
}

static pare_status try_first(searcher *job, size_t count, bool *is_met, pare_error *error) {
    for (size_t i = 0; i < job->layer_count; i++) {
        job->is_excluded[job->layers[i]] = i < count;
    }
    return run_trial(job, is_met, error);
}

static pare_status search_counts(searcher *job, pare_error *error) {
    size_t too_few = 0;
    size_t enough = 0;
    bool is_met;
    TRY(try_first(job, 0, &is_met, error));
    while (!is_met && enough + 1 < job->layer_count) {
        too_few = enough;
        enough = CLAMP(2 * enough, 1, job->layer_count - 1);
        TRY(try_first(job, enough, &is_met, error));
    }
    if (!is_met) {
        return PARE_OK;
    }
    while (too_few + 1 < enough) {
        const size_t middle = (too_few + enough) / 2;
        TRY(try_first(job, middle, &is_met, error));
        *(is_met ? &enough : &too_few) = middle;
    }
    /* The last of them is known to be needed. */
    memcpy(job->is_excluded, job->search->trials[job->search->best].is_excluded, job->node_count);
    for (size_t i = enough > LAYER_BY_LAYER_LIMIT ? 0 : MAX(enough, 1) - 1; i-- > 0;) {
        job->is_excluded[job->layers[i]] = false;
        TRY(run_trial(job, &is_met, error));
        job->is_excluded[job->layers[i]] = !is_met;
    }
    return PARE_OK;
}

pare_status float_search_run(float_search *search, const model *subject,
                             const quant_choices *choices, const bool *is_excluded,
                             pare_error *error) {
    graph *network = subject->graph;
    const size_t count = network->node_count;
    searcher job = {.search = search,
                    .subject = subject,
                    .choices = choices,
                    .node_count = count,
                    .layers = arena_allocate(&network->memory, count, sizeof(size_t)),
                    .is_excluded = arena_copy(&network->memory, is_excluded, count, sizeof(bool))};
    search->sensitivities = arena_allocate(&network->memory, count, sizeof(double));
    TRY(graph_check(network, error));
    for (size_t i = 0; i < count; i++) {
        if (choices->layers[i].integers != NULL) {
            job.layers[job.layer_count++] = i;
        }
    }
    TRY(rank_layers(&job, error));
    progress_start(&job.bar, "trying float layers", 0, 0);
    const pare_status status = search_counts(&job, error);
    progress_finish(&job.bar);
    return status;
}

pare_status shortcut_search_run(float_search *search, const model *subject,
                                const quant_choices *choices, const bool *is_excluded,
                                const shortcut_list *list, pare_error *error) {
    size_t possible = 0;
    size_t too_many = list->count + 1;

    /* Most models can take all, so that is tried first. */
    for (size_t count = list->count; count > possible; count = (possible + too_many) / 2) {
        shortcuts_take(list, count, subject->graph, choices);
        TRY(measure_trial(search, subject, choices, is_excluded, error));
        if (meets_limit(search, &search->trials[search->trial_count - 1])) {
            search->best = search->trial_count - 1;
            possible = count;
        } else {
            too_many = count;
        }
    }
    shortcuts_take(list, possible, subject->graph, choices);
    return PARE_OK;
}
