/* Takes an image file, and gives its task's answer. */
#include "data/drawing.h"
#include "data/png_file.h"
#include "formats/text.h"
#include "models/image_input.h"
#include "runtime/feed.h"
#include "serve/inference.h"
#include "tasks/task.h"

#include <float.h>
#include <math.h>
#include <string.h>

static pare_status read_query(inference *self, const task_def *task, pare_error *error) {
    const char *top = exchange_query(self->call, "top");
    const char *score = exchange_query(self->call, "min_score");
    const char *const names[] = {"top", task->truth == TRUTH_BOXES ? "min_score" : NULL, NULL};
    TRY(exchange_check_query(self->call, names, error));
    double count = 1;
    if (top != NULL && (!text_to_number(top, &count) || count < 1 || count != floor(count))) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'top' is a whole number from 1");
    }
    self->top_count = top != NULL ? (size_t)fmin(count, INT32_MAX) : task->decoder->usual_top_count;
    return score == NULL || (text_to_number(score, &self->least_score) && self->least_score >= 0 &&
                             self->least_score <= 1)
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "'min_score' is a number from 0 to 1");
}

/* Where the model fixes a larger batch, the other rows stay zero. */
static pare_status fill_inputs(inference *self, const preprocess_spec *spec, const image *picture,
                               preprocess_scratch *scratch, pare_error *error) {
    const graph *network = self->served->ports.declared.graph;
    preprocess_spec sized;
    TRY(preprocess_size_for(spec, picture->width, picture->height, &sized, error));
    const shape images = feed_batch_shape(&sized, network->inputs[0]->tensor.shape.dims[0]);
    shape shapes[FEED_INPUT_LIMIT];
    feed_input_shapes(network, &images, shapes);
    for (size_t i = 0; i < MIN(network->input_count, FEED_INPUT_LIMIT); i++) {
        tensor *input = &self->inputs[i];
        *input = (tensor){.type = network->inputs[i]->tensor.type, .shape = shapes[i]};
        TRY(shape_check(&input->shape, error));
        input->data = inference_allocate(self, input);
        TRY(input->data == NULL ? error_out_of_memory(error) : PARE_OK);
        if (i > 0) {
            feed_fill_mask(input);
        }
    }
    const image_view view = image_as_view(picture);
    return feed_image(spec, &view, scratch, &self->inputs[0], 0, error);
}

pare_status image_request_read(inference *self, pare_error *error) {
    exchange *call = self->call;
    const model *subject = &self->served->ports.declared;
    preprocess_spec spec;
    const task_def *task;
    TRY(task_of(subject, &task, error));
    TRY(read_query(self, task, error));
    const bool takes_images = subject->preprocess.channels != 0 ||
                              model_image_input(subject, 1, 1, &spec, NULL) == PARE_OK;
    TRY(takes_images ? model_preprocess(subject, self->served->name, &spec, error) : PARE_OK);
    if (!takes_images || !feed_takes_one_tensor(subject->graph)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model does not take one batch of images; send it tensors");
    }
    const char *type = exchange_header(call, "Content-Type");
    if (type != NULL && strncmp(type, "multipart/", strlen("multipart/")) == 0) {
        return exchange_refuse(call, 415, error,
                               "send the file as the body itself, as curl's --data-binary does");
    }
    image picture = {0};
    preprocess_scratch scratch = {0};
    pare_status status = image_decode_in(call->body, call->body_bytes, spec.range, &picture, error);
    if (status == PARE_OK) {
        self->width = picture.width;
        self->height = picture.height;
        status = fill_inputs(self, &spec, &picture, &scratch, error);
    }
    preprocess_scratch_release(&scratch);
    image_release(&picture);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot read the image");
}

static void drop_weak_boxes(json_t *boxes, double least_score) {
    size_t count = json_array_size(boxes);
    while (count > 0 && json_number_at(json_array_get(boxes, count - 1), "score") < least_score) {
        json_array_remove(boxes, --count);
    }
}

static pare_status add_mask(const image *mask, arena *memory, json_t **answer, pare_error *error) {
    const class_palette palette = class_palette_make();
    const image_view view = image_as_view(mask);
    const char *file;
    TRY(png_encode_base64(&view, palette.colors[0], memory, &file, error));
    const json_t *classes = json_object_get(*answer, "classes");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        json_t *entry = json_array_get(classes, i);
        const uint8_t *color = palette.colors[json_integer_at(entry, "index")];
        json_object_set_new(entry, "color",
                            json_sprintf("#%02x%02x%02x", color[0], color[1], color[2]));
    }
    json_merge(answer, json_pack("{s:s}", "mask", file));
    return PARE_OK;
}

static pare_status add_picture(const inference *self, const answer_source *source, json_t **answer,
                               pare_error *error) {
    image picture;
    const char *file;
    TRY(task_read_picture(source, self->width, self->height, &self->call->memory, &picture, NULL,
                          error));
    const image_view view = image_as_view(&picture);
    TRY(png_encode_base64(&view, NULL, &self->call->memory, &file, error));
    json_merge(answer, json_pack("{s:s}", "picture", file));
    return PARE_OK;
}

pare_status image_request_answer(inference *self, pare_error *error) {
    model asked = *engine_model(self->served->engine);
    const model *subject = &asked;

    /* A foreign head's own threshold is high, so a request may also lower it. */
    const bool is_foreign =
        model_has_task(subject, TASK_DETECT) && detector_is_foreign(&asked.detector);
    if (is_foreign && exchange_query(self->call, "min_score") != NULL) {
        asked.detector.score_threshold = (float)self->least_score;
    }
    task_outputs outputs = {.count = MIN(subject->graph->output_count, TASK_OUTPUT_LIMIT),
                            .batch_size = self->inputs[0].shape.dims[0]};
    memcpy(outputs.tensors, self->outputs, outputs.count * sizeof(tensor));
    sample found = {.picture = {.width = self->width, .height = self->height}};
    json_t *decoded;
    pare_status status =
        task_answer(subject, &outputs, 0, self->top_count, &found, &decoded, error);
    drop_weak_boxes(json_object_get(decoded, "boxes"), self->least_score);
    if (status == PARE_OK && found.mask.width > 0) {
        status = add_mask(&found.mask, &self->call->memory, &decoded, error);
    }
    if (status == PARE_OK && model_has_task(subject, TASK_IMAGE)) {
        const answer_source source = task_source(subject, &outputs, 0);
        status = add_picture(self, &source, &decoded, error);
    }
    sample_release(&found);
    json_t *answer = inference_heading(self);
    json_merge(&answer, json_pack("{s:i, s:i}", "width", self->width, "height", self->height));
    json_merge(&answer, decoded);
    if (is_foreign) {
        json_merge(&answer, json_pack("{s:f}", "shown_score", asked.detector.score_threshold));
    }
    if (status != PARE_OK) {
        json_decref(answer);
        return status;
    }
    return exchange_reply_json(self->call, answer, FLT_DECIMAL_DIG, error);
}
