/* pare predict: a model's answers for images, or its outputs for raw tensors. */
#include "jobs/predict/predict.h"
#include "formats/text_table.h"
#include "steps/options.h"

#include <math.h>
#include <string.h>

/* The table shows so many values of a raw output. */
#define SHOWN_RAW_VALUES 6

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

static pare_status predict_run(step_call *call, json_t **result, pare_error *error) {
    const predict_request request = {
        .pass = step_pass_request(call),
        .split = (dataset_split)step_choice(call, "split"),
        .images = step_texts(call, "images"),
        .top_count = (size_t)step_integer(call, "top"),
        .draws = step_optional_flag(call, "pictures"),
        .is_strict = step_flag(call, "strict"),
        .output_folder = step_text(call, "output"),
        .inputs = step_inputs(call),
    };
    return takes_tensors(call)
               ? job_predict_tensors(&request, step_texts(call, "input"), result, error)
               : job_predict(&request, result, error);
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

static void render_first_values(text_table *table, const json_t *values) {
    char numbers[SHOWN_RAW_VALUES * 24] = "";
    for (size_t i = 0; i < MIN(json_array_size(values), SHOWN_RAW_VALUES); i++) {
        const json_t *value = json_array_get(values, i);
        snprintf(strchr(numbers, '\0'), 24, "%.5g ",
                 json_is_number(value) ? json_number_value(value) : INFINITY);
    }
    text_table_cell(table, "%s%s", numbers,
                    json_array_size(values) > SHOWN_RAW_VALUES ? "..." : "");
}

static void render_raw_output(text_table *table, const json_t *output) {
    char dims[sizeof(shape_label)] = "";
    json_dumpb(json_at(output, "shape"), dims, sizeof dims - 1, 0);
    text_table_cell(table, "%s", json_text_at(output, "name"));
    text_table_cell(table, "%s", dims);
    render_first_values(table, json_at(output, "values"));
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
    fputs("These are the raw outputs. --task or --labels says what they mean.\n", out);
}

static void render_values(const json_t *answers, FILE *out) {
    const bool embeds = json_at(answers, "0.embedding") != NULL;
    text_table table = {0};
    text_table_columns(&table, embeds ? NAMES("<image", ">length", "<embedding")
                                      : NAMES("<image", "<name", ">value"));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        const json_t *values = json_at(answer, embeds ? "embedding" : "values");
        for (size_t k = 0; k < (embeds ? 1 : json_array_size(values)); k++) {
            text_table_cell(&table, "%s", k == 0 ? json_text_at(answer, "image") : "");
            if (embeds) {
                text_table_cell(&table, "%zu", json_array_size(values));
                render_first_values(&table, values);
            } else {
                text_table_cell(&table, "%s", json_text_at(json_array_get(values, k), "name"));
                text_table_cell(&table, "%.6g", json_number_at(json_array_get(values, k), "value"));
            }
        }
    }
    text_table_finish(&table, out);
    fputs(embeds ? "-o writes them all to embeddings.npy.\n" : "", out);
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
    } else if (json_at(result, "predictions.0.embedding") != NULL ||
               json_at(result, "predictions.0.values") != NULL) {
        render_values(json_at(result, "predictions"), out);
    } else if (json_at(result, "embeddings") != NULL) {
        fprintf(out, "Wrote the embeddings of %lld images to %s; %s has each row's image\n",
                json_integer_at(result, "images"), json_text_at(result, "embeddings"),
                json_text_at(result, "csv"));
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
    .version = 3,
    .summary = "Run a model on images, or on raw tensors",
    .example = "model.onnx photo.jpg",
    .options = options,
    .check = predict_check,
    .run = predict_run,
    .render = predict_render,
    .result_keys = NAMES("images", "skipped", "coco_results", "embeddings"),
    .is_cacheable = true,
};
