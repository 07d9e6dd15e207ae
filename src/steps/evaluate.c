/* pare evaluate: a model's accuracy, measured on the engine or on a GPU. */
#include "jobs/evaluate.h"
#include "base/file.h"
#include "steps/evaluate_text.h"
#include "steps/model_input.h"

static const step_option options[] = {
    {.name = "model",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .help = "an ONNX or engine file; or a .json file of any detector's boxes, as COCO's results"},
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set's folder or data.yaml"},
    IMAGE_PASS_SPLIT_OPTION,
    {.name = "half",
     .type = OPTION_CHOICE,
     .choices = NAMES("first", "second"),
     .help =
         "only this half of it; `pare optimize` chooses on the first and reports on the second"},
    {.name = "compare",
     .type = OPTION_INPUT,
     .help = "a baseline model; gives the drop from it, with its confidence interval, or the error "
             "of raw outputs"},
    {.name = "results",
     .type = OPTION_OUTPUT,
     .help = "for a detector: a JSON file to write its boxes to, as COCO's results"},
    {.name = "top",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "for a classifier: also how often the label is among so many answers"},
    IMAGE_PASS_BATCH_OPTION,
    DEVICE_OPTION("where to run it; cuda takes a float model, and computes in fp32"),
    SHAPE_OPTION,
    IMAGE_PASS_STRICT_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    const evaluate_request request = {
        .pass = step_pass_request(call),
        .scores_results = path_has_extension(step_text(call, "model"), ".json"),
        .split = (dataset_split)step_choice(call, "split"),
        .half = (dataset_half)(step_choice(call, "half") + 1),
        .is_strict = step_flag(call, "strict"),
        .top_count = (size_t)step_integer(call, "top"),
        .baseline_path = step_text(call, "compare"),
        .results_path = step_text(call, "results"),
    };
    if (request.scores_results) {
        TRY(step_refuse_unused(call,
                               NAMES("compare", "results", "half", "batch-size", "device", "shape"),
                               "a model", error));
        TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "a model", error));
    }
    return job_evaluate(&request, result, error);
}

static bool evaluate_runs_alone(const step_call *call) {
    return step_given(call, "results") || path_has_extension(step_text(call, "model"), ".json");
}

const step_def step_evaluate = {
    .name = "evaluate",
    .version = 4,
    .summary = "Measure a model's accuracy on labelled images",
    .example = "int8.onnx --data flowers --compare model.onnx",
    .options = options,
    .run = evaluate_run,
    .render = evaluate_render,
    .result_keys = NAMES("images", "skipped", "top1", "top5", "top_k", "cross_entropy", "map",
                         "map50", "map75", "map_small", "map_medium", "map_large", "recall1",
                         "recall10", "recall100", "recall_small", "recall_medium", "recall_large",
                         "miou", "pixel_accuracy", "classes", "confusion", "mistakes", "drop",
                         "drop_interval", "agreement", "baseline", "relative_error"),
    .measured_option = "model",
    .is_cacheable = true,
    .ranks = RANKS_SHARE,
    .runs_alone = evaluate_runs_alone,
};
