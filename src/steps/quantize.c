/* pare quantize: a float model becomes an integer one, in standard ONNX. */
#include "quant/quantize.h"

#include "base/file.h"
#include "base/log.h"
#include "compiler/latency.h"
#include "formats/text_table.h"
#include "models/model_file.h"
#include "ops/op.h"
#include "quant/cache.h"
#include "quant/equalize.h"
#include "quant/layer.h"
#include "quant/layer_errors.h"
#include "quant/search.h"
#include "quant/stand_ins.h"
#include "steps/calibration.h"
#include "steps/drop_meter.h"
#include "steps/model_input.h"
#include "steps/quantize_options.h"

#include <float.h>
#include <math.h>

/* Short timings differ by nearly this much on their own. */
#define NOTABLE_SLOWDOWN 1.1
#define CLOCK_NOISE_SECONDS 2e-6

#define CHECKED_IMAGES 16
#define CHECKED_STAND_INS 8

typedef struct quantization {
    step_call *call;
    prepared_model source;
    const sample_source *samples; /* NULL without data. */
    quant_scheme scheme;
    quant_plan plan;
    drop_meter meter;
    float_search search;
    model quantized;

    /* The float model's outputs on a few of the samples, or on stand-ins. */
    sample_source checked;
    judged_tensors judged;
    recording exact;
    output_difference difference;

    /* By node index. */
    bool *is_excluded;
    double *errors;
} quantization;

static pare_status find_ranges(quantization *job, pare_error *error) {
    const step_call *call = job->call;
    prepared_model *source = &job->source;
    if (step_given(call, "calibration")) {
        TRY(calibration_cache_read(step_text(call, "calibration"), source->model.graph,
                                   &source->profile, error));
    } else if (job->samples != NULL) {
        TRY(step_calibrate_ranges(call, source, error));
    }
    bool has_channels = false;
    for (size_t i = 0; i < source->profile.tensor_count; i++) {
        has_channels |= source->profile.tensors[i].channels != NULL;
    }
    for (const char *const *name = NAMES("equalize", "bias-correction"); *name != NULL; name++) {
        if (!has_channels && step_given(call, *name) && step_flag(call, *name)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--%s needs each channel's statistics, from --data or a JSON cache",
                             *name);
        }
    }
    return PARE_OK;
}

/* Such a tensor says nothing of the values that other images will give it, and a made-up range
 * would clip those. */
static void drop_empty_ranges(const graph *network, const quant_profile *profile) {
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        const tensor_profile *record =
            layer_is_quantizable(node) ? profile_of(profile, node->inputs[0]) : NULL;
        if (record != NULL && record->has_range &&
            range_is_empty(record->range.low, record->range.high)) {
            log_warning("'%s' was zero for every calibration image, so '%s' stays in float",
                        record->name, node->name);
        }
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        tensor_profile *record = &profile->tensors[i];
        record->has_range &= !range_is_empty(record->range.low, record->range.high);
    }
}

static pare_status make_plan(quantization *job, pare_error *error) {
    graph *network = job->source.model.graph;
    quant_profile *profile = &job->source.profile;
    quant_plan plan = {.profile = profile, .scheme = &job->scheme};
    if (!job->scheme.is_dynamic) {
        drop_empty_ranges(network, profile);
    }
    TRY(quant_place(network, profile, &job->scheme, job->is_excluded, &plan.places, error));
    bool has_layer = false;
    for (size_t i = 0; i < network->node_count; i++) {
        has_layer |= plan.places.runs_in_integers[i];
    }
    if (!has_layer) {
        return error_set(error, PARE_INVALID_ARGUMENT, "no layer is left to quantize");
    }
    if (step_flag(job->call, "equalize") && !job->scheme.is_dynamic) {
        TRY(quant_equalize(network, profile, &job->scheme, &plan.places, error));
    }
    TRY(quant_round_layers(&job->source.model, &plan, job->samples, step_threads(job->call),
                           error));
    job->plan = plan;
    return PARE_OK;
}

