/* The statistics of the windows that layers see, which are the Hessian of their squared error. */
#ifndef PARE_PRUNE_COVARIANCE_H
#define PARE_PRUNE_COVARIANCE_H

#include "compiler/observer.h"
#include "prune/matrix.h"

/* That of a 3x3 convolution on 512 channels. Memory grows with its square. */
#define WINDOW_SIZE_LIMIT 4608

/* Over the elements of a filter, in their order. */
typedef struct window_statistics {
    const graph_node *layer;
    matrix covariance; /* Its values are NULL for a layer that is too wide, or not plain. */
    double *means;
    size_t sample_count;
} window_statistics;

/* The caller sets each one's layer. The rest lives in `memory`. */
pare_status windows_measure(window_statistics *layers, size_t count, const model *subject,
                            const sample_source *source, int thread_count, arena *memory,
                            pare_error *error);

#endif
