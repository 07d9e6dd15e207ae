/* pare predict: a model's answers for images, or its outputs for raw tensors. */
#include "formats/text_table.h"
#include "steps/model_input.h"
#include "steps/predict_files.h"
#include "steps/predict_tensors.h"
#include "tasks/task.h"

#include <math.h>
#include <string.h>

/* The table shows so many values of a raw output. */
#define SHOWN_RAW_VALUES 6

/* The most that a result lists, over all images. */
#define RAW_VALUE_LIMIT 2e7

static const step_option options[] = {
    IMAGE_PASS_MODEL_OPTION,
    {.name = "images",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_list = true,
     .help = "image files, or folders of them"},
    {.name = "data", .type = OPTION_INPUT, .help = "a data set, in place of images"},
    IMAGE_PASS_SPLIT_OPTION,
    {.name = "input",
     .type = OPTION_INPUT,
     .is_list = true,
     .help = "an .npy file for the model's next input, in place of images"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .file_name = "predictions",
     .help = "a folder for predictions.json, predictions.csv and any pictures, or for "
             "output_0.npy, ..."},
    {.name = "top",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "how many classes, boxes or raw values to give for each image; if not given, a "
             "classifier's 5 and else all"},
    {.name = "pictures",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "draw the boxes or the mask on a copy of each image"},
    IMAGE_PASS_BATCH_OPTION,
    DEVICE_OPTION("where to run it on images; cuda takes a float model, and computes in fp32"),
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
    const model_request model_file = step_model_request(call);
    if (is_raw && description_first_set(&model_file.description) != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--%s is for images, not for --input",
                         description_first_set(&model_file.description));
    }
    for (const char *const *name = NAMES("top", "pictures", "batch-size", "device", "strict");
         *name != NULL; name++) {
        if (is_raw && step_given(call, *name)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "--%s is for images, not for --input",
                             *name);
        }
    }
    return PARE_OK;
}

/* Answers go to the files as they come, or else into `answers`. */
typedef struct prediction {
    image_pass pass;
    const char *model_path;
    size_t top_count;
    sample found;
    json_t *answers;
    double raw_value_count; /* Of those in `answers`. */
    prediction_files files;
} prediction;

/* As JSON, each value takes some fifty bytes until the last image is done. */
static pare_status count_raw_values(prediction *state, const task_outputs *outputs,
                                    size_t image_count, pare_error *error) {
    for (size_t i = 0; i < outputs->count && state->pass.task->decoder->gives_tensors &&
                       state->files.folder == NULL;
         i++) {
        const tensor part = task_output_row(outputs, i, 0);
        state->raw_value_count +=
            (double)image_count * (double)MIN((size_t)shape_count(&part.shape), state->top_count);
    }
    if (state->raw_value_count > RAW_VALUE_LIMIT) {
        return error_set(error, PARE_FAILED,
                         "the raw outputs are over %.0f numbers; -o writes them to files",
                         RAW_VALUE_LIMIT);
    }
    return PARE_OK;
}

static pare_status answer_batch(void *user, const task_outputs *outputs, const batch *images,
                                pare_error *error) {
    prediction *state = user;
    const image_pass *pass = &state->pass;
    TRY(count_raw_values(state, outputs, images->count, error));
    for (size_t row = 0; row < images->count; row++) {
        json_t *decoded;
        state->found.picture = images->truths[row].picture;
        pare_status status = task_answer(pass->subject, outputs, row, state->top_count,
                                         &state->found, &decoded, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot predict with '%s'", state->model_path);
        }
        state->found.box_count = MIN(state->found.box_count, state->top_count);
        char name[PATH_MAX];
        dataset_sample_name(pass->data, images->indices[row], name, sizeof name);
        int32_t label = images->labels[row];
        json_t *truth =
            label == LABEL_NONE ? NULL : json_text(dataset_class_names(pass->data)[label]);
        json_t *answer = json_pack("{s:o, s:o*}", "image", json_text(name), "label", truth);
        json_merge(&answer, decoded);
        if (answer != NULL && state->files.folder != NULL) {
            const prediction_source from = {images->indices[row], &state->found, outputs, row};
            status = prediction_files_add(&state->files, &from, answer, error);
        } else if (json_array_append(state->answers, answer) != 0) {
            status = error_out_of_memory(error);
        }
        json_decref(answer);
        TRY(status);
    }
    return PARE_OK;
}

/* A detector's classes are matched to the data's, for the ids of COCO's results. */
static pare_status open_images(const step_call *call, image_pass *pass, pare_error *error) {
    dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                              .is_strict = step_flag(call, "strict")};
    if (!step_given(call, "data")) {
        const char *const *paths;
        size_t count = step_list(call, "images", &paths);
        return dataset_open_images(paths, count, wanted.is_strict, &pass->data, error);
    }
    if (pass->task->decoder->locate != NULL) {
        wanted.truth = pass->task->truth;
        wanted.class_names = pass->subject->class_names;
        wanted.class_count = pass->subject->class_count;
    }
    return dataset_open(step_text(call, "data"), &wanted, &pass->data, error);
}

