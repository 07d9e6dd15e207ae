/* A decoder says what a model's outputs mean: it checks them, and turns them into answers. */
#ifndef PARE_TASKS_DECODERS_DECODER_H
#define PARE_TASKS_DECODERS_DECODER_H

#include "data/loader.h"
#include "formats/json.h"
#include "runtime/image/values.h"

#define TASK_OUTPUT_LIMIT ANSWER_OUTPUT_LIMIT

/* Boxes that score less count for mAP, but are not worth a person's look. */
#define SHOWN_SCORE 0.3

/* A foreign head's own threshold is meant for people already. */
static inline double boxes_shown_score(const model *subject) {
    return detector_is_foreign(&subject->detector) ? 0 : SHOWN_SCORE;
}

/* A model's raw outputs for one batch, in the graph's order. The data is borrowed. */
typedef struct task_outputs {
    tensor tensors[TASK_OUTPUT_LIMIT];
    size_t count;
    int64_t batch_size; /* Of the input that gave them. */
} task_outputs;

struct placed_model;

/* The outputs of a context, or of a model on any device. Every run refreshes their data. */
task_outputs task_outputs_of(const pare_context *context);
task_outputs task_outputs_placed(const struct placed_model *placed);

/* One image's part of an output, with a batch axis of 1; or all of an output that has no such axis.
 */
tensor task_output_row(const task_outputs *outputs, size_t index, size_t row);

/* Fails if the outputs for that row of the batch hold NaN. */
pare_status task_check_numbers(const task_outputs *outputs, size_t row, pare_error *error);

/* Only `describe` is required. `subject` may be an engine's model. */
typedef struct decoder_def {
    /* A new object with the answer for one row of a batch, as docs/commands.md gives it under
     * `predict`; or NULL when out of memory. `found` is what `locate` set, and top_count limits the
     * things that are listed. */
    json_t *(*describe)(const model *subject, const task_outputs *outputs, size_t row,
                        const sample *found, size_t top_count);

    /* The member of that object which lists things, and then their members. Ends with NULL.
     * It is NULL itself for an answer of numbers or a picture. */
    const char *const *answer_keys;

    /* In their place, where the members depend on the model; NULL when out of memory. */
    const char *const *(*list_keys)(const model *subject, arena *memory);

    size_t usual_top_count; /* Unless the user gives one; 0 for an answer that ranks nothing. */

    /* Whether the graph of a model that names no task shows that this is its decoder. */
    pare_status (*recognize)(const model *subject, bool *is_recognized, pare_error *error);

    /* Fails for outputs that give no answer. */
    pare_status (*check)(const model *subject, const task_outputs *outputs, pare_error *error);

    /* For outputs that tell classes apart: how many. Fails if they have another form. */
    pare_status (*count_classes)(const model *subject, const task_outputs *outputs, size_t *count,
                                 pare_error *error);

    /* For answers that have a place in the image: sets the boxes or the mask of `out`, whose
     * picture gives the size. */
    pare_status (*locate)(const model *subject, const task_outputs *outputs, size_t row,
                          sample *out, pare_error *error);

    /* An earlier tensor that `locate` can read in place of the only output. */
    graph_value *(*short_output)(const model *subject);

    /* The answer is the outputs themselves, which need not have a row for each image. */
    bool gives_tensors;
} decoder_def;

extern const decoder_def decoder_scores, decoder_boxes, decoder_mask, decoder_labels,
    decoder_embedding, decoder_numbers, decoder_picture, decoder_tensors;

/* Fails unless the outputs can be decoded, and have as many classes as the model names.
 * *class_count is 0 for a decoder without classes. */
pare_status decoder_check_outputs(const decoder_def *decoder, const model *subject,
                                  const task_outputs *outputs, size_t *class_count,
                                  pare_error *error);

/* The same count for an inferred model, whatever classes it names. */
pare_status decoder_count_classes(const decoder_def *decoder, const model *subject, size_t *count,
                                  pare_error *error);

/* decoder_boxes's `locate`, with the thresholds that the detector's mAP is measured at. */
pare_status boxes_locate_for_measuring(const model *subject, const task_outputs *outputs,
                                       size_t row, bool wants_details, sample *out,
                                       pare_error *error);

/* A class without a name is called by its index. */
json_t *task_class_name(const model *subject, size_t index);

static inline answer_source task_source(const model *subject, const task_outputs *outputs,
                                        size_t row) {
    return (answer_source){subject, outputs->tensors, outputs->count, row};
}

/* answer_values into `memory`. */
pare_status task_read_values(const answer_source *source, arena *memory, float **values,
                             size_t *count, pare_error *error);

/* What a regressor calls one of those: its class name, or else its output's name and its place
 * there. */
json_t *task_value_name(const answer_source *source, size_t index);

/* answer_picture for an image of this size, into `memory`. `values` may be NULL. */
pare_status task_read_picture(const answer_source *source, int width, int height, arena *memory,
                              image *picture, float **values, pare_error *error);

#endif
