/* The filters of a layer, as whole vectors, are cut into near-equal panels: the columns of one
 * product. */
#ifndef PARE_RUNTIME_LAYERS_PANELS_H
#define PARE_RUNTIME_LAYERS_PANELS_H

#include "runtime/plan.h"

typedef struct panel_set {
    size_t filters;
    size_t lanes;
    size_t vector_count;
    size_t count;
} panel_set;

typedef struct panel {
    size_t first_filter;
    size_t filter_count;
    size_t columns; /* filter_count rounded up to whole vectors. */
    int vector_count;
} panel;

static inline panel_set panel_set_of(const kernel_set *kernels, size_t filters) {
    size_t vectors = (size_t)divide_up((int64_t)filters, kernels->lanes);
    return (panel_set){filters, (size_t)kernels->lanes, vectors,
                       (size_t)divide_up((int64_t)vectors, kernels->panel_vectors)};
}

static inline panel panel_of(const panel_set *panels, size_t index) {
    span vectors = span_of(panels->vector_count, panels->count, index);
    size_t first = vectors.first * panels->lanes;
    size_t end = vectors.end * panels->lanes;
    return (panel){first, MIN(end, panels->filters) - first, end - first,
                   (int)(vectors.end - vectors.first)};
}

/* Cuts the panels so that each thread can have an equal share of them. False if there are too few
 * vectors for that. */
bool panel_set_share_out(panel_set *panels, size_t thread_count);

/* Whether a product of these many segments and words is faster with a paired tail. */
bool panel_pairs_tail(const kernel_set *kernels, const panel *columns, size_t segment_count,
                      size_t word_count);

/* Rearranges the packed weights of such a product. */
void panel_pair_weights(const panel *columns, size_t segment_count, size_t word_count,
                        void *weights);

#endif
