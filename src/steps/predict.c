/* pare predict: a model's answers for images, or its outputs for raw tensors. */
#include "base/file.h"
#include "formats/csv.h"
#include "steps/image_pass.h"
#include "steps/input_shapes.h"
#include "steps/predict_tensors.h"
#include "workflow/text_table.h"

#include <math.h>

static const step_option options[] = {
    IMAGE_PASS_MODEL_OPTION,
    {.name = "images",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_list = true,
     .help = "image files, or folders of them"},
    {.name = "data", .type = OPTION_INPUT, .help = "a data set's folder, in place of images"},
    IMAGE_PASS_SPLIT_OPTION,
    {.name = "input",
     .type = OPTION_INPUT,
     .is_list = true,
     .help = "an .npy file for the model's next input, in place of images"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .file_name = "predictions",
     .help = "a folder for predictions.json and predictions.csv, or for output_0.npy, ..."},
    {.name = "top",
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "5",
     .help = "how many classes to give for each image"},
    IMAGE_PASS_BATCH_OPTION,
    SHAPE_OPTION,
    IMAGE_PASS_STRICT_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

/* A model without inputs needs only -o. */
static bool takes_tensors(const step_call *call) {
    return step_given(call, "input") ||
           (step_given(call, "output") && !step_given(call, "images") && !step_given(call, "data"));
}

static pare_status predict_check(const step_call *call, pare_error *error) {
    bool is_raw = takes_tensors(call);
    if (step_given(call, "images") + step_given(call, "data") + is_raw != 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "predict needs exactly one of IMAGES, --data and --input");
    }
    if (step_given(call, "split") && !step_given(call, "data")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--split goes with --data");
    }
    if (is_raw && !step_given(call, "output")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--input needs -o, a folder to write to");
    }
    if (is_raw && step_description_given(call) != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--%s is for images, not for --input",
                         step_description_given(call));
    }
    for (const char *const *name = NAMES("top", "batch-size", "strict"); *name != NULL; name++) {
        if (is_raw && step_given(call, *name)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "--%s is for images, not for --input",
                             *name);
        }
    }
    return PARE_OK;
}

/* Answers go to the two files as they come, or else into `answers`. */
typedef struct prediction {
    image_pass pass;
    const char *model_path;
    size_t top_count;
    size_t answer_count;
    json_t *answers;
    atomic_file json_file;
    atomic_file csv_file;
} prediction;

static void write_csv_heading(csv_writer *csv, const json_t *answer) {
    csv_write_text(csv, "image");
    if (json_at(answer, "label") != NULL) {
        csv_write_text(csv, "label");
    }
    for (size_t rank = 1; rank <= json_array_size(json_at(answer, "top")); rank++) {
        for (const char *const *key = NAMES("class", "score"); *key != NULL; key++) {
            char heading[48];
            snprintf(heading, sizeof heading, "%s_%zu", *key, rank);
            csv_write_text(csv, rank == 1 ? *key : heading);
        }
    }
    csv_end_row(csv);
}

static void write_csv_row(csv_writer *csv, const json_t *answer) {
    csv_write_text(csv, json_text_at(answer, "image"));
    if (json_at(answer, "label") != NULL) {
        csv_write_text(csv, json_text_at(answer, "label"));
    }
    const json_t *top = json_at(answer, "top");
    for (size_t i = 0; i < json_array_size(top); i++) {
        const json_t *score = json_at(json_array_get(top, i), "score");
        csv_write_text(csv, json_text_at(json_array_get(top, i), "class"));
        csv_write_number(csv, json_is_number(score) ? json_number_value(score) : NAN);
    }
    csv_end_row(csv);
}

static pare_status keep_answer(prediction *state, json_t *answer, pare_error *error) {
    FILE *stream = state->json_file.stream;
    if (stream == NULL) {
        return json_array_append(state->answers, answer) == 0 ? PARE_OK
                                                              : error_out_of_memory(error);
    }
    csv_writer csv = {.stream = state->csv_file.stream};
    if (state->answer_count == 0) {
        write_csv_heading(&csv, answer);
    }
    write_csv_row(&csv, answer);
    fputs(state->answer_count++ == 0 ? "\n" : ",\n", stream);
    /* A failure to write stays on the stream, and the commit reports it. */
    bool is_written = json_dumpf(answer, stream, JSON_REAL_PRECISION(9)) == 0;
    return is_written || ferror(stream) ? PARE_OK : error_out_of_memory(error);
}

static pare_status answer_batch(void *user, const task_outputs *outputs, const batch *images,
                                pare_error *error) {
    prediction *state = user;
    const image_pass *pass = &state->pass;
    for (size_t row = 0; row < images->count; row++) {
        json_t *decoded;
        pare_status status =
            pass->task->decode(pass->subject, outputs, row, state->top_count, &decoded, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot predict with '%s'", state->model_path);
        }
        char name[PATH_MAX];
        dataset_sample_name(pass->data, images->indices[row], name, sizeof name);
        int32_t label = images->labels[row];
        json_t *truth =
            label == LABEL_NONE ? NULL : json_text(dataset_class_names(pass->data)[label]);
        json_t *answer = json_pack("{s:o, s:o*}", "image", json_text(name), "label", truth);
        json_merge(&answer, decoded);
        status = answer == NULL ? error_out_of_memory(error) : keep_answer(state, answer, error);
        json_decref(answer);
        TRY(status);
    }
    return PARE_OK;
}

