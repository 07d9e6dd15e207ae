/* One training step as a graph: the forward pass, the loss, the backward pass and the updates. */
#ifndef PARE_TRAIN_STEP_GRAPH_H
#define PARE_TRAIN_STEP_GRAPH_H

#include "tasks/task.h"
#include "train/hooks.h"

typedef enum optimizer_kind {
    OPTIMIZER_SGD,
    OPTIMIZER_ADAMW,
} optimizer_kind;

#define RATE_MULTIPLIER 10

typedef struct train_step_options {
    int batch_size;
    optimizer_kind optimizer;
    loss_options loss;
    double gradient_limit; /* Above 0: each number of a gradient is clipped to this size. */
    int64_t seed;          /* For dropout. */
    bool shares_gradients; /* With the other ranks, each of which has a batch of this size. */
    bool keeps_scores;     /* The model's first output can be read after a step. */

    /* Shell patterns for the names of parameters or their nodes, or for a name's start up to a dot
     * or slash. A batch norm whose scale is frozen keeps its statistics too. */
    const char *const *frozen;
    size_t frozen_count;
    bool freezes_statistics; /* Those of every batch norm. */

    /* Sets of exact names. A held parameter is not trained, though statistics go on moving. A
     * masked one has the state "NAME.pruned", and stays zero where that is not. */
    name_map held;
    name_map masked;
    name_map rate_multiplied; /* AdamW moves these RATE_MULTIPLIER times as fast. */
    name_map unregularized;

    const train_hooks *hooks;
    size_t hook_count;
} train_step_options;

/* Starts as {0}. The inputs are the images, the task's targets, and last an update_rates. */
struct step_graph {
    model clone; /* Inferred. It shares the model's constants. */
    graph_value *loss;
    graph_value *scores; /* If they are kept. */
    graph_value **state; /* Constants that start as zeros, and that checkpoints hold. */
    size_t state_count;
    name_map states_by_owner; /* To the last owned_state of each name. */
    int64_t trained_count;    /* Of numbers. */
    int64_t frozen_count;
};

/* The model's first axis is dynamic. Release the graph whether or not this succeeds. */
pare_status step_graph_init(step_graph *step, const model *subject, const task_def *task,
                            const train_step_options *options, pare_error *error);
void step_graph_release(step_graph *step);

/* State called "NAME.ROLE"; the role is a literal. Each gives NULL when there is none. */
graph_value *step_graph_add_state(step_graph *step, const char *name, const char *role, shape dims);
graph_value *step_graph_find_state(const step_graph *step, const char *name, const char *role);

/* Infers a copy of the model, lets the hooks edit it, and suits it to the kernels. */
pare_status step_graph_adapt(model *copy, const train_step_options *options, step_graph *step,
                             pare_error *error);

/* Whether --freeze names the parameter. Needs a linked graph. */
bool step_options_freeze(const train_step_options *options, const graph_value *parameter);

/* Cuts a linked graph off at `output`, with batch norm working as in a step; nothing is updated.
 * The graph must then be inferred again. */
pare_status step_graph_forward_only(graph *network, graph_value *output,
                                    const train_step_options *options, pare_error *error);

#endif
