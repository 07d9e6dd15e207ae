/* Rewrites a model for deployment, and keeps the file only if it computes what its source does. */
#include "jobs/export/export.h"

#include "base/file.h"
#include "graph/binarize.h"
#include "graph/measure.h"
#include "jobs/export/unpicked.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "passes/decoding.h"
#include "passes/half.h"
#include "passes/opset.h"
#include "passes/shrink.h"
#include "quant/half_choice.h"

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

typedef struct export_job {
    const export_request *request;
    model source;
    model exported;
    model reloaded;
    char draft_path[PATH_MAX]; /* Where the file is until it has passed. */

    /* The same three as they are compared. */
    judged_tensors unpicked;
    model compared_source;
    model compared_exported;
    model compared_reloaded;

    sample_input data;
    thinned_source few;
    sample_source noise;
    const sample_source *checked; /* One of those two. */
    recording exact;

    half_choice halves;
    double tolerance;
    double error;
} export_job;

static pare_status rewrite(export_job *job, pare_error *error) {
    const export_request *request = job->request;
    TRY(model_clone(&job->source, CLONE_SHARE_CONSTANTS, &job->exported, error));
    TRY(model_infer_typical(&job->exported, error));
    TRY(export_set_batch(request, &job->exported, error));
    TRY(pass_shrink(&job->exported, error));
    if (request->opset != 0) {
        TRY(pass_restrict_to_opset(job->exported.graph, request->opset, error));
    }
    const bool has_integers =
        graph_is_quantized(job->exported.graph) || graph_is_low_bit(job->exported.graph);
    if (has_integers && request->precision != EXPORT_FP32) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is quantized; half precision is for float models");
    }
    const double full_tolerance = has_integers ? QUANTIZED_TOLERANCE : FLOAT_TOLERANCE;
    job->tolerance = VALUE_OR(request->tolerance,
                              request->precision == EXPORT_FP32 ? full_tolerance : HALF_TOLERANCE);
    return PARE_OK;
}

static pare_status record_source(const export_job *job, const sample_source *source, recording *out,
                                 pare_error *error) {
    const observation how = {
        {.keeps_graph = true}, .source = source, .thread_count = job->request->model.thread_count};
    return recording_init_as(out, &job->compared_source, &how, error);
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
        status = recording_compare_as(&exact, &job->compared_reloaded, &how, &worst, error);
    }
    arena_release(&exact.memory);
    job->error = fmax(job->error, difference_relative(&worst));
    return status;
}

static pare_status open_samples(export_job *job, pare_error *error) {
    job->noise = noise_source_of(job->exported.graph, 1);
    job->checked = &job->noise;
    if (job->request->samples.path != NULL) {
        TRY(sample_input_open(&job->data, &job->request->samples, &job->exported, error));
        thinned_source_init(&job->few, &job->data.source, CHECKED_IMAGES);
        job->checked = &job->few.source;
    }
    if (job->checked == &job->noise && job->request->precision == EXPORT_FP32) {
        return PARE_OK;
    }
    const int64_t fixed = graph_fixed_batch_size(job->source.graph);
    return fixed == 0 || fixed == job->checked->batch_shape.dims[0]
               ? record_source(job, job->checked, &job->exact, error)
               : recording_init(&job->exact, &job->compared_exported, job->checked,
                                job->request->model.thread_count, error);
}

static pare_status choose_halves_by_range(export_job *job, pare_error *error) {
    TRY(model_infer_typical(&job->compared_exported, error));
    job->halves = (half_choice){.subject = &job->compared_exported, .exact = &job->exact};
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
    model_release(&job->compared_reloaded);
    TRY(model_load(job->draft_path, &job->reloaded, error));
    TRY(unpicked_clone(&job->reloaded, &job->unpicked, &job->compared_reloaded, error));
    if (job->exact.batch_count > 0) {
        output_difference worst;
        TRY(recording_compare(&job->exact, &job->compared_reloaded, &worst, error));
        job->error = fmax(job->error, difference_relative(&worst));
    }
    /* Noise may overflow, or lose digits, where real inputs do not; it then only has to run. */
    const double error_so_far = job->error;
    TRY(compare_on_noise(job, 1, error));
    if (takes_other_batch(job)) {
        TRY(compare_on_noise(job, OTHER_BATCH_SIZE, error));
    }
    if (job->checked != &job->noise && job->request->precision != EXPORT_FP32) {
        job->error = error_so_far;
    }
    return PARE_OK;
}