static pare_status open_images(const step_call *call, dataset **out, pare_error *error) {
    dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                              .is_strict = step_flag(call, "strict")};
    if (step_given(call, "data")) {
        return dataset_open(step_text(call, "data"), &wanted, out, error);
    }
    const char *const *paths;
    size_t count = step_list(call, "images", &paths);
    return dataset_open_images(paths, count, wanted.is_strict, out, error);
}

static pare_status open_files(prediction *state, const char *folder, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/predictions.csv", folder));
    TRY(atomic_file_open(&state->csv_file, path, error));
    TRY(path_format(path, error, "%s/predictions.json", folder));
    TRY(atomic_file_open(&state->json_file, path, error));
    fputs("{\"version\": 1, \"predictions\": [", state->json_file.stream);
    return PARE_OK;
}

static pare_status predict_images(prediction *state, const step_call *call, json_t **result,
                                  pare_error *error) {
    image_pass *pass = &state->pass;
    const char *folder = step_text(call, "output");
    TRY(image_pass_open(pass, call, error));
    TRY(open_images(call, &pass->data, error));
    if (folder != NULL) {
        TRY(open_files(state, folder, error));
    }
    TRY(image_pass_run(pass, call, "predict", answer_batch, state, error));
    if (folder != NULL) {
        fputs("\n]}\n", state->json_file.stream);
        TRY(atomic_file_commit(&state->json_file, error));
        TRY(atomic_file_commit(&state->csv_file, error));
    }
    *result = json_pack("{s:I, s:I}", "images", (json_int_t)pass->image_count, "skipped",
                        (json_int_t)dataset_broken_count(pass->data));
    json_merge(result, folder == NULL
                           ? json_pack("{s:O}", "predictions", state->answers)
                           : json_pack("{s:o, s:o}", "json", json_text(state->json_file.path),
                                       "csv", json_text(state->csv_file.path)));
    return PARE_OK;
}

static pare_status predict_run(step_call *call, json_t **result, pare_error *error) {
    if (takes_tensors(call)) {
        return predict_tensors(call, result, error);
    }
    prediction state = {.model_path = step_text(call, "model"),
                        .top_count = (size_t)step_integer(call, "top"),
                        .answers = json_array()};
    pare_status status = predict_images(&state, call, result, error);
    atomic_file_abandon(&state.json_file);
    atomic_file_abandon(&state.csv_file);
    json_decref(state.answers);
    image_pass_release(&state.pass);
    return status;
}

static void render_answers(const json_t *answers, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<image", ">score", "<class"));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        const json_t *top = json_at(answer, "top");
        for (size_t rank = 0; rank < json_array_size(top); rank++) {
            const json_t *entry = json_array_get(top, rank);
            text_table_cell(&table, "%s", rank == 0 ? json_text_at(answer, "image") : "");
            text_table_cell(&table, "%s", percent_text(json_number_at(entry, "score")).text);
            text_table_cell(&table, "%s", json_text_at(entry, "class"));
        }
    }
    text_table_finish(&table, out);
}

static void render_tensors(const json_t *outputs, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<output", "<type", "<shape", "<file"));
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *output = json_array_get(outputs, i);
        char dims[sizeof(shape_label)] = "";
        json_dumpb(json_at(output, "shape"), dims, sizeof dims - 1, 0);
        text_table_cell(&table, "%s", json_text_at(output, "name"));
        text_table_cell(&table, "%s", json_text_at(output, "type"));
        text_table_cell(&table, "%s", dims);
        text_table_cell(&table, "%s", json_text_at(output, "file"));
    }
    text_table_finish(&table, out);
}

static void predict_render(const json_t *result, FILE *out) {
    if (json_at(result, "outputs") != NULL) {
        render_tensors(json_at(result, "outputs"), out);
    } else if (json_at(result, "predictions") != NULL) {
        render_answers(json_at(result, "predictions"), out);
    } else {
        fprintf(out, "Wrote the answers for %lld images to %s and %s\n",
                json_integer_at(result, "images"), json_text_at(result, "json"),
                json_text_at(result, "csv"));
    }
    if (json_integer_at(result, "skipped") > 0) {
        fprintf(out, "Skipped %lld that could not be read\n", json_integer_at(result, "skipped"));
    }
}

const step_def step_predict = {
    .name = "predict",
    .version = 1,
    .summary = "Run a model on images, or on raw tensors",
    .options = options,
    .check = predict_check,
    .run = predict_run,
    .render = predict_render,
    .result_keys = NAMES("images", "skipped"),
    .is_cacheable = true,
};
