/* Channel pruning: chooses filters, and removes them with everything that is tied to them. */
#ifndef PARE_PRUNE_PRUNE_H
#define PARE_PRUNE_PRUNE_H

#include "compiler/observer.h"
#include "graph/measure.h"
#include "prune/importance.h"
#include "prune/taylor.h"

typedef struct prune_options {
    double keep_macs; /* The share to keep at most; or 0, to go by the threshold. */
    double threshold;
    importance_options importance;
    size_t granularity; /* 0 suits the kernels: 16 for layers of 64 filters or more, else 8. */
    size_t min_filters;
    const char *const *excluded; /* Layers' names, or shell patterns; each must match one. */
    size_t excluded_count;

    /* With data, the layers that read removed channels are refitted. IMPORTANCE_ERROR needs it. */
    const sample_source *data;
    const labelled_batches *labelled; /* For IMPORTANCE_TAYLOR. */
    int thread_count;
} prune_options;

/* Starts as {0}; release map.memory. */
typedef struct prune_report {
    channel_map map;
    bool *is_dropped;    /* For each channel. */
    size_t *kept_widths; /* For each group. */
    graph_size before;
    graph_size after;
} prune_report;

/* The model must own its constants. */
pare_status prune_channels(model *subject, const prune_options *options, prune_report *report,
                           pare_error *error);

#endif
