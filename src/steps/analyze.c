/* pare analyze: a table of a model's layers. */
#include "base/file.h"
#include "formats/text_table.h"
#include "graph/measure.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "steps/analysis.h"
#include "steps/model_input.h"

#include <string.h>

static const step_option options[] = {
    ANY_MODEL_OPTIONS,
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help = "save the analysis in this .json file, which analyze then takes in place of a model"},
    {.name = "compare",
     .type = OPTION_MODEL,
     .help = "a baseline model or saved analysis, to show each layer beside its own"},
    {.name = "sensitivity",
     .type = OPTION_FLAG,
     .help = "measure what zeros in each layer cost in loss and gain in time"},
    {.name = "data", .type = OPTION_INPUT, .help = "images or an .npy of inputs, for that loss"},
    {.name = "subset",
     .type = OPTION_INTEGER,
     .fallback = "32",
     .help = "how many of the images to use; 0 uses all"},
    {.name = "strict", .type = OPTION_FLAG, .help = "fail on a broken image"},
    {.name = "levels",
     .type = OPTION_NUMBER,
     .is_list = true,
     .max = 1,
     .excludes_min = true,
     .excludes_max = true,
     .help = "the sparsities to try, if not 0.5,0.7,0.8,0.9,0.95"},
    {.name = "pattern",
     .type = OPTION_TEXT,
     .fallback = "unstructured",
     .help = "of the zeros: unstructured, which is timed in fp32, or block4, in INT8"},
    DESCRIPTION_OPTIONS,
    {0},
};

static bool is_saved(const step_call *call) {
    return path_has_extension(step_text(call, "model"), ".json");
}

static pare_status analyze_check(const step_call *call, pare_error *error) {
    TRY(step_check_bits(call, error));
    if (is_saved(call)) {
        TRY(step_refuse_unused(call, NAMES("shape", "size", "sensitivity"),
                               "a model, not a saved analysis", error));
    }
    if (!step_flag(call, "sensitivity")) {
        TRY(step_refuse_unused(call, NAMES("data", "levels", "pattern"), "--sensitivity", error));
    }
    if (step_given(call, "data")) {
        return PARE_OK;
    }
    TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "--data", error));
    return step_refuse_unused(call, NAMES("subset", "strict"), "--data", error);
}

static json_t *describe_layers(const graph *network, int64_t batch_size) {
    json_t *layers = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (!analysis_lists(node)) {
            continue;
        }
        graph_size size = node_measure(node);
        json_push(&layers,
                  json_pack("{s:o, s:I, s:s, s:o, s:I, s:I, s:f}", "name", json_text(node->name),
                            "filters", (json_int_t)analysis_filters(node), "op", node->op->name,
                            "shape", analysis_shape(&op_output(node)->shape), "params",
                            (json_int_t)size.parameters, "macs",
                            (json_int_t)(size.macs / batch_size), "sparsity",
                            graph_size_sparsity(size)));
    }
    return layers;
}

static json_t *describe_ports(graph_value *const *values, size_t count) {
    json_t *ports = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&ports, json_pack("{s:o, s:o}", "name", json_text(values[i]->name), "shape",
                                    analysis_shape(&values[i]->tensor.shape)));
    }
    return ports;
}

static pare_status analyze_model(step_call *call, const char *path, bool is_baseline,
                                 model *subject, json_t **result, pare_error *error) {
    TRY(model_infer_typical(subject, error));
    const graph *network = subject->graph;
    int64_t batch_size = MAX(graph_fixed_batch_size(network), 1);
    graph_size size = graph_measure(network);
    *result = json_pack(
        "{s:o, s:I, s:I, s:f, s:I, s:o, s:o, s:o, s:o}", "model", json_text(path), "params",
        (json_int_t)size.parameters, "macs", (json_int_t)(size.macs / batch_size), "sparsity",
        graph_size_sparsity(size), "file_bytes", (json_int_t)path_file_bytes(path), "inputs",
        describe_ports(network->inputs, network->input_count), "outputs",
        describe_ports(network->outputs, network->output_count), "layers",
        describe_layers(network, batch_size), "descriptions", analysis_describe(network));
    if (step_flag(call, "sensitivity") && !is_baseline) {
        json_t *sensitivity;
        TRY(sensitivity_measure(call, subject, &sensitivity, error));
        json_merge(result, json_pack("{s:o}", "sensitivity", sensitivity));
    }
    return PARE_OK;
}

