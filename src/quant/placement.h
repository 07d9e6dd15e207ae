/* Decides which nodes of a prepared model run in integers, and which tensors are rounded. */
#ifndef PARE_QUANT_PLACEMENT_H
#define PARE_QUANT_PLACEMENT_H

#include "quant/profile.h"

#define NO_RANGE SIZE_MAX

typedef struct tensor_placement {
    size_t range;            /* The index of the value whose range it has, or NO_RANGE. */
    bool is_made_as_integer; /* Otherwise the floats exist too, for readers that want them. */
    bool is_only_moved;      /* Its values were on that grid already. */
} tensor_placement;

/* Lives in the graph's arena. */
typedef struct quant_placement {
    bool *runs_in_integers;    /* By node index. */
    tensor_placement *tensors; /* By value index. */
    bool is_lean;              /* Which form it has: see placement.c. */
} quant_placement;

/* `is_excluded`, by node index, may be NULL. A tensor without a range stays float. */
pare_status quant_place(graph *network, const quant_profile *profile, const quant_scheme *scheme,
                        const bool *is_excluded, quant_placement *out, pare_error *error);

/* For a tensor that is rounded: the record that has its range, its largest byte, and its grid. */
static inline tensor_profile *placement_record(const quant_placement *places,
                                               const quant_profile *profile,
                                               const graph_value *value) {
    return &profile->tensors[places->tensors[value->index].range];
}

static inline int placement_top(const quant_placement *places, const quant_profile *profile,
                                const graph_value *value) {
    return UINT8_MAX - 2 * placement_record(places, profile, value)->narrow_weight_limit;
}

static inline byte_grid placement_grid(const quant_placement *places, const quant_profile *profile,
                                       const quant_scheme *scheme, const graph_value *value) {
    return grid_narrowed(scheme_grid(scheme, placement_record(places, profile, value)->range),
                         placement_top(places, profile, value));
}

/* Whether narrow operands make a layer faster. They do not where memory bounds it: in a depthwise
 * layer, and in one that uses each weight once. */
bool layer_gains_by_narrowing(const quant_profile *profile, const graph_node *layer);

/* The largest magnitude of the stored weights of a layer that runs in integers. */
int placement_weight_limit(const quant_placement *places, const quant_profile *profile,
                           const quant_scheme *scheme, const graph_node *layer);

static inline bool placement_rounds(const quant_placement *places, const graph_value *value) {
    return places->tensors[value->index].range != NO_RANGE;
}

#endif
