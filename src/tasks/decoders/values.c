/* Decodes the answers that are numbers or a picture, which the runtime reads. */
#include "tasks/decoders/decoder.h"

#include <stdio.h>

pare_status task_read_values(const answer_source *source, arena *memory, float **values,
                             size_t *count, pare_error *error) {
    TRY(answer_values(source, NULL, count, error));
    *values = arena_allocate(memory, *count, sizeof **values);
    return *values == NULL ? error_out_of_memory(error)
                           : answer_values(source, *values, count, error);
}

static pare_status values_count(const model *subject, const task_outputs *outputs, size_t *count,
                                pare_error *error) {
    const answer_source source = task_source(subject, outputs, 0);
    return answer_values(&source, NULL, count, error);
}

static pare_status embedding_check(const model *subject, const task_outputs *outputs,
                                   pare_error *error) {
    return values_count(subject, outputs, &(size_t){0}, error);
}

/* An array with what `describe` makes of each value. */
static json_t *describe_values(answer_source source,
                               json_t *(*describe)(const answer_source *source, size_t index,
                                                   float value)) {
    arena memory = {0};
    float *values;
    size_t count;
    json_t *list =
        task_read_values(&source, &memory, &values, &count, NULL) == PARE_OK ? json_array() : NULL;
    for (size_t i = 0; list != NULL && i < count; i++) {
        json_push(&list, describe(&source, i, values[i]));
    }
    arena_release(&memory);
    return list;
}

static json_t *describe_bare(const answer_source *source, size_t index, float value) {
    (void)source;
    (void)index;
    return json_finite(value);
}

static json_t *embedding_describe(const model *subject, const task_outputs *outputs, size_t row,
                                  const sample *found, size_t top_count) {
    (void)found;
    (void)top_count;
    return json_pack("{s:o}", "embedding",
                     describe_values(task_source(subject, outputs, row), describe_bare));
}

const decoder_def decoder_embedding = {.describe = embedding_describe, .check = embedding_check};

json_t *task_value_name(const answer_source *source, size_t index) {
    if (source->subject->class_count > 0 || !model_has_task(source->subject, TASK_REGRESS)) {
        return task_class_name(source->subject, index);
    }
    for (size_t i = 0;; i++) {
        const shape *dims = &source->outputs[i].shape;
        const size_t count = (size_t)shape_product(dims, 1, dims->rank);
        if (index < count) {
            char name[256];
            snprintf(name, sizeof name, count == 1 ? "%.200s" : "%.200s_%zu",
                     source->subject->graph->outputs[i]->name, index);
            return json_text(name);
        }
        index -= count;
    }
}

static json_t *describe_named(const answer_source *source, size_t index, float value) {
    return json_pack("{s:o, s:o}", "name", task_value_name(source, index), "value",
                     json_finite(value));
}

static json_t *numbers_describe(const model *subject, const task_outputs *outputs, size_t row,
                                const sample *found, size_t top_count) {
    (void)found;
    (void)top_count;
    return json_pack("{s:o}", "values",
                     describe_values(task_source(subject, outputs, row), describe_named));
}

const decoder_def decoder_numbers = {.describe = numbers_describe, .count_classes = values_count};

pare_status task_read_picture(const answer_source *source, int width, int height, arena *memory,
                              image *picture, float **values, pare_error *error) {
    pare_picture form;
    TRY(answer_picture(source, width, height, &form, NULL, NULL, error));
    *picture = (image){.width = form.width, .height = form.height, .channels = form.channels};
    picture->pixels = arena_allocate(memory, image_bytes(picture), 1);
    float *floats = values == NULL
                        ? NULL
                        : (*values = arena_allocate(memory, image_bytes(picture), sizeof **values));
    return memory->failed
               ? error_out_of_memory(error)
               : answer_picture(source, width, height, &form, picture->pixels, floats, error);
}

static pare_status picture_check(const model *subject, const task_outputs *outputs,
                                 pare_error *error) {
    const answer_source source = task_source(subject, outputs, 0);
    return answer_picture_channels(&source, &(int){0}, error);
}

/* It finds nothing to mark, but may refuse the image's size. */
static pare_status picture_locate(const model *subject, const task_outputs *outputs, size_t row,
                                  sample *out, pare_error *error) {
    const answer_source source = task_source(subject, outputs, row);
    return answer_picture(&source, out->picture.width, out->picture.height, &(pare_picture){0},
                          NULL, NULL, error);
}

static json_t *picture_describe(const model *subject, const task_outputs *outputs, size_t row,
                                const sample *found, size_t top_count) {
    (void)top_count;
    const answer_source source = task_source(subject, outputs, row);
    pare_picture form = {0};
    answer_picture(&source, found->picture.width, found->picture.height, &form, NULL, NULL, NULL);
    return json_pack("{s:{s:i, s:i, s:i, s:o, s:o}}", "result", "width", form.width, "height",
                     form.height, "channels", form.channels, "black", json_finite(form.black),
                     "white", json_finite(form.white));
}

const decoder_def decoder_picture = {
    .describe = picture_describe, .check = picture_check, .locate = picture_locate};
