/* Quantizes a model: finds its ranges, rounds its layers, and checks the outputs. If they are too
 * far off, the worst layers stay in float; if there is room, it is spent on speed. */
#include "jobs/quantize.h"

#include "base/file.h"
#include "base/log.h"
#include "compiler/latency.h"
#include "formats/text_table.h"
#include "graph/names.h"
#include "measure/paired_comparison.h"
#include "models/model_file.h"
#include "ops/op.h"
#include "quant/cache.h"
#include "quant/drift.h"
#include "quant/equalize.h"
#include "quant/gains.h"
#include "quant/layer_errors.h"
#include "quant/quantize.h"
#include "quant/search.h"
#include "quant/stand_ins.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Short timings differ by nearly this much on their own. */
#define NOTABLE_SLOWDOWN 1.1
#define CLOCK_NOISE_SECONDS 2e-6

/* Attention on bytes may multiply the outputs' error by this much, without and with --fast. */
#define ATTENTION_GROWTH 1.25
#define FAST_ATTENTION_GROWTH 1.5

/* With --fast, the error stays within this share of a conventional quantizer's, as it is measured
 * on few images; and it grows at most so many times, as on some networks that one is useless. */
#define CONVENTIONAL_SHARE 0.9
#define FAST_GROWTH 2.5

#define CHECKED_IMAGES 16
#define CHECKED_STAND_INS 8

typedef struct quantization {
    const quantize_request *request;
    int thread_count;
    prepared_model source;
    const sample_source *samples; /* NULL without data. */
    quant_scheme scheme;
    quant_choices choices;
    rounding_data rounding;
    paired_comparison meter;
    float_search search;
    model quantized;

    /* The float model's outputs on a few of the samples, or on stand-ins. */
    sample_source checked;
    judged_tensors judged;
    recording exact;
    output_difference difference;

    /* With --fast, as relative errors. */
    double conventional_error;
    double budget;

    /* By node index. */
    bool *is_excluded;
    double *errors;
} quantization;

static pare_status mark_excluded(text_span patterns, const graph *network, bool *is_excluded,
                                 pare_error *error) {
    for (size_t k = 0; k < patterns.count; k++) {
        bool is_used = false;
        for (size_t i = 0; i < network->node_count; i++) {
            const graph_node *node = network->nodes[i];
            const bool fits = strcmp(node->op->name, patterns.items[k]) == 0 ||
                              layer_matches(node, &patterns.items[k], 1);
            is_excluded[i] |= fits;
            is_used |= fits;
        }
        if (!is_used) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--exclude '%s' fits no node; `pare analyze` lists the layers",
                             patterns.items[k]);
        }
    }
    return PARE_OK;
}

static pare_status find_ranges(quantization *job, pare_error *error) {
    const quantize_request *request = job->request;
    prepared_model *source = &job->source;
    if (request->source.cache_path != NULL) {
        TRY(calibration_cache_read(request->source.cache_path, source->model.graph,
                                   &source->profile, error));
    } else if (job->samples != NULL) {
        TRY(prepared_model_calibrate(&request->source, source, error));
    }
    bool has_channels = false;
    for (size_t i = 0; i < source->profile.tensor_count; i++) {
        has_channels |= source->profile.tensors[i].channels != NULL;
    }
    if (has_channels) {
        return PARE_OK;
    }
    const char *need = "each channel's statistics, from --data or a JSON cache";
    TRY(refuse_if_set(VALUE_OR(request->equalizes, false), "equalize", need, error));
    return refuse_if_set(VALUE_OR(request->corrects_biases, false), "bias-correction", need, error);
}

/* Such a tensor says nothing of the values that other images will give it, and a made-up range
 * would clip those. */
static void drop_empty_ranges(const graph *network, const quant_profile *profile) {
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (!layer_is_quantizable(node)) {
            continue;
        }
        const tensor_profile *record = profile_of(profile, node->inputs[0]);
        if (record->has_range && range_is_empty(record->range.low, record->range.high)) {
            log_warning("'%s' was zero for every calibration image, so '%s' stays in float",
                        record->name, node->name);
        }
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        tensor_profile *record = &profile->tensors[i];
        record->has_range &= !range_is_empty(record->range.low, record->range.high);
    }
}

static pare_status place(quantization *job, pare_error *error) {
    graph *network = job->source.model.graph;
    quant_placement places;
    TRY(quant_place(network, &job->source.profile, &job->scheme, job->is_excluded, &places, error));
    job->choices = (quant_choices){&job->source.profile, &job->scheme, places, NULL};
    for (size_t i = 0; i < network->node_count; i++) {
        if (job->choices.places.runs_in_integers[i]) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "no layer is left to quantize");
}

