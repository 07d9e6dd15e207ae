/* Reads a model's outputs as boxes or masks, in the pixels of the image that it was given. */
#ifndef PARE_RUNTIME_IMAGE_ANSWERS_H
#define PARE_RUNTIME_IMAGE_ANSWERS_H

#include "runtime/image/boxes.h"
#include "runtime/image/mask.h"

/* Starts as {0}, and must not move. */
typedef struct answer_reader {
    preprocess_spec preprocess;
    tensor outputs[2];
    box_finder finder; /* Its class_count is 0 unless the model is a detector. */
    score_map map;     /* Likewise for a segmenter. */
    uint8_t *winners;
} answer_reader;

/* Takes all the memory that reading needs. The outputs' data must stay where it is. */
pare_status answer_reader_init(answer_reader *self, const model *subject, const tensor *outputs,
                               size_t output_count, arena *memory, pare_error *error);

/* These are pare_context_boxes and pare_context_mask. */
pare_status answer_reader_boxes(answer_reader *self, int row, int width, int height,
                                const pare_box **boxes, size_t *count, pare_error *error);
pare_status answer_reader_mask(answer_reader *self, int row, uint8_t *classes, int width,
                               int height, size_t row_bytes, pare_error *error);

/* Fails if one image's part of an output holds NaN or plus infinity, from which no answer can be
 * read. An output whose first axis is not the batch counts as a whole. */
pare_status answer_check_numbers(const tensor *output, int64_t batch_size, int64_t row,
                                 pare_error *error);

#endif
