/* Puts batch norm back into a model that was exported with it folded. Without it, a deep network
 * trains only at tiny rates, and does not recover from pruning. */
#ifndef PARE_TRAIN_BATCH_NORMS_H
#define PARE_TRAIN_BATCH_NORMS_H

#include "train/step_graph.h"

/* If the inferred model has no normalization, gives one to each convolution with a bias, but for
 * the last layer, frozen ones, and those on one pixel. What the model computes does not change.
 * The new scales and biases join `rate_multiplied`. That set grows in `memory`, as it
 * must outlive the model, which a checkpoint's may replace. */
pare_status batch_norms_restore(model *subject, train_step_options *options, arena *memory,
                                size_t *count, pare_error *error);

/* Sets each chosen batch norm's statistics to those of some batches, and its scale and bias so that
 * the model still computes the same. They are chosen by their nodes' names; NULL takes all. */
pare_status batch_norms_measure(model *subject, const name_map *chosen, loader *batches,
                                int batch_size, int thread_count, pare_error *error);

#endif
