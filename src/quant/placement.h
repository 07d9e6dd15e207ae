/* Decides which nodes of a prepared model run in integers, and which tensors are rounded. */
#ifndef PARE_QUANT_PLACEMENT_H
#define PARE_QUANT_PLACEMENT_H

#include "quant/profile.h"

#define NO_RANGE SIZE_MAX

typedef struct tensor_placement {
    size_t range;            /* The index of the value whose range it has, or NO_RANGE. */
    bool is_made_as_integer; /* Otherwise the floats exist too, for readers that want them. */
} tensor_placement;

/* Lives in the graph's arena. */
typedef struct quant_placement {
    bool *runs_in_integers;    /* By node index. */
    tensor_placement *tensors; /* By value index. */
} quant_placement;

/* `is_excluded`, by node index, may be NULL. A tensor without a range stays float. */
pare_status quant_place(graph *network, const quant_profile *profile, const quant_scheme *scheme,
                        const bool *is_excluded, quant_placement *out, pare_error *error);

/* The grid of a tensor that is rounded. */
static inline byte_grid placement_grid(const quant_placement *places, const quant_profile *profile,
                                       const quant_scheme *scheme, const graph_value *value) {
    return scheme_grid(scheme, profile->tensors[places->tensors[value->index].range].range);
}

static inline bool placement_rounds(const quant_placement *places, const graph_value *value) {
    return places->tensors[value->index].range != NO_RANGE;
}

#endif
