/* Writes predictions as they come. A classifier's CSV has a row for each image; the others' have
 * one for each box or class. */
#include "jobs/predict/files.h"

#include "data/png_file.h"
#include "formats/csv.h"
#include "formats/npy.h"

#include <math.h>
#include <string.h>

#define CSV_NAME "predictions.csv"
#define JSON_NAME "predictions.json"
#define EMBEDDINGS_NAME "embeddings.npy"
#define RESULTS_NAME "coco_results.json"

pare_status prediction_files_open(prediction_files *self, text_span inputs, pare_error *error) {
    const decoder_def *decoder = self->pass->task->decoder;
    self->keys = decoder->list_keys == NULL
                     ? decoder->answer_keys
                     : decoder->list_keys(self->pass->subject, &self->memory);
    TRY(self->memory.failed ? error_out_of_memory(error) : PARE_OK);
    TRY(output_folder_open(&self->output, inputs, self->folder, error));
    const char *draft = self->output.draft;
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" CSV_NAME, draft));
    TRY(atomic_file_open(&self->csv, path, error));
    TRY(path_format(path, error, "%s/" JSON_NAME, draft));
    TRY(atomic_file_open(&self->json, path, error));
    fputs("{\"version\": 1, \"predictions\": [", self->json.stream);
    TRY(path_format(path, error, "%s/" RESULTS_NAME, draft));
    return self->pass->task->truth == TRUTH_BOXES ? results_writer_open(&self->results, path, error)
                                                  : PARE_OK;
}

/* Gives the object the path that a file of the draft is going to have. */
static pare_status set_path(const prediction_files *self, json_t *object, const char *key,
                            const char *name, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", self->folder, name));
    return json_object_set_new(object, key, json_text(path)) == 0 ? PARE_OK
                                                                  : error_out_of_memory(error);
}

static void write_heading(csv_writer *csv, const json_t *answer, const char *const *keys,
                          size_t repeat_count) {
    csv_write_text(csv, "image");
    if (json_at(answer, "label") != NULL) {
        csv_write_text(csv, "label");
    }
    for (size_t rank = 1; rank <= repeat_count; rank++) {
        for (const char *const *key = keys; *key != NULL; key++) {
            char heading[48];
            snprintf(heading, sizeof heading, "%s_%zu", *key, rank);
            csv_write_text(csv, rank == 1 ? *key : heading);
        }
    }
    csv_end_row(csv);
}

static void write_rows(const prediction_files *self, const json_t *answer) {
    const task_def *task = self->pass->task;
    const json_t *list = json_at(answer, self->keys[0]);
    const size_t row_items = task->decoder->locate == NULL ? json_array_size(list) : 1;
    csv_writer csv = {.stream = self->csv.stream};
    if (self->answer_count == 0) {
        write_heading(&csv, answer, self->keys + 1, row_items);
    }
    for (size_t first = 0; first < json_array_size(list); first += row_items) {
        csv_write_text(&csv, json_text_at(answer, "image"));
        if (json_at(answer, "label") != NULL) {
            csv_write_text(&csv, json_text_at(answer, "label"));
        }
        for (size_t i = first; i < first + row_items; i++) {
            for (const char *const *key = self->keys + 1; *key != NULL; key++) {
                const json_t *value = json_at(json_array_get(list, i), *key);
                if (json_is_string(value)) {
                    csv_write_text(&csv, json_string_value(value));
                } else {
                    csv_write_number(&csv, json_is_number(value) ? json_number_value(value) : NAN);
                }
            }
        }
        csv_end_row(&csv);
    }
}

/* Images of different folders may share a name. NULL when out of memory. */
static const char *claim_stem(prediction_files *self, size_t index) {
    char name[PATH_MAX];
    dataset_sample_name(self->pass->data, index, name, sizeof name);
    char *own = basename(name);
    char *dot = strrchr(own, '.');
    if (dot != NULL) {
        *dot = '\0';
    }
    const char *stem = arena_text(&self->memory, own);
    while (stem != NULL && name_map_get(&self->stems, stem) != NULL) {
        stem = arena_format(&self->memory, "%s-%zu", stem, index + 1);
    }
    return stem != NULL && name_map_put(&self->stems, &self->memory, stem, self) ? stem : NULL;
}

