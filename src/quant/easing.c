/* The stages that ease a low-bit network into its rounding. Each stage's levels hold those of the
 * next. */
#include "quant/easing.h"

#include "graph/binarize.h"
#include "graph/edit.h"
#include "ops/levels.h"
#include "ops/op.h"
#include "train/trainer.h"

/* With no more roundings than this, the noise stays below the signal. */
#define SHALLOW_COUNT 8

#define STEP_LIMIT 255

static const struct {
    double end; /* As a share of the run. */
    int fineness;
    bool has_float_weights;
} stages[] = {{0.3, 64, true}, {0.5, 64, false}, {0.65, 2, false}, {INFINITY, 1, false}};

bool level_easing_helps(const graph *network) {
    size_t count = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        count += network->nodes[i]->op == &op_levels;
    }
    return count > SHALLOW_COUNT;
}

static pare_status soften(void *user, model *copy, step_graph *step, pare_error *error) {
    const level_easing *self = user;
    graph *network = copy->graph;
    graph_link(network);
    for (size_t i = 0; i < network->node_count && step != NULL; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_levels) {
            const int64_t steps = node_int(node, "steps", 1);
            node_set_int(network, node, "steps",
                         steps * MIN(stages[self->stage].fineness, STEP_LIMIT / steps));
        } else if (node->op == &op_binarize && stages[self->stage].has_float_weights) {
            graph_bypass_node(network, node, node->inputs[0]);
        }
    }
    return graph_check(network, error);
}

static pare_status enter_stage(void *user, train_event *event, pare_error *error) {
    level_easing *self = user;
    const int before = self->stage;
    while ((double)(event->step + 1) > stages[self->stage].end * (double)self->step_count) {
        self->stage++;
    }
    if (self->stage == before) {
        return PARE_OK;
    }
    TRY(trainer_download(event->trainer, error));
    return trainer_rebuild(event->trainer, error);
}

train_hooks level_easing_hooks(level_easing *self) {
    return (train_hooks){.user = self, .at[HOOK_BEFORE_STEP] = enter_stage, .edit_copy = soften};
}
