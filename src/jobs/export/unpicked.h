/* A final head picks its best boxes, so the least error puts its rows in another order. An export
 * of such a model is checked on the tensors that it picks from. */
#ifndef PARE_JOBS_EXPORT_UNPICKED_H
#define PARE_JOBS_EXPORT_UNPICKED_H

#include "compiler/recording.h"

/* For an inferred model and its rewritten form. The count is 0 for a model without such a head. */
pare_status unpicked_find(const model *source, const model *rewritten, judged_tensors *out,
                          pare_error *error);

/* A copy with the same nodes first, whose one output joins those tensors, as a raw head's does.
 * With none, it is a plain copy. Release it whatever happens. */
pare_status unpicked_clone(const model *subject, const judged_tensors *tensors, model *out,
                           pare_error *error);

/* Clears the marks, by node index, of the nodes that make those tensors and of all that follow. */
pare_status unpicked_keep_in_float(graph *network, const judged_tensors *tensors, bool *is_half,
                                   pare_error *error);

#endif