static pare_status equalize(quantization *job, pare_error *error) {
    graph *network = job->source.model.graph;
    quant_profile *profile = &job->source.profile;
    if (!job->scheme.has_one_weight_scale) {
        TRY(quant_add_gains(&job->source.model, profile, &job->choices.places, &job->is_excluded,
                            error));
        TRY(place(job, error));
    }
    shortcuts_assume_narrow(network, &job->choices, job->scheme.is_fast);
    TRY(quant_equalize(network, profile, &job->scheme, &job->choices.places, error));
    shortcuts_assume_narrow(network, &job->choices, false);
    return PARE_OK;
}

/* The error with a quantizer after every node, the nearest weights, and no correction. */
static pare_status measure_conventional_error(quantization *job, pare_error *error) {
    static const quant_scheme conventional = {.target = TARGET_ONNXRUNTIME, .is_quiet = true};
    const model *source = &job->source.model;
    model copy;
    judged_tensors judged;
    recording exact = {0};
    output_difference worst;
    pare_status status;
    TRY_OR_DONE(model_clone(source, CLONE_SHARE_CONSTANTS, &copy, error));
    TRY_OR_DONE(model_infer_typical(&copy, error));
    TRY_OR_DONE(
        quantize_model(&copy, &job->source.profile, &conventional, job->is_excluded, error));
    TRY_OR_DONE(judged_tensors_find(source->graph, copy.graph, &judged, error));
    TRY_OR_DONE(
        recording_init_judged(&exact, source, &judged, &job->checked, job->thread_count, error));
    TRY_OR_DONE(recording_compare(&exact, &copy, &worst, error));
    job->conventional_error = difference_relative(&worst);
done:
    arena_release(&exact.memory);
    model_release(&copy);
    return status;
}

static pare_status make_plan(quantization *job, pare_error *error) {
    if (!job->scheme.is_dynamic) {
        drop_empty_ranges(job->source.model.graph, &job->source.profile);
    }
    TRY(place(job, error));
    if (job->scheme.is_fast && !job->request->max_drop.is_set) {
        TRY(measure_conventional_error(job, error));
    }
    if (VALUE_OR(job->request->equalizes, true) && !job->scheme.is_dynamic) {
        TRY(equalize(job, error));
    }
    job->rounding.source = job->samples;
    TRY(quant_measure_drift(&job->source.model, &job->choices, job->samples, job->thread_count,
                            error));
    return quant_round_layers(&job->source.model, &job->choices, &job->rounding, job->thread_count,
                              error);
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
    return quant_assemble_copy(&job->source.model, &job->choices, job->is_excluded, &job->quantized,
                               error);
}

static pare_status measure_error(void *exact, const model *candidate, double *percent,
                                 pare_error *error) {
    output_difference worst;
    TRY(recording_compare(exact, candidate, &worst, error));
    *percent = 100 * fmin(difference_relative(&worst), FLT_MAX);
    return PARE_OK;
}

static pare_status assemble_and_compare(quantization *job, pare_error *error) {
    TRY(assemble(job, error));
    return recording_compare(&job->exact, &job->quantized, &job->difference, error);
}

/* The search leaves the fewest layers in float that keep what `measure` gives within the limit. */
static pare_status search_float_layers(quantization *job, pare_error *error) {
    job->search.layer_errors = job->errors;
    TRY(float_search_run(&job->search, &job->source.model, &job->choices, job->is_excluded, error));
    job->is_excluded = job->search.trials[job->search.best].is_excluded;
    return assemble_and_compare(job, error);
}

static pare_status round_attention(quantization *job, pare_error *error) {
    shortcut_list list = {0};
    if (job->scheme.target == TARGET_CPU && !job->scheme.is_dynamic &&
        !job->scheme.has_wide_weights) {
        TRY(shortcuts_find_attention(job->source.model.graph, &job->choices, job->is_excluded,
                                     &list, error));
    }
    return shortcut_search_run(&job->search, &job->source.model, &job->choices, job->is_excluded,
                               &list, error);
}

static pare_status narrow_layers(quantization *job, pare_error *error) {
    const model *source = &job->source.model;
    shortcut_list list;
    TRY(shortcuts_find_narrow(source, &job->choices, &job->rounding, job->thread_count, &list,
                              error));
    return shortcut_search_run(&job->search, source, &job->choices, job->is_excluded, &list, error);
}

