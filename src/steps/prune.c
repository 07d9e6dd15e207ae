/* pare prune: removes whole channels, or sets weights to zero. */
#include "jobs/prune.h"
#include "formats/text_table.h"
#include "steps/options.h"
#include "workflow/option.h"

#include <math.h>
#include <string.h>

static const step_option options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "keep-macs",
     .type = OPTION_NUMBER,
     .max = 1,
     .excludes_min = true,
     .help = "the share of the multiply-accumulates to keep, at most"},
    {.name = "threshold",
     .type = OPTION_NUMBER,
     .help = "instead: keep the filters whose normalized score is above this"},
    {.name = "width",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "instead: LAYER=N, for a layer that keeps N filters"},
    {.name = "drop-block",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "first remove the residual block that has this layer"},
    {.name = "sparsity",
     .type = OPTION_NUMBER,
     .max = 1,
     .excludes_min = true,
     .excludes_max = true,
     .help = "instead: the share of the weights to set to zero"},
    {.name = "pattern",
     .type = OPTION_TEXT,
     .fallback = "unstructured",
     .help = "of those zeros: unstructured, which speeds up fp32; block4, for INT8; block4x4, "
             "which is faster with VNNI and costs more accuracy; or N:M, such as 2:4"},
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "images or an .npy of inputs, on which what stays is fitted to make up for what goes"},
    SAMPLE_OPTIONS,
    HOLD_OUT_OPTION,
    {.name = "importance",
     .type = OPTION_CHOICE,
     .choices = NAMES("norm", "effect", "scale", "taylor", "error"),
     .help = "how filters are scored; by default norm with --threshold, and else error with --data "
             "and effect without"},
    {.name = "ranking",
     .type = OPTION_CHOICE,
     .choices = NAMES("layer", "global"),
     .help = "whether scores are compared within each layer or across all; by default global for "
             "--sparsity and for scale and taylor importance"},
    {.name = "normalizer",
     .type = OPTION_CHOICE,
     .choices = NAMES("max", "l2"),
     .fallback = "max",
     .help = "how scores are normalized within a layer"},
    {.name = "equalization",
     .type = OPTION_CHOICE,
     .choices = NAMES("union", "intersection", "arithmetic_mean", "geometric_mean"),
     .fallback = "union",
     .help = "how the scores of layers that share channels are combined"},
    {.name = "granularity",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "widths are multiples of this; by default 8, and with --keep-macs 16 in layers of 64 "
             "filters or more"},
    {.name = "min-filters",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "the fewest filters that a layer keeps; by default 8 with --keep-macs, 16 with "
             "--threshold"},
    {.name = "exclude",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "a layer that keeps all its filters and weights, by name or by a pattern such as "
             "'layer1.*'"},
    DESCRIPTION_OPTIONS,
    {0},
};

static importance_kind importance_of(const step_call *call) {
    if (step_given(call, "importance")) {
        return (importance_kind)step_choice(call, "importance");
    }
    if (step_given(call, "threshold")) {
        return IMPORTANCE_NORM;
    }
    return step_given(call, "data") ? IMPORTANCE_ERROR : IMPORTANCE_EFFECT;
}

static bool ranks_globally(const step_call *call) {
    if (step_given(call, "ranking")) {
        return step_choice(call, "ranking") == 1;
    }
    const importance_kind kind = importance_of(call);
    return !step_given(call, "threshold") &&
           (kind == IMPORTANCE_SCALE || kind == IMPORTANCE_TAYLOR);
}

static pare_status prune_zeros_check(const step_call *call, pare_error *error) {
    mask_pattern pattern;
    TRY(step_pattern(call, &pattern, error));
    if (!mask_pattern_allows(pattern, step_number(call, "sparsity"))) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--pattern %s needs --sparsity %.2g",
                         step_text(call, "pattern"), 1 - (double)pattern.kept / pattern.inputs);
    }
    return pattern.kind == MASK_N_OF_M
               ? step_refuse_unused(call, NAMES("ranking"), "another --pattern", error)
               : PARE_OK;
}

static pare_status prune_check(const step_call *call, pare_error *error) {
    const int goal_count = step_given(call, "keep-macs") + step_given(call, "threshold") +
                           step_given(call, "width") + step_given(call, "sparsity");
    if (goal_count > 1 || (goal_count == 0 && !step_given(call, "drop-block"))) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "give one of --keep-macs, --threshold, --width and --sparsity; or just --drop-block");
    }
    if (goal_count == 0) {
        TRY(step_refuse_unused(call,
                               NAMES("data", "importance", "normalizer", "equalization", "exclude"),
                               "more than --drop-block", error));
    }
    if (goal_count == 0 || step_given(call, "width")) {
        TRY(step_refuse_unused(call, NAMES("granularity", "min-filters", "ranking"),
                               "--keep-macs or --threshold", error));
    }
    if (!step_given(call, "data")) {
        TRY(step_refuse_unused(call, NAMES("subset", "strict", "hold-out"), "--data", error));
    }
    if (step_given(call, "sparsity")) {
        TRY(step_refuse_unused(
            call, NAMES("importance", "normalizer", "equalization", "granularity", "min-filters"),
            "--keep-macs or --threshold", error));
        return prune_zeros_check(call, error);
    }
    TRY(step_refuse_unused(call, NAMES("pattern"), "--sparsity", error));
    if (importance_of(call) >= IMPORTANCE_TAYLOR) {
        TRY(step_refuse_unused(call, NAMES("normalizer", "equalization"),
                               "--importance norm, effect or scale", error));
        if (!step_given(call, "data")) {
            return error_set(error, PARE_INVALID_ARGUMENT, "--importance %s needs --data",
                             step_text(call, "importance"));
        }
    }
    return ranks_globally(call)
               ? step_refuse_unused(call, NAMES("normalizer"), "--ranking layer", error)
               : PARE_OK;
}