static pare_status analyze_file(step_call *call, const char *option, json_t **result,
                                pare_error *error) {
    const char *path = step_text(call, option);
    if (path_has_extension(path, ".json")) {
        return analysis_load(path, result, error);
    }
    model subject;
    const bool is_baseline = strcmp(option, "compare") == 0;
    any_model_request request = step_any_model_request(call);
    request = is_baseline ? any_model_baseline(&request, path) : request;
    TRY(model_open_any(&request, &subject, error));
    const pare_status status = analyze_model(call, path, is_baseline, &subject, result, error);
    model_release(&subject);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot analyze '%s'", path);
}

static pare_status analyze_run(step_call *call, json_t **result, pare_error *error) {
    json_t *own = NULL;
    json_t *baseline = NULL;
    pare_status status = analyze_file(call, "model", &own, error);
    if (status == PARE_OK && step_given(call, "compare")) {
        status = analyze_file(call, "compare", &baseline, error);
    }
    if (status == PARE_OK && step_given(call, "output")) {
        status = analysis_save(own, step_text(call, "output"), error);
    }
    if (status == PARE_OK && baseline != NULL) {
        json_merge(&own, analysis_compare(own, baseline));
    }
    *result = status == PARE_OK ? json_incref(own) : NULL;
    json_decref(own);
    json_decref(baseline);
    return status;
}

static void render_row(text_table *table, const json_t *layer, const char *kind,
                       double total_macs) {
    const json_t *list = json_at(layer, "shape");
    shape dims = {.rank = (int)MIN(json_array_size(list), RANK_LIMIT)};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = json_integer_value(json_array_get(list, (size_t)axis));
    }
    double parameters = json_number_at(layer, "params");
    double macs = json_number_at(layer, "macs");
    text_table_cell(table, "%s", json_text_at(layer, "name"));
    text_table_cell(table, "%s", kind);
    text_table_cell(table, "%s", shape_text(&dims).text);
    text_table_cell(table, "%s", parameters > 0 ? count_text(parameters).text : "");
    text_table_cell(table, "%s", macs > 0 ? count_text(macs).text : "");
    text_table_cell(table, "%s", macs > 0 ? percent_text(macs / total_macs).text : "");
    text_table_cell(table, "%s",
                    macs > 0 ? percent_text(json_number_at(layer, "sparsity")).text : "");
}

static void render_comparison(const json_t *result, FILE *out) {
    const json_t *changes = json_at(result, "changes");
    text_table table = {0};
    text_table_columns(&table,
                       NAMES("<layer", ">filters", ">now", ">MACs", ">now", ">zeros", ">now"));
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *row = json_array_get(changes, i);
        text_table_cell(&table, "%s", json_text_at(row, "name"));
        text_table_cell(&table, "%lld", json_integer_at(row, "before.filters"));
        text_table_cell(&table, "%lld", json_integer_at(row, "after.filters"));
        text_table_cell(&table, "%s", count_text(json_number_at(row, "before.macs")).text);
        text_table_cell(&table, "%s", count_text(json_number_at(row, "after.macs")).text);
        text_table_cell(&table, "%s", percent_text(json_number_at(row, "before.sparsity")).text);
        text_table_cell(&table, "%s", percent_text(json_number_at(row, "after.sparsity")).text);
    }
    text_table_finish(&table, out);
    fprintf(out, "%s has %s parameters and %s MACs; this model has\n",
            json_text_at(result, "baseline.model"),
            count_text(json_number_at(result, "baseline.params")).text,
            count_text(json_number_at(result, "baseline.macs")).text);
}

static void render_layers(const json_t *result, FILE *out) {
    double macs = json_number_at(result, "macs");
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", "<operator", "<output", ">parameters", ">MACs",
                                     ">share", ">zeros"));
    const json_t *inputs = json_at(result, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        render_row(&table, json_array_get(inputs, i), "(input)", macs);
    }
    const json_t *layers = json_at(result, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        render_row(&table, layer, json_text_at(layer, "op"), macs);
    }
    text_table_finish(&table, out);
}

static void analyze_render(const json_t *result, FILE *out) {
    const double macs = json_number_at(result, "macs");
    (json_at(result, "changes") != NULL ? render_comparison : render_layers)(result, out);
    fprintf(out, "%s parameters, %s MACs for each image, %s of the weights are zero\n",
            count_text(json_number_at(result, "params")).text, count_text(macs).text,
            percent_text(json_number_at(result, "sparsity")).text);
    if (json_at(result, "sensitivity") != NULL) {
        sensitivity_render(json_at(result, "sensitivity"), out);
    }
}

const step_def step_analyze = {
    .name = "analyze",
    .version = 2,
    .summary = "List a model's layers with their shapes, parameters and MACs",
    .example = "pruned.onnx --compare model.onnx",
    .options = options,
    .check = analyze_check,
    .run = analyze_run,
    .render = analyze_render,
    .result_keys = NAMES("params", "macs", "sparsity", "file_bytes"),
    .measured_option = "model",
    .is_cacheable = true,
};
