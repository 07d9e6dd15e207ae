/* pare export: a model as it should be deployed. */
#include "jobs/export/export.h"
#include "formats/text_table.h"
#include "passes/normalize.h"
#include "passes/opset.h"
#include "steps/options.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_INPUT, "an ONNX file, or a TensorFlow frozen graph"),
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "precision",
     .type = OPTION_CHOICE,
     .choices = NAMES("fp32", "fp16", "mixed"),
     .fallback = "fp32",
     .help = "fp16 leaves in fp32 the nodes that --tolerance needs there; mixed too, and insists "
             "on --data to find them"},
    {.name = "opset",
     .type = OPTION_INTEGER,
     .min = OLDEST_WRITTEN_OPSET,
     .max = NEWEST_OPSET,
     .help = "the version of ONNX's operators, if not 18 or the first that the model needs"},
    {.name = "shape",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "fix an input's size, as 1x3x480x640 or NAME=1x3x480x640; the batch stays as it is"},
    {.name = "batch-size", .type = OPTION_INTEGER, .min = 1, .help = "fix the batch size"},
    {.name = "dynamic-batch",
     .type = OPTION_FLAG,
     .help = "free a batch size that the model fixes"},
    {.name = "postprocess",
     .type = OPTION_CHOICE,
     .choices = NAMES("none", "decode", "nms"),
     .fallback = "none",
     .help = "for a detector: decode its boxes in the graph, or suppress overlaps there too"},
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "to check on, instead of noise: a data set, a folder of images, or an .npy of inputs"},
    SAMPLE_OPTIONS,
    {.name = "tolerance",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1,
     .help = "the outputs' largest relative error, if not 0.001 for fp32 and 0.01 for the others"},
    {.name = "sample",
     .type = OPTION_OUTPUT,
     .help = "a folder for one run's inputs, outputs and activations, as .npy"},
    {.name = "inputs",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "for a frozen graph: the tensors to start from, if not its placeholders"},
    {.name = "outputs",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "for a frozen graph: the tensors to give, if not those that nothing reads"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status export_check(const step_call *call, pare_error *error) {
    if (step_given(call, "batch-size") && step_flag(call, "dynamic-batch")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "give either --batch-size or --dynamic-batch");
    }
    if (step_given(call, "data")) {
        return PARE_OK;
    }
    if (step_choice(call, "precision") == EXPORT_MIXED) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--precision mixed needs --data");
    }
    return step_refuse_unused(call, NAMES("subset", "strict"), "--data", error);
}

static pare_status export_run(step_call *call, json_t **result, pare_error *error) {
    const export_request request = {
        .model = step_model_request(call),
        .input_names = step_texts(call, "inputs"),
        .output_names = step_texts(call, "outputs"),
        .shapes = step_texts(call, "shape"),
        .samples = step_sample_request(call),
        .output_path = step_text(call, "output"),
        .precision = (export_precision)step_choice(call, "precision"),
        .opset = (int)step_integer(call, "opset"),
        .batch_size = step_integer(call, "batch-size"),
        .frees_batch = step_flag(call, "dynamic-batch"),
        .boxes = step_optional_choice(call, "postprocess"),
        .tolerance = step_optional_number(call, "tolerance"),
        .sample_folder = step_text(call, "sample"),
        .inputs = step_inputs(call),
    };
    return job_export(&request, result, error);
}

static void export_render(const json_t *result, FILE *out) {
    const json_t *tensors = json_at(result, "large_tensors");
    const json_t *nodes = json_at(result, "fp32_nodes");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *entry = json_array_get(tensors, i);
        fprintf(out, "Too large for fp16: %s reaches %.3g\n", json_text_at(entry, "name"),
                json_number_at(entry, "peak"));
    }
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        fprintf(out, "Left in fp32: %s\n", json_string_value(json_array_get(nodes, i)));
    }
    fprintf(out,
            "Wrote %s: %lld nodes (from %lld), %s, %s; on %s its outputs are within %.1e of the "
            "source's\n",
            json_text_at(result, "output"), json_integer_at(result, "nodes"),
            json_integer_at(result, "nodes_before"), json_text_at(result, "precision"),
            bytes_text(json_number_at(result, "file_bytes")).text,
            json_text_at(result, "checked_on"), json_number_at(result, "output_error"));
}

const step_def step_export = {
    .name = "export",
    .version = 3,
    .summary = "Write simplified, checked ONNX for deployment, also from a TensorFlow graph",
    .example = "model.onnx --precision fp16 -o half.onnx",
    .options = options,
    .check = export_check,
    .run = export_run,
    .render = export_render,
    .result_keys = NAMES("output", "file_bytes", "nodes"),
    .is_cacheable = true,
};
