/* pare analyze: a table of a model's layers. */
#include "jobs/analyze.h"
#include "base/file.h"
#include "formats/text_table.h"
#include "steps/options.h"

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
     .help = "of the zeros: unstructured, which is timed in fp32, or block4 or block4x4, in INT8"},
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

static pare_status analyze_run(step_call *call, json_t **result, pare_error *error) {
    sensitivity_request sensitivity = {.model = step_model_request(call),
                                       .samples = step_sample_request(call),
                                       .pattern_name = step_text(call, "pattern"),
                                       .levels = step_numbers(call, "levels")};
    TRY(step_memory(call)->failed ? error_out_of_memory(error)
                                  : step_pattern(call, &sensitivity.pattern, error));
    const analyze_request request = {step_any_model_request(call),
                                     step_flag(call, "sensitivity") ? &sensitivity : NULL,
                                     step_text(call, "compare"), step_text(call, "output")};
    return job_analyze(&request, result, error);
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

static void sensitivity_render(const json_t *sensitivity, FILE *out) {
    const json_t *layers = json_at(sensitivity, "layers");
    const json_t *first_levels = json_at(layers, "0.levels");
    const bool has_loss = json_is_number(json_at(first_levels, "0.loss"));
    fprintf(out, "\nWith %s zeros in one layer: %s, and the ms saved in %s\n",
            json_text_at(sensitivity, "pattern"),
            has_loss ? "the loss" : "the share of its squared weights lost (--data gives the loss)",
            json_text_at(sensitivity, "precision"));
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", ">dense ms"));
    for (size_t i = 0; i < json_array_size(first_levels); i++) {
        char heading[48];
        snprintf(heading, sizeof heading, ">at %g%%",
                 100 * json_number_at(json_array_get(first_levels, i), "sparsity"));
        text_table_columns(&table, NAMES(heading, ">saved"));
    }
    for (size_t layer = 0; layer < json_array_size(layers); layer++) {
        const json_t *item = json_array_get(layers, layer);
        text_table_cell(&table, "%s", json_text_at(item, "name"));
        text_table_cell(&table, "%.3f", json_number_at(item, "dense_ms"));
        for (size_t i = 0; i < json_array_size(first_levels); i++) {
            const json_t *level = json_array_get(json_at(item, "levels"), i);
            text_table_cell(&table, "%.4f", json_number_at(level, has_loss ? "loss" : "norm_lost"));
            text_table_cell(&table, "%.3f", json_number_at(level, "saved_ms"));
        }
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