static pare_status predict_images(prediction *state, const step_call *call, json_t **result,
                                  pare_error *error) {
    image_pass *pass = &state->pass;
    const char *folder = step_text(call, "output");
    const pass_request request = step_pass_request(call);
    TRY(image_pass_open(pass, &request, error));
    if (pass->task->decoder->locate == NULL || folder == NULL) {
        TRY(step_refuse_unused(call, NAMES("pictures"), "-o, and a detector or segmenter", error));
    }
    state->top_count = step_given(call, "top") ? (size_t)step_integer(call, "top")
                                               : pass->task->decoder->usual_top_count;
    if (pass->task->decoder->gives_tensors && folder != NULL) {
        TRY(step_refuse_unused(call, NAMES("top"), "classes or boxes, as -o gets raw outputs whole",
                               error));
        state->top_count = LISTED_RAW_VALUES;
    }
    const double shown_score = step_given(call, "score-threshold") ? 0 : SHOWN_SCORE;
    state->files = (prediction_files){
        pass, folder, step_flag(call, "pictures"),
        .drawing = {pass->subject->class_count == 0 ? NULL : pass->subject->class_names,
                    (float)shown_score, true}};
    TRY(open_images(call, pass, error));
    TRY(folder == NULL ? PARE_OK : prediction_files_open(&state->files, call, error));
    TRY(image_pass_run(pass, "predict", answer_batch, state, error));
    json_t *counts = json_pack("{s:I, s:I, s:O*, s:o*}", "images", (json_int_t)pass->image_count,
                               "skipped", (json_int_t)dataset_broken_count(pass->data),
                               "predictions", folder == NULL ? state->answers : NULL, "shown_score",
                               pass->task->truth == TRUTH_BOXES ? json_real(shown_score) : NULL);
    const pare_status status =
        folder == NULL ? PARE_OK : prediction_files_commit(&state->files, &counts, error);
    *result = status == PARE_OK ? json_incref(counts) : NULL;
    json_decref(counts);
    return status;
}

static pare_status predict_run(step_call *call, json_t **result, pare_error *error) {
    if (takes_tensors(call)) {
        return predict_tensors(call, result, error);
    }
    prediction state = {.model_path = step_text(call, "model"), .answers = json_array()};
    pare_status status = predict_images(&state, call, result, error);
    prediction_files_release(&state.files);
    sample_release(&state.found);
    json_decref(state.answers);
    image_pass_release(&state.pass);
    return status;
}

static void render_answers(const json_t *answers, double shown_score, FILE *out) {
    const bool has_boxes = json_at(answers, "0.boxes") != NULL;
    const bool has_mask = json_at(answers, "0.classes") != NULL;
    text_table table = {0};
    text_table_columns(&table, NAMES("<image", has_mask ? ">share" : ">score", "<class",
                                     has_boxes ? ">left" : NULL, ">top", ">right", ">bottom"));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        const json_t *list = json_at(answer, has_boxes ? "boxes" : has_mask ? "classes" : "top");
        for (size_t rank = 0; rank < MAX(json_array_size(list), 1); rank++) {
            const json_t *entry = json_array_get(list, rank);
            const double figure = json_number_at(entry, has_mask ? "share" : "score");
            const bool is_shown = entry != NULL && figure >= shown_score;
            if (!is_shown && rank > 0) {
                break;
            }
            text_table_cell(&table, "%s", rank == 0 ? json_text_at(answer, "image") : "");
            text_table_cell(&table, "%s", is_shown ? percent_text(figure).text : "");
            text_table_cell(&table, "%s", is_shown ? json_text_at(entry, "class") : "nothing");
            for (const char *const *key = NAMES("left", "top", "right", "bottom");
                 has_boxes && *key != NULL; key++) {
                figure_label edge = {""};
                snprintf(edge.text, is_shown ? sizeof edge.text : 0, "%.0f",
                         json_number_at(entry, *key));
                text_table_cell(&table, "%s", edge.text);
            }
        }
    }
    text_table_finish(&table, out);
}

static void render_raw_output(text_table *table, const json_t *output) {
    char dims[sizeof(shape_label)] = "";
    json_dumpb(json_at(output, "shape"), dims, sizeof dims - 1, 0);
    const json_t *values = json_at(output, "values");
    char numbers[SHOWN_RAW_VALUES * 24] = "";
    for (size_t i = 0; i < MIN(json_array_size(values), SHOWN_RAW_VALUES); i++) {
        const json_t *value = json_array_get(values, i);
        snprintf(strchr(numbers, '\0'), 24, "%.5g ",
                 json_is_number(value) ? json_number_value(value) : INFINITY);
    }
    text_table_cell(table, "%s", json_text_at(output, "name"));
    text_table_cell(table, "%s", dims);
    text_table_cell(table, "%s%s", numbers,
                    json_array_size(values) > SHOWN_RAW_VALUES ? "..." : "");
}

static void render_raw_answers(const json_t *answers, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<image", "<output", "<shape", "<values"));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        const json_t *outputs = json_at(answer, "outputs");
        for (size_t k = 0; k < json_array_size(outputs); k++) {
            text_table_cell(&table, "%s", k == 0 ? json_text_at(answer, "image") : "");
            render_raw_output(&table, json_array_get(outputs, k));
        }
    }
    text_table_finish(&table, out);
    fputs("These are the raw outputs. For a classifier or a segmenter, give --task or --labels.\n",
          out);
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
    } else if (json_at(result, "predictions.0.outputs") != NULL) {
        render_raw_answers(json_at(result, "predictions"), out);
    } else if (json_at(result, "predictions") != NULL) {
        render_answers(json_at(result, "predictions"), json_number_at(result, "shown_score"), out);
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
    .version = 2,
    .summary = "Run a model on images, or on raw tensors",
    .example = "model.onnx photo.jpg",
    .options = options,
    .check = predict_check,
    .run = predict_run,
    .render = predict_render,
    .result_keys = NAMES("images", "skipped", "coco_results"),
    .is_cacheable = true,
};
