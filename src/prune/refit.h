/* A channel that is removed can be stood in for by its linear regression on those that stay. */
#ifndef PARE_PRUNE_REFIT_H
#define PARE_PRUNE_REFIT_H

#include "prune/readers.h"

/* Scores a group's channels by removing, one after another, the one whose stand-in changes its
 * readers' outputs least. Leaves the scores alone if one of those readers was not measured. */
pare_status refit_score(const reader_list *list, const channel_group *group, double *scores,
                        pare_error *error);

/* Moves the dropped channels' weights onto their stand-ins. Uses up the readers' matrices. */
pare_status refit_weights(const reader_list *list, const bool *is_dropped, pare_error *error);

/* The same in a linked clone of the readers' graph. Their matrices stay as they are. */
pare_status refit_copy(const reader_list *list, const bool *is_dropped, graph *copy,
                       pare_error *error);

#endif
