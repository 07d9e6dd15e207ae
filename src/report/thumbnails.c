/* The pictures of a report's mistakes. For boxes and masks the model is run again, on those few. */
#include "data/drawing.h"
#include "data/png_file.h"
#include "data/thumbnail.h"
#include "jobs/model_input.h"
#include "report/run.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#define PAIR_SIDE 240

typedef struct illustrator {
    image_pass pass; /* Its engine is NULL for a classifier. */
    pare_context *context;
    preprocess_scratch scratch;
    sample source;
    sample halves[2];
    image pair;
} illustrator;

static pare_status draw_pair(illustrator *self, pare_error *error) {
    const image *whole = &self->source.picture;
    TRY(pare_context_set_image(self->context, 0, whole->pixels, whole->width, whole->height,
                               whole->channels, image_as_view(whole).row_bytes, error));
    TRY(pare_context_run(self->context, error));
    const double factor = (double)PAIR_SIDE / MAX(whole->width, whole->height);
    const preprocess_spec small = {.width = (int)ceil(whole->width * factor),
                                   .height = (int)ceil(whole->height * factor),
                                   .channels = 3};
    const resize_geometry geometry = preprocess_geometry(&small, whole->width, whole->height);
    TRY(image_reserve(&self->pair, 2 * (int64_t)small.width, small.height, 3, error));
    for (size_t side = 0; side < 2; side++) {
        sample *half = &self->halves[side];
        const task_outputs outputs = task_outputs_of(self->context);
        TRY(sample_resize(&self->source, &geometry, &self->scratch, half, error));
        TRY(side == 0
                ? PARE_OK
                : self->pass.task->decoder->locate(self->pass.subject, &outputs, 0, half, error));
        TRY(draw_marks(&half->picture, half,
                       &(drawing_options){.least_score = side == 0 ? 0 : (float)SHOWN_SCORE},
                       error));
        const size_t row_bytes = image_as_view(&half->picture).row_bytes;
        for (size_t y = 0; y < (size_t)small.height; y++) {
            memcpy(self->pair.pixels + (2 * y + side) * row_bytes,
                   half->picture.pixels + y * row_bytes, row_bytes);
        }
    }
    return PARE_OK;
}

/* The image must still be the one that the index meant. */
static pare_status illustrate(illustrator *self, const json_t *mistake, arena *memory,
                              const char **out) {
    dataset *data = self->pass.data;
    const size_t index = (size_t)json_integer_at(mistake, "index");
    char name[PATH_MAX] = "";
    if (index < dataset_count(data)) {
        dataset_sample_name(data, index, name, sizeof name);
    }
    json_t *now = json_text(name);
    bool is_gone = *name == '\0' || !json_equal(now, json_at(mistake, "image"));
    json_decref(now);
    TRY(is_gone ? PARE_OK : dataset_read(data, index, &self->source, &is_gone, NULL));
    if (is_gone) {
        return PARE_FAILED;
    }
    TRY(self->context == NULL ? PARE_OK : draw_pair(self, NULL));
    const image_view picture =
        image_as_view(self->context == NULL ? &self->source.picture : &self->pair);
    return self->context == NULL ? thumbnail_of(&picture, memory, out, NULL)
                                 : png_encode_base64(&picture, NULL, memory, out, NULL);
}

static pare_status open_sources(illustrator *self, const json_t *evaluation, const char *model_path,
                                arena *memory) {
    const char *half = json_text_at(evaluation, "half");
    dataset_options part = {.half = half[0] == '\0'              ? HALF_BOTH
                                    : strcmp(half, "first") == 0 ? HALF_FIRST
                                                                 : HALF_SECOND,
                            .is_quiet = true};
    if (json_at(evaluation, "top1") == NULL) {
        TRY(image_pass_open_other(&self->pass, model_path, 1, NULL));
        TRY(self->pass.task->decoder->locate == NULL
                ? PARE_FAILED
                : pare_context_create(self->pass.engine, 1, 0, &self->context, NULL));
        part.truth = self->pass.task->truth;
    }
    const json_t *classes = json_at(evaluation, "classes");
    const char **names = arena_allocate(memory, json_array_size(classes) + 1, sizeof *names);
    for (part.class_names = names; names != NULL && part.class_count < json_array_size(classes);
         part.class_count++) {
        names[part.class_count] = json_text_at(json_array_get(classes, part.class_count), "name");
    }
    TRY(dataset_split_parse(json_text_at(evaluation, "split"), &part.split, NULL));
    return dataset_open(json_text_at(evaluation, "data"), &part, &self->pass.data, NULL);
}

void report_add_thumbnails(const json_t *evaluation, const char *model_path, arena *memory) {
    const json_t *mistakes = json_at(evaluation, "mistakes");
    illustrator self = {0};
    if (json_array_size(mistakes) > 0 &&
        open_sources(&self, evaluation, model_path, memory) == PARE_OK) {
        for (size_t i = 0; i < json_array_size(mistakes); i++) {
            const char *text;
            if (illustrate(&self, json_array_get(mistakes, i), memory, &text) == PARE_OK) {
                json_object_set_new(json_array_get(mistakes, i), "thumbnail", json_string(text));
            }
        }
    }
    pare_context_free(self.context);
    image_pass_release(&self.pass);
    preprocess_scratch_release(&self.scratch);
    sample_release(&self.source);
    sample_release(&self.halves[0]);
    sample_release(&self.halves[1]);
    image_release(&self.pair);
}
