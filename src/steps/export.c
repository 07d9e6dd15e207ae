/* pare export: a model as it should be deployed. */
#include "base/file.h"
#include "formats/text_table.h"
#include "graph/binarize.h"
#include "measure/sample_input.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "passes/decoding.h"
#include "passes/half.h"
#include "passes/normalize.h"
#include "passes/opset.h"
#include "passes/shrink.h"
#include "quant/half_choice.h"
#include "steps/export_sample.h"
#include "steps/export_source.h"
#include "steps/model_input.h"

#include <math.h>

#define CHECKED_IMAGES 8
#define OTHER_BATCH_SIZE 3

/* The choice of fp16 nodes stops just inside its aim, and the check of the file, on further inputs,
 * may come out just past it. So the aim is halved, so many times at most. */
#define HALF_RETRY_LIMIT 4

/* Relative errors of the outputs. In a quantized model, a last bit can move a whole step. */
#define FLOAT_TOLERANCE 0.001
#define HALF_TOLERANCE 0.01
#define QUANTIZED_TOLERANCE 0.05

enum {
    FP32,
    FP16,
    MIXED
};

enum {
    RAW,
    DECODED,
    SUPPRESSED
};

static const step_option options[] = {
    {.name = "model",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .help = "an ONNX file, or a TensorFlow frozen graph"},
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

typedef struct export_job {
    step_call *call;
    model source;
    model exported;
    model reloaded;
    char draft_path[PATH_MAX]; /* Where the file is until it has passed. */

    sample_input data;
    thinned_source few;
    sample_source noise;
    const sample_source *checked; /* One of those two. */
    recording exact;

    half_choice halves;
    double tolerance;
    double error;
} export_job;

static pare_status export_check(const step_call *call, pare_error *error) {
    if (step_given(call, "batch-size") && step_flag(call, "dynamic-batch")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "give either --batch-size or --dynamic-batch");
    }
    if (step_given(call, "data")) {
        return PARE_OK;
    }
    if (step_choice(call, "precision") == MIXED) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--precision mixed needs --data");
    }
    return step_refuse_unused(call, NAMES("subset", "strict"), "--data", error);
}

static bool is_quantized(const graph *network) {
    bool has_integers = false;
    for (size_t i = 0; i < network->node_count; i++) {
        has_integers |= network->nodes[i]->op == &op_dequantize_linear ||
                        network->nodes[i]->op == &op_dynamic_quantize_linear;
    }
    return has_integers || graph_is_low_bit(network);
}

static pare_status rewrite(export_job *job, pare_error *error) {
    const step_call *call = job->call;
    TRY(model_clone(&job->source, CLONE_SHARE_CONSTANTS, &job->exported, error));
    TRY(model_infer_typical(&job->exported, error));
    TRY(export_set_batch(call, &job->exported, error));
    TRY(pass_shrink(&job->exported, error));
    if (step_given(call, "opset")) {
        TRY(pass_restrict_to_opset(job->exported.graph, (int)step_integer(call, "opset"), error));
    }
    const bool has_integers = is_quantized(job->exported.graph);
    if (has_integers && step_choice(call, "precision") != FP32) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is quantized; half precision is for float models");
    }
    job->tolerance = step_given(call, "tolerance")            ? step_number(call, "tolerance")
                     : step_choice(call, "precision") != FP32 ? HALF_TOLERANCE
                     : has_integers                           ? QUANTIZED_TOLERANCE
                                                              : FLOAT_TOLERANCE;
    return PARE_OK;
}

static pare_status record_source(const export_job *job, const sample_source *source, recording *out,
                                 pare_error *error) {
    const observation how = {
        {.keeps_graph = true}, .source = source, .thread_count = step_threads(job->call)};
    return recording_init_as(out, &job->source, &how, error);
}

/* Where the two models' batches differ, they are compared on the first items of the same noise. */
static pare_status compare_on_noise(export_job *job, int64_t batch_size, pare_error *error) {
    sample_source ours = noise_source_of(job->exported.graph, batch_size);
    sample_source theirs = noise_source_of(job->source.graph, (int64_t)ours.noise_count);
    ours.noise_count = theirs.noise_count = MIN(ours.noise_count, theirs.noise_count);
    recording exact;
    output_difference worst = {0};
    pare_status status = record_source(job, &theirs, &exact, error);
    if (status == PARE_OK) {
        const observation how = {.source = &ours, .thread_count = exact.thread_count};
        status = recording_compare_as(&exact, &job->reloaded, &how, &worst, error);
    }
    arena_release(&exact.memory);
    job->error = fmax(job->error, difference_relative(&worst));
    return status;
}

static pare_status open_samples(export_job *job, pare_error *error) {
    job->noise = noise_source_of(job->exported.graph, 1);
    job->checked = &job->noise;
    if (step_given(job->call, "data")) {
        const sample_request samples = step_sample_request(job->call);
        TRY(sample_input_open(&job->data, &samples, &job->exported, error));
        thinned_source_init(&job->few, &job->data.source, CHECKED_IMAGES);
        job->checked = &job->few.source;
    }
    if (job->checked == &job->noise && step_choice(job->call, "precision") == FP32) {
        return PARE_OK;
    }
    const int64_t fixed = graph_fixed_batch_size(job->source.graph);
    return fixed == 0 || fixed == job->checked->batch_shape.dims[0]
               ? record_source(job, job->checked, &job->exact, error)
               : recording_init(&job->exact, &job->exported, job->checked, step_threads(job->call),
                                error);
}

static pare_status choose_halves_by_range(export_job *job, pare_error *error) {
    job->halves = (half_choice){.subject = &job->exported, .exact = &job->exact};
    return half_choose_by_range(
        &job->halves, job->checked == &job->noise ? &job->noise : &job->data.source, error);
}

