/* The preparation that calibration and quantization share: it simplifies a model and decides
 * which nodes run in integers and which tensors need a range. */
#ifndef PARE_QUANT_PLACEMENT_H
#define PARE_QUANT_PLACEMENT_H

#include "runtime/model.h"

typedef struct value_range {
    float low;
    float high;
} value_range;

#define NO_RANGE SIZE_MAX

typedef struct tensor_placement {
    size_t range;            /* Index into `observed`, or NO_RANGE for a tensor that stays float. */
    bool is_made_as_integer; /* Otherwise the floats exist too, for readers that want them. */
} tensor_placement;

/* Lives in the graph's arena. */
typedef struct quant_placement {
    bool *runs_in_integers;    /* By node index. */
    tensor_placement *tensors; /* By value index. */
    const char **observed;     /* The names of the tensors whose ranges are needed. */
    size_t observed_count;

    /* Stands for the prepared graph with its weights and preprocessing. */
    char fingerprint[33];
} quant_placement;

/* The same model always gives the same placement. `float_nodes`, a set of names, may be NULL. */
pare_status quant_prepare(model *subject, const name_map *float_nodes, quant_placement *out,
                          pare_error *error);

#endif
