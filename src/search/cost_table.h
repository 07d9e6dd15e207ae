/* What each layer of a model costs at any width: its time in INT8 on this machine, or its bytes. */
#ifndef PARE_SEARCH_COST_TABLE_H
#define PARE_SEARCH_COST_TABLE_H

#include "prune/prune.h"

#define SIDE_CHOICE_LIMIT 2
#define SPARSITY_LEVEL_COUNT 4
#define COST_TERM_COUNT 4

extern const double sparsity_levels[SPARSITY_LEVEL_COUNT];

typedef struct layer_cost {
    const graph_node *layer;

    /* For 1, the share of its inputs that stay, that of its filters, and the product of the two. */
    double terms[COST_TERM_COUNT];

    /* By group: the share of the layer's inputs, and of its filters, that are that group's. */
    double *input_parts;
    double *filter_parts;

    double sparse_factors[SPARSITY_LEVEL_COUNT]; /* What block4 zeros multiply its cost by. */
} layer_cost;

typedef struct cost_request {
    bool counts_bytes;
    bool times_zeros;
    int sides[SIDE_CHOICE_LIMIT]; /* Smaller sizes of the input. */
    size_t side_count;
    int thread_count;
} cost_request;

typedef struct cost_table {
    layer_cost *layers;
    size_t layer_count;
    size_t group_count;
    double side_factors[SIDE_CHOICE_LIMIT];
} cost_table;

/* The table lives in the memory of the pruner's map. */
pare_status cost_table_make(pruner *cutter, const cost_request *request, cost_table *out,
                            pare_error *error);

/* `kept` has the share of each group's channels that stay. */
double layer_cost_at(const cost_table *table, size_t layer, const double *kept);

/* Sets 1, the share of the layer's inputs that stay, that of its filters, and their product. */
void layer_features(const cost_table *table, size_t layer, const double *kept, double *out);

#endif
