/* pare analyze: a table of a model's layers. */
#include "graph/measure.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

static const step_option options[] = {ANY_MODEL_OPTIONS, {0}};

static json_t *shape_json(const shape *dims) {
    json_t *list = json_array();
    for (int axis = 0; axis < dims->rank; axis++) {
        json_push(&list, json_integer(dims->dims[axis]));
    }
    return list;
}

static double sparsity_of(const graph_size *size) {
    return (double)size->zeros / (double)MAX(size->weights, 1);
}

static json_t *describe_layers(const graph *network, int64_t batch_size) {
    json_t *layers = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (node->op == &op_quantize_linear || node->op == &op_dequantize_linear ||
            op_output(node)->data != NULL) {
            continue;
        }
        graph_size size = node_measure(node);
        json_push(&layers,
                  json_pack("{s:o, s:s, s:o, s:I, s:I, s:f}", "name", json_text(node->name), "op",
                            node->op->name, "shape", shape_json(&op_output(node)->shape), "params",
                            (json_int_t)size.parameters, "macs",
                            (json_int_t)(size.macs / batch_size), "sparsity", sparsity_of(&size)));
    }
    return layers;
}

static pare_status analyze_run(step_call *call, json_t **result, pare_error *error) {
    const char *path = step_text(call, "model");
    model subject;
    TRY(step_open_any_model(call, &subject, error));
    pare_status status = model_infer_typical(&subject, error);
    if (status == PARE_OK) {
        const graph *network = subject.graph;
        int64_t batch_size = MAX(graph_fixed_batch_size(network), 1);
        graph_size size = graph_measure(network);
        json_t *inputs = json_array();
        for (size_t i = 0; i < network->input_count; i++) {
            json_push(&inputs, json_pack("{s:o, s:o}", "name", json_text(network->inputs[i]->name),
                                         "shape", shape_json(&network->inputs[i]->tensor.shape)));
        }
        *result = json_pack("{s:o, s:I, s:I, s:f, s:I, s:o, s:o}", "model", json_text(path),
                            "params", (json_int_t)size.parameters, "macs",
                            (json_int_t)(size.macs / batch_size), "sparsity", sparsity_of(&size),
                            "file_bytes", (json_int_t)step_file_bytes(path), "inputs", inputs,
                            "layers", describe_layers(network, batch_size));
    } else {
        error_format_prefix(error, "cannot analyze '%s'", path);
    }
    model_release(&subject);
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

static void analyze_render(const json_t *result, FILE *out) {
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
    fprintf(out, "%s parameters, %s MACs for each image, %s of the weights are zero\n",
            count_text(json_number_at(result, "params")).text, count_text(macs).text,
            percent_text(json_number_at(result, "sparsity")).text);
}

const step_def step_analyze = {
    .name = "analyze",
    .version = 1,
    .summary = "List a model's layers with their shapes, parameters and MACs",
    .options = options,
    .run = analyze_run,
    .render = analyze_render,
    .result_keys = NAMES("params", "macs", "sparsity", "file_bytes"),
    .measured_option = "model",
    .is_cacheable = true,
};
