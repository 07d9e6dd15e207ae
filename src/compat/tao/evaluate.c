/* classification evaluate: `pare evaluate`, printed as TAO prints it. */
#include "compat/tao/tao.h"

#include "compat/tao/network.h"
#include "compat/tao/rates.h"
#include "formats/text.h"
#include "formats/text_table.h"
#include "jobs/evaluate.h"
#include "ops/op.h"

#include <string.h>

#define BATCH_SIZE_LIMIT 4096

static const step_option options[] = {
    SPEC_OPTION(true),
    {.name = "classmap",
     .aliases = NAMES("-cm"),
     .type = OPTION_INPUT,
     .help = "a JSON file with the order of the model's classes, if not its own"},
    RESULTS_OPTION,
    {.name = "model_path", .letter = 'm', .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "image_dir", .letter = 'i', .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "label_dir", .letter = 'l', .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "batch_size", .letter = 'b', .type = OPTION_INTEGER, .help = NO_EFFECT},
    TASK_OPTIONS,
    {0},
};

static json_t *list_layers(const graph *network) {
    json_t *layers = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        json_push(&layers,
                  json_pack("{s:o, s:s, s:s, s:I}", "name", json_text(node->name), "type",
                            node->op->name, "shape", shape_text(&op_output(node)->shape).text,
                            "params", (json_int_t)node_parameter_count(node)));
    }
    return layers;
}

static pare_status evaluate_work(tao_job *job, json_t **result, pare_error *error) {
    const json_t *config = json_at(job->spec, "eval_config");
    const char *folder = json_text_at(config, "eval_dataset_path");
    spec_warn_unused(job->spec, NAMES("eval_config.conf_threshold"));
    TRY(tao_open_model(job, json_text_at(config, "model_path"), error));
    text_list classes = {0};
    if (step_given(job->call, "classmap") || job->subject.class_count == 0) {
        TRY(classes_of(folder, step_text(job->call, "classmap"), step_memory(job->call), &classes,
                       error));
    }
    const long long batch_size = json_integer_at(config, "batch_size");
    evaluate_request request = {
        {tao_model_request(job, "evaluate", json_text_at(config, "model_path")),
         .batch_size = {batch_size > 0, MIN(batch_size, BATCH_SIZE_LIMIT)},
         .device = tao_device(&job->subject)},
        .split = SPLIT_ALL,
        .top_count = (size_t)MAX(json_integer_at(config, "top_k"), 1)};
    request.pass.model.data_path = folder;
    TRY(tao_describe_model(job, "eval_config", &classes, &request.pass.model.description, error));
    TRY(job_evaluate(&request, result, error));
    const graph *network = job->subject.graph;
    json_merge(result, json_pack("{s:o, s:o, s:I, s:{s:O}}", "loss",
                                 json_finite(json_number_at(*result, "cross_entropy") +
                                             penalty_of(job->spec, network)),
                                 "layers", list_layers(network), "params",
                                 (json_int_t)network_parameter_count(network), "kpi",
                                 "top_k_accuracy", json_at(*result, "top_k")));
    return PARE_OK;
}

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    return tao_run_job(call, SPEC_FOR_EVALUATION, evaluate_work, result, error);
}

static void render_layers(const json_t *result, FILE *out) {
    const json_t *layers = json_at(result, "layers");
    text_table table = {0};
    text_table_columns(&table, NAMES("<Layer (type)", "<Output Shape", ">Param #"));
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        text_table_cell(&table, "%s (%s)", json_text_at(layer, "name"),
                        json_text_at(layer, "type"));
        text_table_cell(&table, "%s", json_text_at(layer, "shape"));
        text_table_cell(&table, "%lld", json_integer_at(layer, "params"));
    }
    text_table_finish(&table, out);
    fprintf(out, "Total params: %lld\n", json_integer_at(result, "params"));
}

static long long cell(const json_t *matrix, size_t row, size_t column) {
    return json_integer_value(json_array_get(json_array_get(matrix, row), column));
}

/* As NumPy prints one. */
static void render_matrix(const json_t *matrix, FILE *out) {
    const size_t count = json_array_size(matrix);
    int width = 1;
    for (size_t i = 0; i < count * count; i++) {
        width = MAX(width, snprintf(NULL, 0, "%lld", cell(matrix, i / count, i % count)));
    }
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < count; column++) {
            fprintf(out, "%s%*lld",
                    column > 0 ? " "
                    : row == 0 ? "[["
                               : " [",
                    width, cell(matrix, row, column));
        }
        fputs(row + 1 == count ? "]]\n" : "]\n", out);
    }
}

static void render_row(const char *name, int width, const double figures[3], long long support,
                       FILE *out) {
    char shown[256];
    snprintf(shown, sizeof shown, "%s", name);
    text_blank_controls(shown);
    fprintf(out, "%*s  %9.2f %9.2f %9.2f %9lld\n", width, shown, figures[0], figures[1], figures[2],
            support);
}

/* As scikit-learn's classification_report. */
static void render_classes(const json_t *result, FILE *out) {
    const json_t *classes = json_at(result, "classes");
    const size_t count = json_array_size(classes);
    const long long images = json_integer_at(result, "images");
    size_t longest = strlen("weighted avg");
    for (size_t i = 0; i < count; i++) {
        longest = MAX(longest, strlen(json_text_at(json_array_get(classes, i), "name")));
    }
    const int width = (int)MIN(longest, 255);
    fprintf(out, "%*s  %9s %9s %9s %9s\n\n", width, "", "precision", "recall", "f1-score",
            "support");
    double plain[3] = {0};
    double weighted[3] = {0};
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(classes, i);
        const double precision = json_number_at(entry, "precision");
        const double recall = json_number_at(entry, "recall");
        const double figures[] = {
            precision, recall,
            precision + recall == 0 ? 0 : 2 * precision * recall / (precision + recall)};
        render_row(json_text_at(entry, "name"), width, figures, json_integer_at(entry, "images"),
                   out);
        for (size_t k = 0; k < ARRAY_COUNT(figures); k++) {
            plain[k] += figures[k] / (double)count;
            weighted[k] += figures[k] * json_number_at(entry, "images") / (double)images;
        }
    }
    fprintf(out, "\n%*s  %9s %9s %9.2f %9lld\n", width, "accuracy", "", "",
            json_number_at(result, "top1"), images);
    render_row("macro avg", width, plain, images, out);
    render_row("weighted avg", width, weighted, images, out);
}

static void evaluate_render(const json_t *result, FILE *out) {
    render_layers(result, out);
    fprintf(out, "Evaluation Loss: %.8f\nEvaluation Top K accuracy: %.8f\nConfusion Matrix\n",
            json_number_at(result, "loss"), json_number_at(result, "top_k"));
    render_matrix(json_at(result, "confusion"), out);
    fputs("Classification Report\n", out);
    render_classes(result, out);
}

const step_def tao_evaluate = {
    .name = "tao classification evaluate",
    .summary = "Measure the model of a spec's eval_config",
    .options = options,
    .run = evaluate_run,
    .render = evaluate_render,
    .ranks = RANKS_SHARE,
};
