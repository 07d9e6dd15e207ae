/* pare export: a model as it should be deployed. */
#include "models/model_file.h"
#include "passes/simplify.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

static const step_option options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "precision",
     .type = OPTION_CHOICE,
     .choices = NAMES("fp32"),
     .fallback = "fp32",
     .help = "the type of the weights"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status export_model(step_call *call, model *subject, json_t **result,
                                pare_error *error) {
    const char *output = step_text(call, "output");
    json_int_t nodes_before = (json_int_t)subject->graph->node_count;
    pare_status status = pass_simplify(subject, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot export '%s'", step_text(call, "model"));
    }
    TRY(model_save(subject, output, error));
    *result = json_pack("{s:o, s:I, s:I, s:I}", "output", json_text(output), "file_bytes",
                        (json_int_t)step_file_bytes(output), "nodes_before", nodes_before, "nodes",
                        (json_int_t)subject->graph->node_count);
    return PARE_OK;
}

static pare_status export_run(step_call *call, json_t **result, pare_error *error) {
    return step_with_model(call, export_model, result, error);
}

static void export_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %lld nodes (from %lld), %s\n", json_text_at(result, "output"),
            json_integer_at(result, "nodes"), json_integer_at(result, "nodes_before"),
            bytes_text(json_number_at(result, "file_bytes")).text);
}

const step_def step_export = {
    .name = "export",
    .version = 1,
    .summary = "Write ONNX for deployment, with batch norm and constants folded",
    .options = options,
    .run = export_run,
    .render = export_render,
    .result_keys = NAMES("output", "file_bytes", "nodes"),
    .is_cacheable = true,
};