static prune_options read_options(const step_call *call) {
    prune_options settings = {
        .keep_macs = step_number(call, "keep-macs"),
        .threshold = step_number(call, "threshold"),
        .importance = {.kind = importance_of(call),
                       .normalizer = (normalizer)step_choice(call, "normalizer"),
                       .equalization = (equalization)step_choice(call, "equalization"),
                       .is_global = ranks_globally(call)},
        .min_filters = 8,
        .thread_count = step_threads(call)};
    if (step_given(call, "threshold")) {
        /* TAO's defaults, so that its users' thresholds mean the same here. */
        settings.granularity = 8;
        settings.min_filters = 16;
    }
    if (step_given(call, "granularity")) {
        settings.granularity = (size_t)step_integer(call, "granularity");
    }
    if (step_given(call, "min-filters")) {
        settings.min_filters = (size_t)step_integer(call, "min-filters");
    }
    settings.excluded_count = step_list(call, "exclude", &settings.excluded);
    return settings;
}

static pare_status read_widths(step_call *call, prune_options *settings, pare_error *error) {
    const char *const *items;
    settings->width_count = step_list(call, "width", &items);
    layer_width *widths =
        arena_allocate(step_memory(call), settings->width_count + 1, sizeof *widths);
    for (size_t i = 0; i < settings->width_count && widths != NULL; i++) {
        const char *sign = strrchr(items[i], '=');
        const double width = sign == NULL ? 0 : option_number(sign + 1);
        if (!(width >= 1 && width <= INT32_MAX) || width != floor(width)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--width takes a layer and its filters, as conv1=32, not '%s'",
                             items[i]);
        }
        widths[i] =
            (layer_width){arena_format(step_memory(call), "%.*s", (int)(sign - items[i]), items[i]),
                          (size_t)width};
    }
    settings->widths = widths;
    return step_memory(call)->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status prune_run(step_call *call, json_t **result, pare_error *error) {
    prune_request request = {.model = step_model_request(call),
                             .samples = step_sample_request(call),
                             .output_path = step_text(call, "output"),
                             .dropped_blocks = step_texts(call, "drop-block")};
    if (step_given(call, "sparsity")) {
        request.goal = PRUNE_WEIGHTS;
        sparsify_options *weights = &request.weights;
        *weights = (sparsify_options){.sparsity = step_number(call, "sparsity"),
                                      .thread_count = step_threads(call)};
        TRY(step_pattern(call, &weights->pattern, error));
        weights->is_global =
            weights->pattern.kind == MASK_BLOCKS && step_choice(call, "ranking") != 0;
        weights->excluded_count = step_list(call, "exclude", &weights->excluded);
    } else if (step_given(call, "keep-macs") || step_given(call, "threshold") ||
               step_given(call, "width")) {
        request.goal = PRUNE_CHANNELS;
        request.channels = read_options(call);
        TRY(read_widths(call, &request.channels, error));
    }
    return job_prune(&request, result, error);
}

static void prune_zeros_render(const json_t *result, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", ">weights", ">zeros"));
    const json_t *layers = json_at(result, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        text_table_cell(&table, "%s", json_text_at(layer, "name"));
        text_table_cell(&table, "%s", count_text(json_number_at(layer, "weights")).text);
        text_table_cell(&table, "%s", percent_text(json_number_at(layer, "sparsity")).text);
    }
    text_table_finish(&table, out);
    fprintf(out, "Wrote %s: %s of the weights are zero\n", json_text_at(result, "output"),
            percent_text(json_number_at(result, "sparsity")).text);
}

static void render_change(FILE *out, const char *label, double before, double after) {
    fprintf(out, "%s %s of %s (%s)", label, count_text(after).text, count_text(before).text,
            percent_text(after / MAX(before, 1)).text);
}

static void prune_render(const json_t *result, FILE *out) {
    if (json_at(result, "groups") == NULL) {
        prune_zeros_render(result, out);
        return;
    }
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", ">tied", ">filters", ">kept", "<all kept because"));
    const json_t *groups = json_at(result, "groups");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        text_table_cell(&table, "%s", json_text_at(group, "layers.0"));
        text_table_cell(&table, "%zu", json_array_size(json_at(group, "layers")));
        text_table_cell(&table, "%lld", json_integer_at(group, "filters_before"));
        text_table_cell(&table, "%lld", json_integer_at(group, "filters"));
        text_table_cell(&table, "%s", json_text_at(group, "whole_because"));
    }
    text_table_finish(&table, out);
    fprintf(out, "Wrote %s: ", json_text_at(result, "output"));
    render_change(out, "parameters", json_number_at(result, "params_before"),
                  json_number_at(result, "params"));
    render_change(out, ", MACs", json_number_at(result, "macs_before"),
                  json_number_at(result, "macs"));
    fputc('\n', out);
}

const step_def step_prune = {
    .name = "prune",
    .version = 2,
    .summary = "Remove the channels that matter least, or set such weights to zero",
    .example = "model.onnx --keep-macs 0.5 --data flowers -o pruned.onnx",
    .options = options,
    .check = prune_check,
    .run = prune_run,
    .render = prune_render,
    .result_keys = NAMES("output", "params_before", "params", "macs_before", "macs", "sparsity"),
    .is_cacheable = true,
};
