/* Checks what a caller asks for, and hands it to the task's decoder. */
#include "runtime/image/answers.h"

#include <math.h>

/* A geometry holds sides as floats, which count no further. */
#define ANSWER_SIDE_LIMIT (1 << 24)

pare_status answer_reader_init(answer_reader *self, const model *subject, const tensor *outputs,
                               size_t output_count, arena *memory, pare_error *error) {
    *self = (answer_reader){.preprocess = subject->preprocess};
    if (self->preprocess.channels == 0) {
        self->preprocess = (preprocess_spec){.width = 1, .height = 1, .rule = RESIZE_STRETCH};
    }
    for (size_t i = 0; i < MIN(output_count, ARRAY_COUNT(self->outputs)); i++) {
        self->outputs[i] = outputs[i];
    }
    if (model_has_task(subject, TASK_DETECT)) {
        return box_finder_init(&self->finder, subject, self->outputs, output_count, memory, error);
    }
    if (!model_has_task(subject, TASK_SEGMENT)) {
        return PARE_OK;
    }
    TRY(score_map_of(self->outputs, &self->preprocess, &self->map, error));
    self->winners = arena_allocate(memory, score_map_pixels(&self->map), 1);
    return self->winners == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* Minus infinity is a proper score: it is the logarithm of a probability of 0. */
static bool has_nan_or_overflow(const tensor *output, int64_t first, int64_t end) {
    const float *values = output->data;
    int found = 0; /* With no early exit, the loop vectorizes. */
    for (int64_t i = first; output->type == PARE_FLOAT32 && i < end; i++) {
        found |= !(values[i] < INFINITY);
    }
    return found != 0;
}

pare_status answer_check_numbers(const tensor *output, int64_t batch_size, int64_t row,
                                 pare_error *error) {
    const int64_t count = shape_count(&output->shape);
    const bool has_rows = output->shape.rank > 0 && output->shape.dims[0] == batch_size;
    if (has_rows
            ? has_nan_or_overflow(output, row * count / batch_size, (row + 1) * count / batch_size)
            : has_nan_or_overflow(output, 0, count)) {
        return error_set(error, PARE_FAILED, NOT_FINITE_MESSAGE);
    }
    return PARE_OK;
}

static pare_status answer_geometry(const answer_reader *self, int row, int width, int height,
                                   resize_geometry *out, pare_error *error) {
    if (row < 0 || row >= self->outputs[0].shape.dims[0]) {
        return error_set(error, PARE_INVALID_ARGUMENT, "a batch of %d has no index %d",
                         (int)self->outputs[0].shape.dims[0], row);
    }
    if (MIN(width, height) < 1 || MAX(width, height) > ANSWER_SIDE_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT, "an image cannot be %dx%d", width, height);
    }

    /* A foreign head checks the numbers that it reads, and so passes over them only once. */
    for (size_t i = 0; i < ARRAY_COUNT(self->outputs) && !detector_is_foreign(&self->finder.spec);
         i++) {
        TRY(answer_check_numbers(&self->outputs[i], self->outputs[0].shape.dims[0], row, error));
    }
    *out = preprocess_geometry(&self->preprocess, width, height);
    return PARE_OK;
}

pare_status answer_reader_boxes(answer_reader *self, int row, int width, int height,
                                const pare_box **boxes, size_t *count, pare_error *error) {
    *boxes = NULL;
    *count = 0;
    if (self->finder.class_count == 0) {
        return error_set(error, PARE_UNSUPPORTED, "the model is no detector, so it has no boxes");
    }
    resize_geometry geometry;
    TRY(answer_geometry(self, row, width, height, &geometry, error));
    TRY(box_finder_run(&self->finder, self->outputs, (size_t)row, &geometry, error));
    *boxes = self->finder.boxes;
    *count = self->finder.count;
    return PARE_OK;
}

pare_status answer_reader_mask(answer_reader *self, int row, uint8_t *classes, int width,
                               int height, size_t row_bytes, pare_error *error) {
    if (self->winners == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "the model is no segmenter, so it has no mask");
    }
    resize_geometry geometry;
    TRY(answer_geometry(self, row, width, height, &geometry, error));
    if (classes == NULL || row_bytes < (size_t)width) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the mask has no room for rows of %d pixels",
                         width);
    }
    score_map_classify(&self->map, score_map_row(&self->map, self->outputs, (size_t)row), &geometry,
                       self->winners, classes, row_bytes);
    return PARE_OK;
}