/* Some files declare a dynamic batch, and yet run only one image. */
static bool takes_other_batch(const export_job *job) {
    const bool runs =
        graph_fixed_batch_size(job->exported.graph) == 0 &&
        graph_bind_inputs(job->source.graph, OTHER_BATCH_SIZE,
                          model_typical_side(job->source.preprocess.height),
                          model_typical_side(job->source.preprocess.width), NULL) == PARE_OK;
    return runs && graph_infer(job->source.graph, NULL) == PARE_OK;
}

static pare_status measure_draft(export_job *job, pare_error *error) {
    job->error = job->halves.error;
    model_release(&job->reloaded);
    TRY(model_load(job->draft_path, &job->reloaded, error));
    if (job->exact.batch_count > 0) {
        output_difference worst;
        TRY(recording_compare(&job->exact, &job->reloaded, &worst, error));
        job->error = fmax(job->error, difference_relative(&worst));
    }
    /* Noise may overflow, or lose digits, where real inputs do not; it then only has to run. */
    const double error_so_far = job->error;
    TRY(compare_on_noise(job, 1, error));
    if (takes_other_batch(job)) {
        TRY(compare_on_noise(job, OTHER_BATCH_SIZE, error));
    }
    if (job->checked != &job->noise && step_choice(job->call, "precision") != FP32) {
        job->error = error_so_far;
    }
    return PARE_OK;
}

static pare_status write_draft(const export_job *job, pare_error *error) {
    const char *output = step_text(job->call, "output");
    const model_form form = {(int)step_integer(job->call, "opset"), job->halves.is_half,
                             .is_encrypted = path_is_for_encryption(output)};
    TRY(model_save_as(&job->exported, form, job->draft_path, error));
    path_take_mode(job->draft_path, output);
    return PARE_OK;
}

static pare_status write_checked(export_job *job, pare_error *error) {
    const step_call *call = job->call;
    TRY(rewrite(job, error));
    TRY(open_samples(job, error));
    const bool is_half = step_choice(call, "precision") != FP32;
    TRY(is_half ? choose_halves_by_range(job, error) : PARE_OK);
    TRY(path_draft_beside(step_text(call, "output"), job->draft_path, error));
    job->error = INFINITY;
    for (int i = 0; i <= (is_half ? HALF_RETRY_LIMIT : 0) && job->error > job->tolerance; i++) {
        TRY(is_half ? half_choose_by_error(&job->halves, ldexp(job->tolerance, -i), error)
                    : PARE_OK);
        TRY(write_draft(job, error));
        TRY(measure_draft(job, error));
    }
    if (job->error > job->tolerance) {
        return error_set(error, PARE_FAILED,
                         "its outputs would change by %.3g of their size, and --tolerance is %g",
                         job->error, job->tolerance);
    }
    return path_rename(job->draft_path, step_text(call, "output"), error);
}

static json_t *describe_halves(const export_job *job) {
    const graph *network = job->exported.graph;
    json_t *nodes = json_array();
    json_t *tensors = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        if (node_can_narrow(network->nodes[i]) && !job->halves.is_half[i]) {
            json_push(&nodes, json_text(network->nodes[i]->name));
        }
    }
    for (size_t i = 0; i < network->value_count; i++) {
        if (half_may_overflow(&job->halves, network->values[i])) {
            json_push(&tensors, json_pack("{s:o, s:f}", "name", json_text(network->values[i]->name),
                                          "peak", job->halves.peaks[i]));
        }
    }
    return json_pack("{s:o, s:o}", "fp32_nodes", nodes, "large_tensors", tensors);
}

static pare_status export_model(export_job *job, json_t **result, pare_error *error) {
    const step_call *call = job->call;
    const char *output = step_text(call, "output");
    TRY(export_open_source(call, &job->source, error));
    const int postprocess = step_choice(call, "postprocess");
    if (job->source.detector.is_decoded && postprocess == RAW) {
        const bool suppresses = job->source.graph->output_count > 2;
        TRY(step_refuse_unused(call,
                               suppresses ? NAMES("postprocess", "score-threshold", "nms-threshold")
                                          : NAMES("postprocess"),
                               "a detector that does not do that in its graph already", error));
    }
    pare_status status = postprocess == RAW
                             ? PARE_OK
                             : pass_add_decoding(&job->source, postprocess == SUPPRESSED, error);
    if (status == PARE_OK) {
        status = write_checked(job, error);
    }
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot export '%s'", step_text(call, "model"));
    }
    if (step_given(call, "sample")) {
        TRY(export_write_sample(call, &job->reloaded, job->checked, error));
    }
    *result = json_pack("{s:o, s:I, s:I, s:I, s:s, s:f, s:s}", "output", json_text(output),
                        "file_bytes", (json_int_t)path_file_bytes(output), "nodes_before",
                        (json_int_t)job->source.graph->node_count, "nodes",
                        (json_int_t)job->reloaded.graph->node_count, "precision",
                        step_text(call, "precision"), "output_error", job->error, "checked_on",
                        job->checked == &job->noise ? "noise" : "data");
    if (job->halves.is_half != NULL) {
        json_merge(result, describe_halves(job));
    }
    return PARE_OK;
}

static pare_status export_run(step_call *call, json_t **result, pare_error *error) {
    export_job job = {.call = call};
    const pare_status status = export_model(&job, result, error);
    if (job.draft_path[0] != '\0') {
        path_remove(job.draft_path, NULL);
    }
    arena_release(&job.exact.memory);
    sample_input_release(&job.data);
    model_release(&job.reloaded);
    model_release(&job.exported);
    model_release(&job.source);
    return status;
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
