/* pare prune: removes whole channels. */
#include "prune/prune.h"

#include "models/model_file.h"
#include "steps/model_input.h"
#include "steps/sample_input.h"
#include "workflow/text_table.h"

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
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "images or an .npy of inputs, on which the remaining channels are fitted to stand in "
             "for the removed ones"},
    SAMPLE_OPTIONS,
    {.name = "importance",
     .type = OPTION_CHOICE,
     .choices = NAMES("norm", "effect", "error"),
     .help = "how filters are scored; by default norm with --threshold, and else error with --data "
             "and effect without"},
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
     .help = "a layer that keeps all its filters, by name or by a pattern such as 'layer1.*'"},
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

static pare_status prune_check(const step_call *call, pare_error *error) {
    if (step_given(call, "keep-macs") == step_given(call, "threshold")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --keep-macs or --threshold");
    }
    bool by_error = importance_of(call) == IMPORTANCE_ERROR;
    if (!step_given(call, "data") &&
        (by_error || step_given(call, "subset") || step_given(call, "strict"))) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--importance error, --subset and --strict need --data");
    }
    if (by_error && (step_given(call, "normalizer") || step_given(call, "equalization"))) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--normalizer and --equalization serve only --importance norm and effect");
    }
    return PARE_OK;
}

static prune_options read_options(const step_call *call) {
    prune_options settings = {
        .keep_macs = step_number(call, "keep-macs"),
        .threshold = step_number(call, "threshold"),
        .importance = {.kind = importance_of(call),
                       .normalizer = (normalizer)step_choice(call, "normalizer"),
                       .equalization = (equalization)step_choice(call, "equalization")},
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

static json_t *describe_groups(const prune_report *report) {
    json_t *groups = json_array();
    for (size_t i = 0; i < report->map.group_count; i++) {
        const channel_group *group = &report->map.groups[i];
        json_t *names = json_array();
        for (size_t k = 0; k < group->layer_count; k++) {
            json_push(&names, json_text(group->layers[k]->name));
        }
        json_push(&groups,
                  json_pack("{s:o, s:I, s:I, s:o}", "layers", names, "filters_before",
                            (json_int_t)group->width, "filters", (json_int_t)report->kept_widths[i],
                            "whole_because", json_text(group->whole_because)));
    }
    return groups;
}

static pare_status prune_into_file(step_call *call, model *subject, json_t **result,
                                   pare_error *error) {
    const char *output = step_text(call, "output");
    prune_options settings = read_options(call);
    prune_report report = {0};
    sample_input data = {0};
    pare_status status = PARE_OK;
    if (step_given(call, "data")) {
        status = sample_input_init(&data, call, subject, error);
        settings.data = &data.source;
    }
    if (status == PARE_OK) {
        status = prune_channels(subject, &settings, &report, error);
    }
    sample_input_release(&data);
    if (status == PARE_OK) {
        status = model_save(subject, output, error);
    } else {
        error_format_prefix(error, "cannot prune '%s'", step_text(call, "model"));
    }
    if (status == PARE_OK) {
        *result = json_pack("{s:o, s:I, s:I, s:I, s:I, s:o}", "output", json_text(output),
                            "params_before", (json_int_t)report.before.parameters, "params",
                            (json_int_t)report.after.parameters, "macs_before",
                            (json_int_t)report.before.macs, "macs", (json_int_t)report.after.macs,
                            "groups", describe_groups(&report));
    }
    arena_release(&report.map.memory);
    return status;
}

static pare_status prune_run(step_call *call, json_t **result, pare_error *error) {
    return step_with_model(call, prune_into_file, result, error);
}

static void render_change(FILE *out, const char *label, double before, double after) {
    fprintf(out, "%s %s of %s (%s)", label, count_text(after).text, count_text(before).text,
            percent_text(after / MAX(before, 1)).text);
}

static void prune_render(const json_t *result, FILE *out) {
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
    .version = 1,
    .summary = "Remove the channels that matter least; retrain afterwards",
    .options = options,
    .check = prune_check,
    .run = prune_run,
    .render = prune_render,
    .result_keys = NAMES("output", "params_before", "params", "macs_before", "macs"),
    .is_cacheable = true,
};
