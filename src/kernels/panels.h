/* Cuts a layer's filters into the panels that a product's kernel takes, and packs their weights.
 * Both follow from the tile shape in that kernel's row. */
#ifndef PARE_KERNELS_PANELS_H
#define PARE_KERNELS_PANELS_H

#include "base/span.h"
#include "kernels/kernels.h"

/* The filters, as whole vectors, in near-equal panels. */
typedef struct panel_set {
    size_t filters;
    size_t lanes;
    size_t vector_count;
    size_t count;
    size_t widest; /* The most columns that the kernel takes. */

    size_t segment_count; /* As in a `product`. */
    size_t word_count;
    size_t column_bytes; /* The packed weights of one filter, */
    size_t bytes;        /* and of all panels. */

    int paired_vector_limit; /* 0 where filters are too short to gain from a paired tail. */
} panel_set;

/* The columns of one product. */
typedef struct panel {
    size_t first_filter;
    size_t filter_count;
    size_t columns; /* filter_count rounded up to whole vectors. */
    int vector_count;
    bool has_paired_tail; /* As panel_pack leaves it. */
} panel;

panel_set panel_set_of(const product_kernels *row, size_t filters, size_t segment_count,
                       size_t word_count);

static inline bool panel_has_paired_tail(const panel_set *panels, const panel *columns) {
    return columns->vector_count <= panels->paired_vector_limit &&
           columns->filter_count + panels->lanes / 2 <= columns->columns;
}

static inline panel panel_of(const panel_set *panels, size_t index) {
    const span vectors = span_of(panels->vector_count, panels->count, index);
    const int count = (int)(vectors.end - vectors.first);
    const size_t first = vectors.first * panels->lanes;
    const size_t end = vectors.end * panels->lanes;
    panel columns = {first, MIN(end, panels->filters) - first, end - first, count, false};
    columns.has_paired_tail = panel_has_paired_tail(panels, &columns);
    return columns;
}

/* Cuts the panels so that each thread can have an equal share of them. False if there are too few
 * vectors for that. */
bool panel_set_share_out(panel_set *panels, size_t thread_count);

/* Turns one panel's weights from [segment][word][column] into the kernel's own order, in place. */
void panel_pack(const panel_set *panels, const panel *columns, void *weights);

#endif
