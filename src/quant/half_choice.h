/* Chooses which nodes of a model are written in float16. */
#ifndef PARE_QUANT_HALF_CHOICE_H
#define PARE_QUANT_HALF_CHOICE_H

#include "compiler/recording.h"

/* The caller sets the first two. The rest lives in the model's graph, which must be inferred. */
typedef struct half_choice {
    const model *subject;
    const recording *exact;

    bool *is_half; /* By node index. */
    float *peaks;  /* By value index: the largest magnitude, of a constant or on the data. */
    double error;  /* Of the outputs, with each half tensor rounded as a GPU would. */
} half_choice;

/* Takes every node that touches no tensor which may overflow, and measures the error. */
pare_status half_choose_by_range(half_choice *choice, const sample_source *source,
                                 pare_error *error);

bool half_may_overflow(const half_choice *choice, const graph_value *value);

/* Then gives up nodes until the error is within the tolerance. */
pare_status half_choose_by_error(half_choice *choice, double tolerance, pare_error *error);

#endif