/* For a model that is within the tolerance with every layer in integers. */
static pare_status spend_error_on_speed(quantization *job, double tolerance, pare_error *error) {
    const double least = difference_relative(&job->difference);
    job->budget =
        fmin(tolerance, fmin(CONVENTIONAL_SHARE * job->conventional_error, FAST_GROWTH * least));
    const bool has_room = job->scheme.is_fast && least <= job->budget;
    if (job->scheme.is_fast && !has_room) {
        log_note("at 8 bits the outputs are %s off already, so no layer becomes narrow; --max-drop "
                 "sets another budget",
                 percent_text(least).text);
    }
    const double attention_limit = has_room ? fmin(job->budget, FAST_ATTENTION_GROWTH * least)
                                            : fmin(tolerance, ATTENTION_GROWTH * least);
    job->search = (float_search){
        .measure = measure_error, .user = &job->exact, .drop_limit = 100 * attention_limit};
    TRY(round_attention(job, error));
    if (has_room) {
        job->search.drop_limit = 100 * job->budget;
        TRY(narrow_layers(job, error));
    }
    return job->search.trial_count > 0 ? assemble_and_compare(job, error) : PARE_OK;
}

static pare_status keep_within_tolerance(quantization *job, pare_error *error) {
    const double tolerance = VALUE_OR(job->request->tolerance, DEFAULT_TOLERANCE);
    TRY(recording_compare(&job->exact, &job->quantized, &job->difference, error));
    if (difference_relative(&job->difference) <= tolerance) {
        return spend_error_on_speed(job, tolerance, error);
    }
    log_note(
        "with every layer in integers the outputs would be %s off, so the worst stay in float%s",
        percent_text(difference_relative(&job->difference)).text,
        job->scheme.is_fast ? " and none becomes narrow" : "");
    job->budget = tolerance;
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
    const quantize_request *request = job->request;
    const model *source = &job->source.model;
    TRY(assemble(job, error));
    TRY(judged_tensors_find(source->graph, job->quantized.graph, &job->judged, error));
    TRY(recording_init_judged(&job->exact, source, &job->judged, &job->checked, job->thread_count,
                              error));
    if (!request->max_drop.is_set) {
        return keep_within_tolerance(job, error);
    }
    job->search = (float_search){.measure = comparison_score,
                                 .user = &job->meter,
                                 .drop_limit = request->max_drop.value,
                                 .exact = job->exact};
    TRY(comparison_init_drop(&job->meter, source, &request->source.samples, &job->source.data,
                             &job->judged, error));
    TRY(search_float_layers(job, error));
    if (!job->search.is_met || job->search.trials[job->search.best].float_count > 0) {
        return PARE_OK;
    }
    TRY(round_attention(job, error));
    if (VALUE_OR(request->is_fast, true) && scheme_can_narrow(&job->scheme)) {
        TRY(narrow_layers(job, error));
    }
    return assemble_and_compare(job, error);
}

static pare_status warn_if_slower(const quantization *job, pare_error *error) {
    double before;
    double after;
    TRY(latency_glance(&job->source.model, job->thread_count, &before, error));
    TRY(latency_glance(&job->quantized, job->thread_count, &after, error));
    if (after > before * NOTABLE_SLOWDOWN + CLOCK_NOISE_SECONDS) {
        log_warning("on this CPU the quantized model is slower than the float one: %s against %s",
                    milliseconds_text(after * 1000).text, milliseconds_text(before * 1000).text);
    }
    return PARE_OK;
}

static bool is_quantized(const quantization *job, const bool *is_excluded, size_t index) {
    return job->choices.layers[index].integers != NULL && !is_excluded[index];
}

typedef struct narrow_totals {
    json_int_t count;
    double share; /* Of the multiplications of the layers that run in integers. */
} narrow_totals;

static narrow_totals total_narrow_layers(const quantization *job) {
    const graph *network = job->source.model.graph;
    narrow_totals narrow = {0};
    double products = DBL_MIN;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (is_quantized(job, job->is_excluded, i)) {
            const bool is_narrow = layer_is_narrow(&job->choices, node);
            products += (double)node->op->count_macs(node);
            narrow.share += is_narrow ? (double)node->op->count_macs(node) : 0;
            narrow.count += is_narrow;
        }
    }
    narrow.share /= products;
    return narrow;
}

/* An attention's products have no weights, but count as layers. */
static bool stays_in_float(const quantization *job, const bool *is_excluded,
                           const graph_node *node) {
    return node->op->count_macs != NULL && !is_quantized(job, is_excluded, node->index) &&
           !profile_of(&job->source.profile, node->inputs[1])->is_rounded_for_attention;
}

