/* classification inference: `pare predict`, with TAO's result.csv. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "formats/csv.h"
#include "jobs/files/output_folder.h"
#include "jobs/predict/predict.h"

#include <stdlib.h>

static const step_option options[] = {
    {.name = "model_path",
     .letter = 'm',
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a .tlt or ONNX file"},
    SPEC_OPTION(true),
    {.name = "classmap",
     .aliases = NAMES("-cm"),
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "the classmap.json that training wrote"},
    {.name = "image_dir",
     .letter = 'd',
     .type = OPTION_INPUT,
     .help = "a folder of images, which gets result.csv"},
    {.name = "image", .letter = 'i', .type = OPTION_INPUT, .help = "one image, in place of that"},
    {.name = "batch_size",
     .letter = 'b',
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 4096,
     .fallback = "1",
     .help = "images to run at once"},
    {.name = "results_dir",
     .letter = 'r',
     .type = OPTION_TEXT,
     .help = "a folder for result.csv and status.json"},
    TASK_OPTIONS,
    {0},
};

static pare_status inference_check(const step_call *call, pare_error *error) {
    return step_given(call, "image_dir") != step_given(call, "image")
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT,
                           "give either -d, a folder, or -i, one image");
}

static pare_status write_rows(const void *answers, const char *path, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    csv_writer table = {.stream = file.stream};
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        csv_write_text(&table, json_text_at(answer, "image"));
        csv_write_text(&table, json_text_at(answer, "class"));
        csv_write_number(&table, json_number_at(answer, "score"));
        csv_end_row(&table);
    }
    return atomic_file_commit(&file, error);
}

static pare_status write_table(const step_call *call, json_t **result, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(
        path, error, "%s/result.csv",
        step_text(call, step_given(call, "results_dir") ? "results_dir" : "image_dir")));
    TRY(output_file_write(step_inputs(call), path, write_rows, json_at(*result, "predictions"),
                          error));
    json_merge(result, json_pack("{s:o}", "csv", json_text(path)));
    return PARE_OK;
}

static pare_status inference_work(tao_job *job, json_t **result, pare_error *error) {
    step_call *call = job->call;
    const bool is_folder = step_given(call, "image_dir");
    text_list classes;
    TRY(classmap_read(step_text(call, "classmap"), step_memory(call), &classes, error));
    TRY(tao_open_model(job, step_text(call, "model_path"), error));
    predict_request request = {
        {tao_model_request(job, "predict", step_text(call, "model_path")),
         .batch_size = SET_TO(step_integer(call, "batch_size")),
         .device = tao_device(&job->subject)},
        .images = {NAMES(step_text(call, is_folder ? "image_dir" : "image")), 1},
        .top_count = is_folder ? 1 : classes.count};
    request.pass.model.has_loose_images = true;
    TRY(tao_describe_model(job, "eval_config", &classes, &request.pass.model.description, error));
    TRY(job_predict(&request, result, error));
    return is_folder ? write_table(call, result, error) : PARE_OK;
}

static pare_status inference_run(step_call *call, json_t **result, pare_error *error) {
    return tao_run_job(call, SPEC_FOR_INPUT, inference_work, result, error);
}

static void inference_render(const json_t *result, FILE *out) {
    if (json_at(result, "csv") != NULL) {
        fprintf(out, "Inference complete. Result is saved at %s\n", json_text_at(result, "csv"));
        return;
    }
    const json_t *answer = json_at(result, "predictions.0");
    const json_t *ranking = json_at(answer, "top");
    const size_t count = json_array_size(ranking);
    double *scores = calloc(count + 1, sizeof *scores);
    for (size_t i = 0; i < count && scores != NULL; i++) {
        const json_t *entry = json_array_get(ranking, i);
        scores[MIN((size_t)json_integer_at(entry, "index"), count)] =
            json_number_at(entry, "score");
    }
    fputs("Current predictions: [[", out);
    for (size_t i = 0; i < count && scores != NULL; i++) {
        fprintf(out, "%s%.7e", i == 0 ? "" : " ", scores[i]);
    }
    free(scores);
    fprintf(out, "]]\nClass label = %lld\nClass name = %s\n", json_integer_at(answer, "index"),
            json_text_at(answer, "class"));
}

const step_def tao_inference = {
    .name = "tao classification inference",
    .summary = "Classify one image, or a folder of them",
    .options = options,
    .check = inference_check,
    .run = inference_run,
    .render = inference_render,
};