static pare_status choose_checked_inputs(quantization *job, pare_error *error) {
    const model *source = &job->source.model;
    if (job->samples != NULL) {
        return sample_source_store(job->samples, CHECKED_IMAGES, &source->graph->memory,
                                   &job->checked, error);
    }
    sample_source made;
    TRY(stand_ins_make(source, &job->source.profile, CHECKED_STAND_INS, &made, error));
    job->checked = made;
    return made.read == NULL ? PARE_OK
                             : sample_source_store(&made, CHECKED_STAND_INS, &source->graph->memory,
                                                   &job->checked, error);
}

static pare_status assemble(quantization *job, pare_error *error) {
    model_release(&job->quantized);
    return quant_assemble_copy(&job->source.model, &job->plan, job->is_excluded, &job->quantized,
                               error);
}

static pare_status measure_error(void *exact, const model *candidate, double *percent,
                                 pare_error *error) {
    output_difference worst;
    TRY(recording_compare(exact, candidate, &worst, error));
    *percent = 100 * fmin(difference_relative(&worst), FLT_MAX);
    return PARE_OK;
}

/* The search leaves the fewest layers in float that keep what `measure` gives within the limit. */
static pare_status search_float_layers(quantization *job, pare_error *error) {
    job->search.layer_errors = job->errors;
    TRY(float_search_run(&job->search, &job->source.model, &job->plan, job->is_excluded, error));
    job->is_excluded = job->search.trials[job->search.best].is_excluded;
    TRY(assemble(job, error));
    return recording_compare(&job->exact, &job->quantized, &job->difference, error);
}

static pare_status keep_within_tolerance(quantization *job, pare_error *error) {
    const double tolerance = step_number(job->call, "tolerance");
    TRY(recording_compare(&job->exact, &job->quantized, &job->difference, error));
    if (difference_relative(&job->difference) <= tolerance) {
        return PARE_OK;
    }
    log_note("with every layer in integers the outputs would be %s off, so the worst stay in float",
             percent_text(difference_relative(&job->difference)).text);
    job->search = (float_search){.measure = measure_error,
                                 .user = &job->exact,
                                 .drop_limit = 100 * tolerance,
                                 .exact = job->exact};

    /* Each layer costs a run over these, and one that ruins the outputs shows on few images. */
    job->search.exact.batch_count = (size_t)divide_up((int64_t)job->exact.batch_count, 4);
    TRY(search_float_layers(job, error));
    if (job->search.is_met) {
        return PARE_OK;
    }
    return error_set(error, PARE_FAILED,
                     "whichever layers stay in float, the outputs are %s or more off the float "
                     "model's, and --tolerance is %g; %s",
                     percent_text(difference_relative(&job->difference)).text, tolerance,
                     job->samples == NULL
                         ? "the ranges may be another model's, so give --data"
                         : "check the preprocessing, or train the model with --qat");
}

/* Leaves job->quantized as it is to be written. */
static pare_status check_and_mend(quantization *job, pare_error *error) {
    const step_call *call = job->call;
    const model *source = &job->source.model;
    TRY(assemble(job, error));
    TRY(judged_tensors_find(source->graph, job->quantized.graph, &job->judged, error));
    TRY(recording_init_judged(&job->exact, source, &job->judged, &job->checked, step_threads(call),
                              error));
    if (!step_given(call, "max-drop")) {
        return keep_within_tolerance(job, error);
    }
    job->search = (float_search){.measure = drop_meter_measure,
                                 .user = &job->meter,
                                 .drop_limit = step_number(call, "max-drop"),
                                 .exact = job->exact};
    TRY(drop_meter_init(&job->meter, call, source, &job->source.data, &job->judged, error));
    return search_float_layers(job, error);
}

static pare_status warn_if_slower(const quantization *job, pare_error *error) {
    double before;
    double after;
    TRY(latency_glance(&job->source.model, step_threads(job->call), &before, error));
    TRY(latency_glance(&job->quantized, step_threads(job->call), &after, error));
    if (after > before * NOTABLE_SLOWDOWN + CLOCK_NOISE_SECONDS) {
        log_warning("on this CPU the quantized model is slower than the float one: %s against %s",
                    milliseconds_text(after * 1000).text, milliseconds_text(before * 1000).text);
    }
    return PARE_OK;
}

