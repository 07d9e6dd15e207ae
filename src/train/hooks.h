/* Where other code joins in training. Every function may be NULL; a failure ends the run. */
#ifndef PARE_TRAIN_HOOKS_H
#define PARE_TRAIN_HOOKS_H

#include "formats/json.h"
#include "graph/update_math.h"
#include "runtime/model.h"

typedef struct step_graph step_graph;
typedef struct trainer trainer;

typedef struct train_event {
    /* To edit the model, call trainer_download, edit, then call trainer_rebuild. */
    trainer *trainer;

    int64_t step;       /* How many are done. */
    double epoch;       /* The same in epochs. */
    update_rates rates; /* Of the latest step; a hook before it may change them. */
    double loss;        /* Of the latest step; after an epoch, the epoch's mean. */

    /* After an epoch: the task's figures, or NULL without validation. */
    const json_t *validation;

    /* On saving and loading: an object in the checkpoint, where each hook may keep a key. It is
     * empty when a run starts afresh. On saving, the model is up to date. */
    json_t *state;
} train_event;

typedef enum hook_moment {
    HOOK_LOAD, /* Once, before the first step. */
    HOOK_BEFORE_STEP,
    HOOK_AFTER_STEP,
    HOOK_AFTER_EPOCH,
    HOOK_SAVE,
    HOOK_MOMENT_COUNT,
} hook_moment;

typedef pare_status train_hook(void *user, train_event *event, pare_error *error);

typedef struct train_hooks {
    void *user;
    train_hook *at[HOOK_MOMENT_COUNT];

    /* Edits the inferred copy of the model from which a step is built; or, when `step` is NULL, the
     * one that is validated. That one shares the step's state by name. */
    pare_status (*edit_copy)(void *user, model *copy, step_graph *step, pare_error *error);

    /* While the step's graph is built, at the place where a gradient is ready and its update is
     * still to come. It may append nodes, and put one's output in *gradient. */
    pare_status (*gradient_ready)(void *user, graph *step, graph_value *parameter,
                                  graph_value **gradient, pare_error *error);
} train_hooks;

#endif
