/* Refitting on data: a channel that is removed is replaced, in the layers that read it, by its
 * linear regression on those that stay. */
#ifndef PARE_PRUNE_REFIT_H
#define PARE_PRUNE_REFIT_H

#include "compiler/observer.h"
#include "prune/groups.h"

/* A layer that reads prunable channels. Its matrices are [width, width]. */
typedef struct reader {
    const graph_node *layer;
    size_t width;
    const size_t *channels; /* For each input. */
    double *means;          /* NULL for a layer that is too wide, or of another kind. */
    double *precision;      /* The inverse of the inputs' covariance. */

    /* Inputs that are off by e change the outputs by e' * sensitivity * e, as a share of their
     * variance. */
    double *sensitivity;
} reader;

typedef struct reader_list {
    reader *readers;
    size_t count;
} reader_list;

/* Takes one pass over the data. The list lives in the map's arena. */
pare_status readers_measure(channel_map *map, const model *subject, const sample_source *source,
                            int thread_count, reader_list *out, pare_error *error);

/* Scores a group's channels by removing, one after another, the one whose replacement changes its
 * readers' outputs least. Leaves the scores alone if one of those readers was not measured. */
pare_status refit_score(const reader_list *list, const channel_group *group, double *scores,
                        pare_error *error);

/* Moves the dropped channels' weights onto those that stay. Uses up the readers' matrices. */
pare_status refit_weights(const reader_list *list, const bool *is_dropped, pare_error *error);

/* The same in a linked clone of the readers' graph. Their matrices stay as they are. */
pare_status refit_copy(const reader_list *list, const bool *is_dropped, graph *copy,
                       pare_error *error);

#endif
