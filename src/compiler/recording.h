/* How far a changed model's outputs are from those of its source. */
#ifndef PARE_COMPILER_RECORDING_H
#define PARE_COMPILER_RECORDING_H

#include "compiler/observer.h"

/* Sums for one output. Starts as {0}. */
typedef struct output_difference {
    double error_squares;
    double squares;
    bool is_discrete;      /* Then these count the elements that differ, and all. */
    size_t row_count;      /* Of a table of scores, and */
    size_t agreeing_count; /* how many of its rows have the same best column. */
    double divergence; /* Of recorded logits: Kullback and Leibler's, as a mean over the items. */
} output_difference;

/* Other shapes, and values that are finite in only one of the two, count as an infinite error. */
void difference_add(output_difference *sums, const tensor *wanted, const tensor *found);

/* The root-mean-square error, as a share of the output's root mean square; or the share of the
 * integers that differ. */
double difference_relative(const output_difference *sums);

/* The tensors by whose error a changed model is best judged. They are its outputs, except that:
 *   - An output that joins several parts counts part by part. A detector's boxes in pixels would
 *     otherwise drown its scores.
 *   - An output that is sorted or picked by its scores counts as it is before that, since a small
 *     error puts its rows in another order. */
typedef struct judged_tensors {
    const char **names;
    bool *is_probability; /* For each, whether it comes from a Sigmoid; or NULL. */
    size_t count;
    size_t logit_count; /* Above 0: the one tensor has rows of so many logits. */
} judged_tensors;

/* For an inferred graph, in whose arena the result lives. Only tensors that `changed` has too are
 * chosen. */
pare_status judged_tensors_find(graph *network, const graph *changed, judged_tensors *out,
                                pare_error *error);

/* A model's outputs on sample inputs. Starts as {0}. */
typedef struct recording {
    arena memory;
    const sample_source *source;
    int thread_count;
    judged_tensors judged; /* With a count of 0, the model's outputs. */
    size_t output_count;
    size_t batch_count; /* Fewer than the source's where the outputs are too large to keep. */
    tensor *outputs;    /* For each batch and output. */
} recording;

/* Release its memory whatever happens. NaN in the outputs is a failure; but on noise, which a sound
 * model need not take, only if there is nothing else. */
pare_status recording_init(recording *self, const model *subject, const sample_source *source,
                           int thread_count, pare_error *error);
pare_status recording_init_as(recording *self, const model *subject, const observation *how,
                              pare_error *error);

/* The same for these tensors in place of the outputs. They must outlive the recording. */
pare_status recording_init_judged(recording *self, const model *subject,
                                  const judged_tensors *judged, const sample_source *source,
                                  int thread_count, pare_error *error);

/* Gives the sums of the output that differs most. Integers, such as indices, change by a tie, and
 * so count only for a model that gives no floats. */
pare_status recording_compare(const recording *self, const model *changed, output_difference *worst,
                              pare_error *error);
pare_status recording_compare_as(const recording *self, const model *changed,
                                 const observation *how, output_difference *worst,
                                 pare_error *error);

#endif