static json_t *list_float_layers(const quantization *job, const bool *is_excluded) {
    const graph *network = job->source.model.graph;
    json_t *names = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        if (stays_in_float(job, is_excluded, network->nodes[i])) {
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
        if (job->choices.layers[i].integers == NULL) {
            continue;
        }
        json_t *entry =
            json_pack("{s:o, s:o, s:b}", "name", json_text(network->nodes[i]->name), "error",
                      json_finite(job->errors[i]), "is_quantized", !job->is_excluded[i]);
        if (layer_is_narrow(&job->choices, network->nodes[i])) {
            const int limit = placement_record(&job->choices.places, &job->source.profile,
                                               network->nodes[i]->inputs[0])
                                  ->narrow_weight_limit;
            json_merge(&entry, json_pack("{s:i, s:i}", "input_top", UINT8_MAX - 2 * limit,
                                         "weight_limit", limit));
        }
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
        json_push(&trials, json_pack("{s:o, s:I, s:f}", "float_layers",
                                     list_float_layers(job, search->trials[i].is_excluded),
                                     "narrow_layers", (json_int_t)search->trials[i].narrow_count,
                                     "drop", search->trials[i].drop));
    }
    return json_pack("{s:s, s:f, s:f, s:f, s:b, s:o}", "metric", job->meter.metric, "baseline",
                     job->meter.baseline_points, "drop", search->trials[search->best].drop,
                     "max_drop", search->drop_limit, "is_met", search->is_met, "trials", trials);
}

static pare_status describe(const quantization *job, json_t **result, pare_error *error) {
    const char *output = job->request->output_path;
    json_int_t count = 0;
    for (size_t i = 0; i < job->source.model.graph->node_count; i++) {
        count += is_quantized(job, job->is_excluded, i);
    }
    *result =
        json_pack("{s:o, s:I, s:s, s:I, s:o, s:b, s:o}", "output", json_text(output), "file_bytes",
                  (json_int_t)path_file_bytes(output), "weights",
                  job->scheme.has_wide_weights ? "int16" : "int8", "int8_layers", count,
                  "float_layers", list_float_layers(job, job->is_excluded), "errors_are_measured",
                  job->samples != NULL, "layers", describe_layers(job));
    json_merge(result, json_pack("{s:o}", job->samples != NULL ? "output_error" : "stand_in_error",
                                 json_finite(difference_relative(&job->difference))));
    const narrow_totals narrow = total_narrow_layers(job);
    json_merge(result, json_pack("{s:I, s:f}", "narrow_layers", narrow.count, "narrow_share",
                                 narrow.share));
    if (!job->request->max_drop.is_set) {
        if (job->scheme.is_fast) {
            json_merge(result, json_pack("{s:o, s:o}", "conventional_error",
                                         json_finite(job->conventional_error), "error_budget",
                                         json_finite(job->budget)));
        }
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

static pare_status find_layer_errors(const quantization *job, pare_error *error) {
    return quant_layer_errors(&job->source.model, &job->choices, job->samples, job->thread_count,
                              job->errors, error);
}

static pare_status quantize(quantization *job, json_t **result, pare_error *error) {
    const quantize_request *request = job->request;
    const model *source = &job->source.model;
    TRY(prepared_model_open(&request->source, &job->source, error));
    job->samples = request->source.samples.path != NULL ? &job->source.data.source : NULL;
    if (request->source.cache_path == NULL) {
        TRY(quant_postpone_upsampling(&job->source.model, &job->source.profile, error));
    }
    job->is_excluded =
        arena_allocate(&source->graph->memory, source->graph->node_count, sizeof(bool));

    TRY(graph_check(source->graph, error));
    TRY(mark_excluded(request->excluded, source->graph, job->is_excluded, error));
    TRY(find_ranges(job, error));
    TRY(choose_checked_inputs(job, error));
    TRY(make_plan(job, error));
    job->errors = arena_allocate(&source->graph->memory, source->graph->node_count, sizeof(double));
    TRY(graph_check(source->graph, error));
    TRY(find_layer_errors(job, error));
    TRY(check_and_mend(job, error));
    if (total_narrow_layers(job).count > 0) {
        TRY(find_layer_errors(job, error));
    }
    TRY(model_save(&job->quantized, request->output_path, error));
    if (job->scheme.target == TARGET_CPU) {
        TRY(warn_if_slower(job, error));
    }
    return describe(job, result, error);
}

pare_status job_quantize(const quantize_request *request, json_t **result, pare_error *error) {
    quantization job = {request, request->source.model.thread_count, .scheme = request->scheme};
    job.scheme.shares_ranges = job.scheme.bounds_pairs = true;
    job.scheme.is_fast = VALUE_OR(request->is_fast, false);
    job.scheme.corrects_biases = VALUE_OR(request->corrects_biases, true);
    const pare_status status = quantize(&job, result, error);
    model_release(&job.quantized);
    arena_release(&job.rounding.memory);
    arena_release(&job.exact.memory);
    comparison_release(&job.meter);
    prepared_model_release(&job.source);
    return status;
}
