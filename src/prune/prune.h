/* Channel pruning: chooses filters, and removes them with everything that is tied to them. */
#ifndef PARE_PRUNE_PRUNE_H
#define PARE_PRUNE_PRUNE_H

#include "compiler/observer.h"
#include "graph/measure.h"
#include "prune/importance.h"
#include "prune/refit.h"
#include "prune/taylor.h"

/* How many filters a layer keeps, and with it all that are tied to it. */
typedef struct layer_width {
    const char *layer;
    size_t width;
} layer_width;

typedef struct prune_options {
    const layer_width *widths; /* If there are any, they decide, and other layers stay whole. */
    size_t width_count;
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

/* For trying many cuts of one model. */

typedef struct ranked_channel {
    double score;
    size_t filter;
} ranked_channel;

typedef struct pruner {
    const prune_options *options;
    const model *subject;
    graph *network;
    prune_report *report;
    ranked_channel **rankings; /* For each group, best first. */
    reader_list readers;
} pruner;

/* Groups and ranks the channels, in the report's memory, and cuts none. */
pare_status pruner_init(pruner *job, model *subject, const prune_options *options,
                        prune_report *report, pare_error *error);

/* The least width that the options allow a group, and that keeps `wanted` filters. */
size_t pruner_allowed_width(const pruner *job, const channel_group *group, size_t wanted);

/* The share of a group's squared scores that is gone at this width. */
double pruner_loss(const pruner *job, size_t group_index, size_t width);

/* Makes a copy of the model with each group at its width. Release *out whatever happens. */
pare_status pruner_cut_copy(pruner *job, const size_t *widths, bool refits, model *out,
                            pare_error *error);

#endif