static pare_status save_picture(prediction_files *self, const char *kind, const char *stem,
                                const image *picture, const uint8_t *palette, json_t *answer,
                                pare_error *error) {
    char name[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(name, error, "%ss/%s.png", kind, stem));
    TRY(path_format(path, error, "%s/%s", self->output.draft, name));
    TRY(png_save(picture, palette, path, error));
    TRY(output_folder_check(&self->output, name, error));
    return set_path(self, answer, kind, name, error);
}

static pare_status save_pictures(prediction_files *self, size_t index, json_t *answer,
                                 const sample *found, pare_error *error) {
    const char *stem = claim_stem(self, index);
    if (stem == NULL) {
        return error_out_of_memory(error);
    }
    if (found->mask.width > 0) {
        const class_palette palette = class_palette_make();
        TRY(save_picture(self, "mask", stem, &found->mask, palette.colors[0], answer, error));
    }
    bool is_skipped = true;
    image *picture = &self->source.picture;
    TRY(self->has_pictures
            ? dataset_read(self->pass->data, index, &self->source, &is_skipped, error)
            : PARE_OK);
    if (is_skipped || picture->width != found->picture.width ||
        picture->height != found->picture.height) {
        return PARE_OK;
    }
    TRY(draw_marks(picture, found, &self->drawing, error));
    return save_picture(self, "picture", stem, picture, NULL, answer, error);
}

static pare_status save_outputs(prediction_files *self, const prediction_source *from,
                                json_t *answer, pare_error *error) {
    const char *stem = claim_stem(self, from->index);
    if (stem == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < from->outputs->count; i++) {
        const tensor part = task_output_row(from->outputs, i, from->row);
        json_t *entry = json_array_get(json_at(answer, "outputs"), i);
        char name[PATH_MAX];
        char path[PATH_MAX];
        TRY(path_format(name, error, "output_%zu/%s.npy", i, stem));
        TRY(path_format(path, error, "%s/%s", self->output.draft, name));
        TRY(npy_write(path, &part, error));
        TRY(output_folder_check(&self->output, name, error));
        if (shape_count(&part.shape) > LISTED_RAW_VALUES) {
            json_object_del(entry, "values");
        }
        TRY(set_path(self, entry, "file", name, error));
    }
    return PARE_OK;
}

/* The row of predictions.csv has the image, and then a column for each of these. */
static void write_wide_row(const prediction_files *self, const json_t *answer, const json_t *names,
                           const json_t *cells) {
    csv_writer csv = {.stream = self->csv.stream};
    for (int is_heading = self->answer_count == 0; is_heading >= 0; is_heading--) {
        csv_write_text(&csv, is_heading ? "image" : json_text_at(answer, "image"));
        for (size_t i = 0; i < json_array_size(cells); i++) {
            const json_t *cell = json_array_get(is_heading ? names : cells, i);
            if (json_is_string(cell)) {
                csv_write_text(&csv, json_string_value(cell));
            } else {
                csv_write_number(&csv, json_is_number(cell) ? json_number_value(cell) : NAN);
            }
        }
        csv_end_row(&csv);
    }
}

static pare_status add_embedding(prediction_files *self, const float *values, size_t count,
                                 json_t *answer, pare_error *error) {
    if (self->embeddings.stream == NULL) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s/" EMBEDDINGS_NAME, self->output.draft));
        TRY(atomic_file_open(&self->embeddings, path, error));
        npy_write_table_header(self->embeddings.stream, 0, count);
        self->embedding_length = count;
    }
    fwrite(values, sizeof *values, count, self->embeddings.stream);
    json_object_del(answer, "embedding");
    return json_object_set_new(answer, "row", json_integer((json_int_t)self->answer_count)) == 0
               ? PARE_OK
               : error_out_of_memory(error);
}

/* A map also goes into an .npy file, since its numbers may mean more than 256 greys show. */
static pare_status add_picture(prediction_files *self, const prediction_source *from,
                               const answer_source *source, arena *memory, json_t *answer,
                               pare_error *error) {
    const char *stem = claim_stem(self, from->index);
    const bool is_map = json_integer_at(answer, "result.channels") == 1;
    image picture;
    float *values = NULL;
    TRY(stem == NULL
            ? error_out_of_memory(error)
            : task_read_picture(source, from->found->picture.width, from->found->picture.height,
                                memory, &picture, is_map ? &values : NULL, error));
    TRY(save_picture(self, "picture", stem, &picture, NULL, answer, error));
    if (!is_map) {
        return PARE_OK;
    }
    char name[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(name, error, "maps/%s.npy", stem));
    TRY(path_format(path, error, "%s/%s", self->output.draft, name));
    TRY(npy_write(path, &(tensor){PARE_FLOAT32, SHAPE(picture.height, picture.width), values},
                  error));
    TRY(output_folder_check(&self->output, name, error));
    return set_path(self, answer, "map", name, error);
}