static bool is_quantized(const quantization *job, const bool *is_excluded, size_t index) {
    return job->plan.layers[index].integers != NULL && !is_excluded[index];
}

static json_t *list_float_layers(const quantization *job, const bool *is_excluded) {
    const graph *network = job->source.model.graph;
    json_t *names = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        if (network->nodes[i]->op->count_macs != NULL && !is_quantized(job, is_excluded, i)) {
            json_push(&names, json_text(network->nodes[i]->name));
        }
    }
    return names;
}

/* The worst first. */
static json_t *describe_layers(const quantization *job) {
    const graph *network = job->source.model.graph;
    const double *sensitivities = job->search.sensitivities;
    json_t *layers = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        if (job->plan.layers[i].integers == NULL) {
            continue;
        }
        json_t *entry =
            json_pack("{s:o, s:o, s:b}", "name", json_text(network->nodes[i]->name), "error",
                      json_finite(job->errors[i]), "is_quantized", !job->is_excluded[i]);
        if (sensitivities != NULL) {
            json_merge(&entry, json_pack("{s:o}", "sensitivity", json_finite(sensitivities[i])));
        }
        size_t place = 0;
        while (place < json_array_size(layers) &&
               json_number_at(json_array_get(layers, place), "error") >= job->errors[i]) {
            place++;
        }
        if (json_array_insert_new(layers, place, entry) != 0) {
            json_decref(layers);
            return NULL;
        }
    }
    return layers;
}

static json_t *describe_search(const quantization *job) {
    const float_search *search = &job->search;
    json_t *trials = json_array();
    for (size_t i = 0; i < search->trial_count; i++) {
        json_push(&trials, json_pack("{s:o, s:f}", "float_layers",
                                     list_float_layers(job, search->trials[i].is_excluded), "drop",
                                     search->trials[i].drop));
    }
    return json_pack("{s:s, s:f, s:f, s:f, s:b, s:o}", "metric", job->meter.metric, "baseline",
                     job->meter.baseline, "drop", search->trials[search->best].drop, "max_drop",
                     search->drop_limit, "is_met", search->is_met, "trials", trials);
}

static pare_status describe(const quantization *job, json_t **result, pare_error *error) {
    const char *output = step_text(job->call, "output");
    json_int_t count = 0;
    for (size_t i = 0; i < job->source.model.graph->node_count; i++) {
        count += is_quantized(job, job->is_excluded, i);
    }
    *result =
        json_pack("{s:o, s:I, s:s, s:I, s:o, s:b, s:o}", "output", json_text(output), "file_bytes",
                  (json_int_t)step_file_bytes(output), "weights", step_text(job->call, "weights"),
                  "int8_layers", count, "float_layers", list_float_layers(job, job->is_excluded),
                  "errors_are_measured", job->samples != NULL, "layers", describe_layers(job));
    json_merge(result, json_pack("{s:o}", job->samples != NULL ? "output_error" : "stand_in_error",
                                 json_finite(difference_relative(&job->difference))));
    if (!step_given(job->call, "max-drop")) {
        return PARE_OK;
    }
    json_merge(result, describe_search(job));
    if (job->search.is_met) {
        return PARE_OK;
    }
    char table_path[PATH_MAX];
    TRY(path_format(table_path, error, "%s.trials.json", output));
    TRY(json_save(*result, table_path, error));
    return error_set(
        error, PARE_FAILED,
        "no trial met --max-drop %g; '%s' is the nearest, with a drop of %.3g, and '%s' lists all",
        job->search.drop_limit, output, job->search.trials[job->search.best].drop, table_path);
}

static pare_status quantize(quantization *job, json_t **result, pare_error *error) {
    step_call *call = job->call;
    const model *source = &job->source.model;
    TRY(step_prepare_model(call, &job->source, error));
    job->samples = step_given(call, "data") ? &job->source.data.source : NULL;
    job->is_excluded =
        arena_allocate(&source->graph->memory, source->graph->node_count, sizeof(bool));
    job->errors = arena_allocate(&source->graph->memory, source->graph->node_count, sizeof(double));
    TRY(graph_check(source->graph, error));
    TRY(quantize_exclusions_of(call, source->graph, job->is_excluded, error));
    TRY(find_ranges(job, error));
    TRY(choose_checked_inputs(job, error));
    TRY(make_plan(job, error));
    TRY(quant_layer_errors(source, &job->plan, job->samples, step_threads(call), job->errors,
                           error));
    TRY(check_and_mend(job, error));
    TRY(model_save(&job->quantized, step_text(call, "output"), error));
    if (job->scheme.target == TARGET_CPU) {
        TRY(warn_if_slower(job, error));
    }
    return describe(job, result, error);
}