static pare_status write_draft(const export_job *job, pare_error *error) {
    const char *output = job->request->output_path;
    const model_form form = {job->request->opset, job->halves.is_half,
                             .is_encrypted = path_is_for_encryption(output)};
    TRY(model_save_as(&job->exported, form, job->draft_path, error));
    path_take_mode(job->draft_path, output);
    return PARE_OK;
}

static pare_status write_checked(export_job *job, pare_error *error) {
    const export_request *request = job->request;
    TRY(rewrite(job, error));
    TRY(unpicked_find(&job->source, &job->exported, &job->unpicked, error));
    TRY(unpicked_clone(&job->source, &job->unpicked, &job->compared_source, error));
    TRY(unpicked_clone(&job->exported, &job->unpicked, &job->compared_exported, error));
    TRY(open_samples(job, error));
    const bool is_half = request->precision != EXPORT_FP32;
    TRY(is_half ? choose_halves_by_range(job, error) : PARE_OK);
    TRY(path_draft_beside(request->output_path, job->draft_path, error));
    job->error = INFINITY;
    for (int i = 0; i <= (is_half ? HALF_RETRY_LIMIT : 0) && job->error > job->tolerance; i++) {
        TRY(is_half ? half_choose_by_error(&job->halves, ldexp(job->tolerance, -i), error)
                    : PARE_OK);
        TRY(is_half ? unpicked_keep_in_float(job->exported.graph, &job->unpicked,
                                             job->halves.is_half, error)
                    : PARE_OK);
        TRY(write_draft(job, error));
        TRY(measure_draft(job, error));
    }
    if (job->error > job->tolerance) {
        return error_set(error, PARE_FAILED,
                         "its outputs would change by %.3g of their size, and --tolerance is %g",
                         job->error, job->tolerance);
    }
    return path_rename(job->draft_path, request->output_path, error);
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
    static const char *const precision_names[] = {"fp32", "fp16", "mixed"};
    const export_request *request = job->request;
    const char *output = request->output_path;
    TRY(export_open_source(request, &job->source, error));
    const export_boxes boxes = (export_boxes)request->boxes.value;
    if (job->source.detector.is_decoded && boxes == BOXES_RAW) {
        const model_description *given = &request->model.description;
        const char *need = "a detector that does not do that in its graph already";
        const bool suppresses = job->source.graph->output_count > 2;
        TRY(refuse_if_set(request->boxes.is_set, "postprocess", need, error));
        TRY(refuse_if_set(suppresses && given->score_threshold.is_set, "score-threshold", need,
                          error));
        TRY(refuse_if_set(suppresses && given->nms_threshold.is_set, "nms-threshold", need, error));
    }
    pare_status status = boxes == BOXES_RAW
                             ? PARE_OK
                             : pass_add_decoding(&job->source, boxes == BOXES_SUPPRESSED, error);
    if (status == PARE_OK) {
        status = write_checked(job, error);
    }
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot export '%s'", request->model.path);
    }
    if (request->sample_folder != NULL) {
        TRY(export_write_sample(request, &job->reloaded, job->checked, error));
    }
    *result = json_pack("{s:o, s:I, s:I, s:I, s:s, s:f, s:s}", "output", json_text(output),
                        "file_bytes", (json_int_t)path_file_bytes(output), "nodes_before",
                        (json_int_t)job->source.graph->node_count, "nodes",
                        (json_int_t)job->reloaded.graph->node_count, "precision",
                        precision_names[request->precision], "output_error", job->error,
                        "checked_on", job->checked == &job->noise ? "noise" : "data");
    if (job->halves.is_half != NULL) {
        json_merge(result, describe_halves(job));
    }
    return PARE_OK;
}

pare_status job_export(const export_request *request, json_t **result, pare_error *error) {
    export_job job = {.request = request};
    const pare_status status = export_model(&job, result, error);
    if (job.draft_path[0] != '\0') {
        path_remove(job.draft_path, NULL);
    }
    arena_release(&job.exact.memory);
    sample_input_release(&job.data);
    model_release(&job.compared_reloaded);
    model_release(&job.compared_exported);
    model_release(&job.compared_source);
    model_release(&job.reloaded);
    model_release(&job.exported);
    model_release(&job.source);
    return status;
}
