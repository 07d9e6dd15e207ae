/* pare optimize: the fastest model within a budget. */
#include "search/optimize.h"
#include "base/cpu.h"
#include "formats/text_table.h"
#include "report/page.h"
#include "steps/options.h"
#include "workflow/quantity.h"
#include "workflow/run_folder.h"

#include <math.h>

static const step_option options[] = {
    MODEL_FILE_OPTION,
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set, or a folder of images without labels"},
    OUTPUT_FILE_OPTION("optimized", "the folder to write; the same command resumes a search there"),
    {.name = "max-drop",
     .type = OPTION_NUMBER,
     .max = 100,
     .help = "the points of accuracy that may be lost"},
    {.name = "max-latency",
     .type = OPTION_TEXT,
     .help = "the most time for one image, such as 2ms or 500us"},
    {.name = "max-size", .type = OPTION_TEXT, .help = "the largest file, such as 1MB or 300kB"},
    {.name = "time-budget",
     .type = OPTION_TEXT,
     .fallback = "30m",
     .help = "how long to search in all, such as 90s, 30m or 2h"},
    {.name = "rounds",
     .type = OPTION_INTEGER,
     .max = 100,
     .fallback = "12",
     .help = "the most rounds of cutting and training"},
    {.name = "epochs",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1e6,
     .help = "of each round, if not as many as fit its time"},
    {.name = "keep-size", .type = OPTION_FLAG, .help = "never lower the input's resolution"},
    {.name = "flip",
     .type = OPTION_FLAG,
     .help =
         "mirror images in training; if not given, unless a mirror turns one class into another"},
    {.name = "latency-threads",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = THREAD_COUNT_LIMIT,
     .fallback = "1",
     .help = "the threads that the model will run on"},
    {.name = "seed", .type = OPTION_INTEGER, .fallback = "0", .help = "for training"},
    DEVICE_OPTION(
        "where to train; accuracy and latency are measured on the CPU's engine, which ships"),
    {.name = "recreate",
     .type = OPTION_FLAG,
     .is_outside_key = true,
     .help = "drop an earlier search in the folder"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status read_budget(const step_call *call, optimize_request *out, pare_error *error) {
    double seconds;
    out->limits.drop = step_given(call, "max-drop") ? step_number(call, "max-drop") : INFINITY;
    TRY(step_quantity(call, "max-latency", QUANTITY_SECONDS, &seconds, error));
    out->limits.milliseconds = 1000 * seconds;
    TRY(step_quantity(call, "max-size", QUANTITY_BYTES, &out->limits.bytes, error));
    return step_quantity(call, "time-budget", QUANTITY_SECONDS, &out->budget_seconds, error);
}

static pare_status optimize_check(const step_call *call, pare_error *error) {
    if (!step_given(call, "max-drop") && !step_given(call, "max-latency") &&
        !step_given(call, "max-size")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "give a budget: --max-drop, --max-latency or --max-size");
    }
    return read_budget(call, &(optimize_request){0}, error);
}

static pare_status optimize_run(step_call *call, json_t **result, pare_error *error) {
    optimize_request request = {
        .model = step_model_request(call),
        .folder = {.path = step_text(call, "output"),
                   .inputs = step_inputs(call),
                   .recreates = step_flag(call, "recreate"),
                   .steps = step_peers(call),
                   .step_threads = step_text(call, "threads")},
        .may_replace_work = step_may_replace_work(call),
        .is_encrypted = step_reads_encrypted(call),
        .latency_threads = (int)step_integer(call, "latency-threads"),
        .keeps_size = step_flag(call, "keep-size"),
        .round_limit = (int)step_integer(call, "rounds"),
        .device = step_device(call),
        .seed = step_integer(call, "seed"),
        .epochs = step_number(call, "epochs"),
        .flips = step_optional_flag(call, "flip"),
    };
    TRY(read_budget(call, &request, error));
    return search_optimize(&request, result, error);
}

static void render_stages(const json_t *result, FILE *out) {
    const json_t *stages = json_at(result, "stages");
    text_table table = {0};
    text_table_columns(&table, NAMES("<model", "<change", ">latency", ">predicted", ">size",
                                     ">drop", ">cautiously", "<"));
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *row = json_array_get(stages, i);
        text_table_cell(&table, "%s", json_text_at(row, "stage"));
        text_table_cell(&table, "%s", json_text_at(row, "change"));
        text_table_cell(&table, "%s",
                        milliseconds_text(json_number_at(row, "latency_ms.median")).text);
        text_table_cell(&table, "%s",
                        json_at(row, "predicted_ms") == NULL
                            ? ""
                            : milliseconds_text(json_number_at(row, "predicted_ms")).text);
        text_table_cell(&table, "%s", bytes_text(json_number_at(row, "file_bytes")).text);
        text_table_cell(&table, "%.2f", json_number_at(row, "drop"));
        text_table_cell(&table, "%.2f", json_number_at(row, "cautious_drop"));
        text_table_cell(&table, "%s",
                        json_equal(json_at(row, "stage"), json_at(result, "best")) ? "<- best"
                                                                                   : "");
    }
    text_table_finish(&table, out);
}

static void optimize_render(const json_t *result, FILE *out) {
    if (report_size_text(result).text[0] != '\0') {
        text_write_wrapped(report_size_text(result).text, 0, out);
        fputc('\n', out);
    }
    render_stages(result, out);
    fprintf(out, "\n%.1f times as fast: %s instead of %s, and %s instead of %s\n",
            json_number_at(result, "speedup"),
            milliseconds_text(json_number_at(result, "latency_ms.median")).text,
            milliseconds_text(json_number_at(result, "baseline.latency_ms.median")).text,
            bytes_text(json_number_at(result, "file_bytes")).text,
            bytes_text(json_number_at(result, "baseline.file_bytes")).text);
    text_write_wrapped(report_drop_text(result).text, 0, out);
    fprintf(out,
            "Wrote best.onnx, best.engine, pipeline.yaml and " RUN_REPORT_NAME " in %s, in %s\n",
            json_text_at(result, "workdir"), duration_text(json_number_at(result, "seconds")).text);
}

const step_def step_optimize = {
    .name = "optimize",
    .version = 3,
    .summary = "Find the fastest model within a budget of accuracy, latency or size",
    .example = "model.onnx --data flowers --max-drop 1 -o out",
    .options = options,
    .check = optimize_check,
    .run = optimize_run,
    .render = optimize_render,
    .result_keys =
        NAMES("onnx", "engine", "speedup", "latency_ms", "params", "macs", "file_bytes", "top1",
              "map", "miou", "agreement", "drop", "drop_interval", "baseline", "input_size"),
    .resumes_by_itself = true,
    .is_cacheable = true,
    .ranks = RANKS_WITHIN,
};
