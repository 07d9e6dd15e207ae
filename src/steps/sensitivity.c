/* pare analyze --sensitivity: what zeros in each layer cost, and what they gain. */
#include "jobs/sensitivity.h"
#include "formats/text_table.h"
#include "steps/analysis.h"
#include "steps/model_input.h"
#include "steps/pattern_option.h"

pare_status sensitivity_measure(step_call *call, model *subject, json_t **out, pare_error *error) {
    sensitivity_request request = {.model = step_model_request(call),
                                   .samples = step_sample_request(call),
                                   .pattern_name = step_text(call, "pattern"),
                                   .levels = step_numbers(call, "levels")};
    TRY(step_pattern(call, &request.pattern, error));
    return step_memory(call)->failed ? error_out_of_memory(error)
                                     : job_sensitivity(&request, subject, out, error);
}

void sensitivity_render(const json_t *sensitivity, FILE *out) {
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
