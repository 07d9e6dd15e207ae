/* TAO's schedules, optimizers and regularizers, in the trainer's terms. */
#ifndef PARE_COMPAT_TAO_RATES_H
#define PARE_COMPAT_TAO_RATES_H

#include "formats/json.h"
#include "graph/update_math.h"
#include "ops/graph.h"

/* Replaces all of the rates but their step. `step` counts from 0. */
void rates_follow_spec(const json_t *spec, int64_t step, int64_t step_count, int worker_count,
                       update_rates *rates);

/* Whether reg_config's scope takes in the weights of this layer, in an inferred graph. */
bool penalty_covers(const json_t *spec, const graph_node *layer);

/* What the regularizer adds to each loss that TAO reports. */
double penalty_of(const json_t *spec, const graph *network);

#endif
