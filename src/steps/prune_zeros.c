/* The options and the report of one-shot sparsity. */
#include "steps/prune_zeros.h"

#include "formats/text_table.h"
#include "graph/rules.h"
#include "prune/sparsify.h"

pare_status step_pattern(const step_call *call, mask_pattern *out, pare_error *error) {
    const char *text = step_text(call, "pattern");
    if (mask_pattern_parse(text, out) && (out->kind == MASK_BLOCKS || out->kind == MASK_N_OF_M)) {
        return PARE_OK;
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--pattern is unstructured, block4 or N:M, such as 2:4; not '%s'", text);
}

pare_status prune_zeros_check(const step_call *call, pare_error *error) {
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

pare_status prune_zeros(const step_call *call, model *subject, const sample_source *data,
                        json_t **details, pare_error *error) {
    sparsify_options options = {.sparsity = step_number(call, "sparsity"),
                                .data = data,
                                .thread_count = step_threads(call)};
    TRY(step_pattern(call, &options.pattern, error));
    options.is_global = options.pattern.kind == MASK_BLOCKS && step_choice(call, "ranking") != 0;
    options.excluded_count = step_list(call, "exclude", &options.excluded);
    TRY(sparsify(subject, &options, error));
    json_t *layers = json_array();
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        const graph_size size = node_measure(node);
        if (size.weights > 0) {
            json_push(&layers,
                      json_pack("{s:o, s:I, s:f}", "name", json_text(node->name), "weights",
                                (json_int_t)size.weights, "sparsity", graph_size_sparsity(size)));
        }
    }
    *details = json_pack("{s:o}", "layers", layers);
    return PARE_OK;
}

void prune_zeros_render(const json_t *result, FILE *out) {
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