/* For an answer of numbers or a picture. */
static pare_status add_values(prediction_files *self, const prediction_source *from, json_t *answer,
                              pare_error *error) {
    const model *subject = self->pass->subject;
    const answer_source source = task_source(subject, from->outputs, from->row);
    arena memory = {0};
    json_t *names = json_array();
    json_t *cells = json_array();
    float *values = NULL;
    size_t count = 0;
    pare_status status;
    TRY_OR_DONE(model_has_values(subject)
                    ? task_read_values(&source, &memory, &values, &count, error)
                    : add_picture(self, from, &source, &memory, answer, error));
    if (model_has_task(subject, TASK_EMBED)) {
        TRY_OR_DONE(add_embedding(self, values, count, answer, error));
        count = 0;
    }
    for (const char *const *key = NAMES("row", "picture", "map"); *key != NULL; key++) {
        if (json_at(answer, *key) != NULL) {
            json_push(&names, json_string(*key));
            json_push(&cells, json_incref(json_at(answer, *key)));
        }
    }
    for (size_t i = 0; i < count; i++) {
        json_push(&names, self->answer_count == 0 ? task_value_name(&source, i) : json_null());
        json_push(&cells, json_finite(values[i]));
    }
    TRY_OR_DONE(names == NULL || cells == NULL ? error_out_of_memory(error) : PARE_OK);
    write_wide_row(self, answer, names, cells);

done:
    json_decref(names);
    json_decref(cells);
    arena_release(&memory);
    return status;
}

pare_status prediction_files_add(prediction_files *self, const prediction_source *from,
                                 json_t *answer, pare_error *error) {
    const bool lists_things = self->pass->task->decoder->answer_keys != NULL;
    if (!lists_things) {
        TRY(add_values(self, from, answer, error));
    } else if (self->pass->task->decoder->gives_tensors) {
        TRY(save_outputs(self, from, answer, error));
    } else if (self->pass->task->decoder->locate != NULL) {
        TRY(save_pictures(self, from->index, answer, from->found, error));
    }
    if (self->results.file.stream != NULL) {
        results_writer_add(&self->results, self->pass->data, from->index, from->found);
    }
    if (lists_things) {
        write_rows(self, answer);
    }
    FILE *stream = self->json.stream;
    fputs(self->answer_count++ == 0 ? "\n" : ",\n", stream);

    /* A failure to write stays on the stream, and the commit reports it. */
    const bool is_written = json_dumpf(answer, stream, JSON_REAL_PRECISION(9)) == 0;
    return is_written || ferror(stream) ? PARE_OK : error_out_of_memory(error);
}

pare_status prediction_files_commit(prediction_files *self, json_t **result, pare_error *error) {
    fputs("\n]}\n", self->json.stream);
    TRY(atomic_file_commit(&self->json, error));
    TRY(atomic_file_commit(&self->csv, error));
    TRY(set_path(self, *result, "json", JSON_NAME, error));
    TRY(set_path(self, *result, "csv", CSV_NAME, error));
    if (self->results.file.stream != NULL) {
        TRY(results_writer_commit(&self->results, error));
        TRY(set_path(self, *result, "coco_results", RESULTS_NAME, error));
    }
    if (self->embeddings.stream != NULL) {
        fseek(self->embeddings.stream, 0,
              SEEK_SET); /* Unlike rewind, it keeps an earlier failure. */
        npy_write_table_header(self->embeddings.stream, self->answer_count, self->embedding_length);
        TRY(atomic_file_commit(&self->embeddings, error));
        TRY(set_path(self, *result, "embeddings", EMBEDDINGS_NAME, error));
    }
    return output_folder_commit(&self->output, error);
}

void prediction_files_release(prediction_files *self) {
    atomic_file_abandon(&self->json);
    atomic_file_abandon(&self->csv);
    atomic_file_abandon(&self->embeddings);
    atomic_file_abandon(&self->results.file);
    output_folder_release(&self->output);
    arena_release(&self->memory);
    sample_release(&self->source);
}
