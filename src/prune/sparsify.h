/* One-shot pruning of single weights, or of small blocks of them. */
#ifndef PARE_PRUNE_SPARSIFY_H
#define PARE_PRUNE_SPARSIFY_H

#include "compiler/observer.h"
#include "prune/masks.h"

typedef struct sparsify_options {
    double sparsity;
    mask_pattern pattern;
    bool is_global; /* The sparsity is that of all the layers that are not excluded, together. */
    const char *const *excluded;
    size_t excluded_count;
    const sample_source *data; /* With it, the weights that stay are corrected. */
    int thread_count;
} sparsify_options;

/* Not depthwise layers, nor those on fewer than four channels: they have few weights to spare, and
 * no kernel gains from their zeros. Of layers that share their weights, only the first. */
bool layer_takes_zeros(const graph_node *node);

/* The model must own its constants. */
pare_status sparsify(model *subject, const sparsify_options *options, pare_error *error);

#endif
