/* Makes the plan that runs a graph. */
#ifndef PARE_RUNTIME_PLANNER_H
#define PARE_RUNTIME_PLANNER_H

#include "runtime/plan.h"

/* The caller sets the members from `graph` to `tap_observer`, and releases `memory` whatever
 * happens. Afterwards the graph's inputs and outputs have their data, and no run reads the
 * engine's. */
pare_status plan_build(plan *work, pare_error *error);

#endif