static pare_status quantize_run(step_call *call, json_t **result, pare_error *error) {
    quantization job = {.call = call, .scheme = quantize_scheme_of(call)};
    const pare_status status = quantize(&job, result, error);
    model_release(&job.quantized);
    arena_release(&job.exact.memory);
    drop_meter_release(&job.meter);
    prepared_model_release(&job.source);
    return status;
}

static void render_layers(const json_t *result, FILE *out) {
    const json_t *layers = json_at(result, "layers");
    const bool has_search = json_at(layers, "0.sensitivity") != NULL;
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", json_is_true(json_at(result, "errors_are_measured"))
                                                   ? ">error"
                                                   : ">estimated error"));
    if (has_search) {
        text_table_columns(&table, NAMES(">at the outputs", "<runs in"));
    }
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *entry = json_array_get(layers, i);
        text_table_cell(&table, "%s", json_text_at(entry, "name"));
        text_table_cell(&table, "%s", percent_text(json_number_at(entry, "error")).text);
        if (has_search) {
            text_table_cell(&table, "%s", percent_text(json_number_at(entry, "sensitivity")).text);
            text_table_cell(&table, "%s",
                            json_is_true(json_at(entry, "is_quantized")) ? "integers" : "float");
        }
    }
    text_table_finish(&table, out);
}

static void render_search(const json_t *result, FILE *out) {
    const json_t *trials = json_at(result, "trials");
    text_table table = {0};
    text_table_columns(&table, NAMES(">trial", ">float layers", ">drop"));
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        text_table_cell(&table, "%zu", i + 1);
        text_table_cell(&table, "%zu", json_array_size(json_at(trial, "float_layers")));
        text_table_cell(&table, "%.2f", json_number_at(trial, "drop"));
    }
    fputc('\n', out);
    text_table_finish(&table, out);
    fprintf(out, "%s: %s drops by %.2f points from %.2f%%, and may by %g\n",
            json_is_true(json_at(result, "is_met")) ? "Met" : "MISSED",
            json_text_at(result, "metric"), json_number_at(result, "drop"),
            json_number_at(result, "baseline"), json_number_at(result, "max_drop"));
}

static void quantize_render(const json_t *result, FILE *out) {
    render_layers(result, out);
    if (json_at(result, "trials") != NULL) {
        render_search(result, out);
    }
    const json_t *float_layers = json_at(result, "float_layers");
    for (size_t i = 0; i < json_array_size(float_layers); i++) {
        fprintf(out, "Left in float: %s\n", json_string_value(json_array_get(float_layers, i)));
    }
    if (json_at(result, "output_error") != NULL) {
        fprintf(out, "The outputs are %s off the float model's\n",
                percent_text(json_number_at(result, "output_error")).text);
    }
    if (json_at(result, "stand_in_error") != NULL) {
        fprintf(out, "On made-up inputs, the outputs are %s off the float model's\n",
                percent_text(json_number_at(result, "stand_in_error")).text);
    }
    fprintf(out, "Wrote %s: %lld layers with %s weights, %s\n", json_text_at(result, "output"),
            json_integer_at(result, "int8_layers"), json_text_at(result, "weights"),
            bytes_text(json_number_at(result, "file_bytes")).text);
}

const step_def step_quantize = {
    .name = "quantize",
    .version = 3,
    .summary = "Convert a model to INT8, as standard ONNX",
    .example = "model.onnx --data flowers -o int8.onnx",
    .options = quantize_options,
    .check = quantize_check,
    .run = quantize_run,
    .render = quantize_render,
    .result_keys = NAMES("output", "file_bytes", "int8_layers"),
    .is_cacheable = true,
};
