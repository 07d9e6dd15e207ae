/* The layers that read prunable channels, and what data says of their inputs. */
#ifndef PARE_PRUNE_READERS_H
#define PARE_PRUNE_READERS_H

#include "compiler/observer.h"
#include "prune/groups.h"

/* The work grows with the cube of a layer's inputs. */
#define READER_WIDTH_LIMIT 2048

/* Matrices are width x width. */
typedef struct reader {
    graph_node *layer;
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

/* The list lives in the map's arena. */
pare_status readers_measure(channel_map *map, const model *subject, const sample_source *source,
                            int thread_count, reader_list *out, pare_error *error);

/* Whether each output is just the product of one filter with all the channels of one window. */
bool layer_is_plain(const graph_node *layer);

/* Where a constant can be added to each of a layer's outputs, and with which sign; or NULL. */
float *layer_offsets(const graph_node *layer, float *sign);

/* The batch norm with constant parameters that alone reads a layer's output, or NULL. */
const graph_node *batch_norm_after(const graph_node *layer);

#endif
