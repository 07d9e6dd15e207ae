/* The loss and the targets of a detector with anchors. objective.h gives the contracts. */
#ifndef PARE_TASKS_OBJECTIVES_ANCHORS_H
#define PARE_TASKS_OBJECTIVES_ANCHORS_H

#include "tasks/objectives/objective.h"

pare_status yolo_append_loss(model *subject, const loss_options *options, graph_value **loss,
                             pare_error *error);
void yolo_fill_targets(const target_sources *from, const tensor *targets);

#endif
