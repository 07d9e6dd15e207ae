/* pare evaluate: a model's accuracy, measured on the engine or on a GPU. */
#include "base/cancel.h"
#include "data/coco_results.h"
#include "steps/evaluate_raw.h"
#include "steps/evaluate_text.h"
#include "steps/image_pass.h"
#include "steps/input_shapes.h"
#include "tasks/detect.h"

#include <string.h>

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

typedef struct evaluation {
    image_pass pass;
    const char *model_path;
    task_metrics *metrics;
    results_writer results;
    image_pass baseline; /* It borrows the data. */
    task_metrics *baseline_metrics;
    json_t *raw_figures; /* For a raw model, in place of both metrics. */
} evaluation;

static pare_status add_batch(void *user, const task_outputs *outputs, const batch *images,
                             pare_error *error) {
    evaluation *state = user;
    const pare_status status = task_metrics_add(state->metrics, outputs, images, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot evaluate '%s'", state->model_path);
    }
    sample *found = &state->metrics->found;
    for (size_t row = 0; row < images->count && state->results.file.stream != NULL; row++) {
        found->picture = images->truths[row].picture;
        TRY(state->pass.task->locate(state->pass.subject, outputs, row, found, error));
        results_writer_add(&state->results, state->pass.data, images->indices[row], found);
    }
    return PARE_OK;
}

static pare_status compare(evaluation *state, step_call *call, json_t **result, pare_error *error) {
    const char *path = step_text(call, "compare");
    image_pass *pass = &state->baseline;
    TRY(image_pass_open_baseline(pass, call, path, &state->pass, error));
    if (pass->task != state->pass.task) {
        return error_set(error, PARE_FAILED, "'%s' has another task than '%s'", path,
                         state->model_path);
    }
    for (size_t i = 0; i < pass->subject->class_count; i++) {
        if (pass->subject->class_count != dataset_class_count(state->pass.data) ||
            strcmp(pass->subject->class_names[i], dataset_class_names(state->pass.data)[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "'%s' has other classes than '%s', or another order", path,
                             state->model_path);
        }
    }
    pass->data = state->pass.data;
    paired_drop figures;
    TRY(image_pass_measure(pass, call, "baseline", &(metrics_options){0}, &state->baseline_metrics,
                           error));
    TRY(pass->task->metrics_compare(state->baseline_metrics, state->metrics, &figures, error));
    json_merge(result, paired_drop_describe(&figures));
    json_merge(result, json_pack("{s:{s:o, s:f}}", "baseline", "model", json_text(path),
                                 pass->task->summary_keys[0], figures.baseline));
    return PARE_OK;
}

static pare_status open_data(evaluation *state, const step_call *call, pare_error *error) {
    image_pass *pass = &state->pass;
    const model *subject = pass->subject;
    const dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                                    .truth = subject == NULL ? TRUTH_BOXES : pass->task->truth,
                                    .class_names = subject == NULL ? NULL : subject->class_names,
                                    .class_count = subject == NULL ? 0 : subject->class_count,
                                    .half = (dataset_half)(step_choice(call, "half") + 1),
                                    .is_strict = step_flag(call, "strict")};
    TRY(dataset_open(step_text(call, "data"), &wanted, &pass->data, error));
    TRY(wanted.truth == TRUTH_LABEL
            ? PARE_OK
            : step_refuse_unused(call, NAMES("top"), "a classifier", error));
    const metrics_options wishes = {.top_count = (size_t)step_integer(call, "top")};
    return task_metrics_create(subject, pass->data, &wishes, &state->metrics, error);
}

/* Labels say nothing of raw outputs, so any images will do. */
static pare_status run_raw_model(evaluation *state, const step_call *call, pare_error *error) {
    if (!step_given(call, "compare")) {
        return error_set(error, PARE_UNSUPPORTED,
                         "nothing says what the outputs of '%s' mean (its task is raw), so it has "
                         "no accuracy; give --task or --labels, or --compare for its error "
                         "against another model",
                         state->model_path);
    }
    TRY(step_refuse_unused(call, NAMES("top"), "a classifier", error));
    const dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                                    .needs_no_labels = true,
                                    .half = (dataset_half)(step_choice(call, "half") + 1),
                                    .is_strict = step_flag(call, "strict")};
    TRY(dataset_open(step_text(call, "data"), &wanted, &state->pass.data, error));
    TRY(image_pass_open_baseline(&state->baseline, call, step_text(call, "compare"), &state->pass,
                                 error));
    return evaluate_raw(&state->pass, &state->baseline, call, &state->raw_figures, error);
}

static pare_status run_model(evaluation *state, const step_call *call, pare_error *error) {
    TRY(image_pass_open(&state->pass, call, error));
    if (state->pass.task->truth != TRUTH_BOXES) {
        TRY(step_refuse_unused(call, NAMES("results"), "a detector", error));
    }
    if (state->pass.task == &task_raw) {
        return run_raw_model(state, call, error);
    }
    TRY(open_data(state, call, error));
    const char *path = step_text(call, "results");
    TRY(path == NULL ? PARE_OK : results_writer_open(&state->results, path, error));
    TRY(image_pass_run(&state->pass, call, "evaluate", add_batch, state, error));
    TRY(task_metrics_share(state->metrics, error));
    return path == NULL ? PARE_OK : results_writer_commit(&state->results, error);
}

static pare_status score_results(evaluation *state, step_call *call, sample *truth,
                                 pare_error *error) {
    TRY(step_refuse_unused(call,
                           NAMES("compare", "results", "half", "batch-size", "device", "shape"),
                           "a model", error));
    TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "a model", error));
    TRY(open_data(state, call, error));
    dataset *data = state->pass.data;
    sample *found;
    TRY(results_read(state->model_path, data, step_memory(call), &found, error));
    for (size_t i = 0; i < dataset_count(data); i++) {
        bool is_broken;
        TRY(cancel_check(error));
        TRY(dataset_read(data, i, truth, &is_broken, error));
        TRY(is_broken ? PARE_OK : detect_metrics_count(state->metrics, i, truth, &found[i], error));
        state->metrics->image_count += !is_broken;
    }
    return PARE_OK;
}

static pare_status measure(evaluation *state, step_call *call, json_t **result, pare_error *error) {
    sample truth = {0};
    const pare_status status = path_has_extension(state->model_path, ".json")
                                   ? score_results(state, call, &truth, error)
                                   : run_model(state, call, error);
    sample_release(&truth);
    TRY(status);
    *result = json_pack("{s:o, s:s, s:I}", "model", json_text(state->model_path), "split",
                        step_text(call, "split"), "skipped",
                        (json_int_t)dataset_broken_count(state->pass.data));
    const bool is_raw = state->pass.task == &task_raw;
    json_merge(result, is_raw ? state->raw_figures : task_metrics_result(state->metrics));
    json_merge(result, json_pack("{s:o, s:s?}", "data", json_text(step_text(call, "data")), "half",
                                 step_text(call, "half")));
    if (step_given(call, "top")) {
        json_merge(result, json_pack("{s:I}", "top", (json_int_t)step_integer(call, "top")));
    }
    return step_given(call, "compare") && !is_raw ? compare(state, call, result, error) : PARE_OK;
}

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    evaluation state = {.model_path = step_text(call, "model")};
    pare_status status = measure(&state, call, result, error);
    atomic_file_abandon(&state.results.file);
    task_metrics_free(state.metrics);
    task_metrics_free(state.baseline_metrics);
    pare_engine_free(state.baseline.engine);
    image_pass_release(&state.pass);
    if (status != PARE_OK) {
        json_decref(*result);
        *result = NULL;
    }
    return status;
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
