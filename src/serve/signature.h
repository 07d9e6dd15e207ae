/* What a model takes and gives, as a client sees it. */
#ifndef PARE_SERVE_SIGNATURE_H
#define PARE_SERVE_SIGNATURE_H

#include "runtime/engine.h"

/* Starts as {0}. */
typedef struct signature {
    /* The engine's model again. Inputs and outputs have their declared shapes, and in `tensor` the
     * usual ones, for a batch of one unless the model fixes another. */
    model declared;

    /* Every tensor has a first axis of any length, the same for all. */
    bool has_batch_axis;

    /* Besides, no row changes another's answer, so requests may be joined and cut up. */
    bool has_independent_rows;
} signature;

/* Runs the model on a few made-up rows. The engine must outlive *out, which the caller releases, on
 * failure too. */
pare_status signature_of(const pare_engine *engine, signature *out, pare_error *error);
void signature_release(signature *self);

/* For inputs of the usual shapes, with this many rows unless it is 0. */
pare_status signature_create_context(const signature *self, const pare_engine *engine, int rows,
                                     int thread_count, pare_context **out, pare_error *error);

/* The protocol's name, such as "FP32". Triton's configurations put "TYPE_" before it. */
const char *datatype_name(pare_type type);

#endif
