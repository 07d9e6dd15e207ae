/* Writes the result of pare train, and the plan of a dry run, for people. */
#include "steps/train_text.h"

#include "formats/text_table.h"
#include "tasks/task.h"

static void render_pairs(json_t *object, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<", "<"));
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        if (json_is_null(value)) {
            continue;
        }
        char text[256] = "";
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
        text_table_cell(&table, "%s", name);
        text_table_cell(&table, "%s", json_is_string(value) ? json_string_value(value) : text);
    }
    text_table_finish(&table, out);
    fputc('\n', out);
}

static void render_modifiers(const json_t *modifiers, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<modifier", ">start", ">end", ">parameters"));
    for (size_t i = 0; i < json_array_size(modifiers); i++) {
        const json_t *item = json_array_get(modifiers, i);
        const size_t count = json_array_size(json_at(item, "params"));
        text_table_cell(&table, "%s", json_text_at(item, "type"));
        text_table_cell(&table, "%g", json_number_at(item, "start_epoch"));
        text_table_cell(&table, json_is_null(json_at(item, "end_epoch")) ? "-" : "%g",
                        json_number_at(item, "end_epoch"));
        text_table_cell(&table, count == 0 ? "-" : "%zu", count);
    }
    text_table_finish(&table, out);
    fputc('\n', out);
}

static void render_plan(const json_t *result, FILE *out) {
    render_pairs(json_object_get(result, "plan"), out);
    render_pairs(json_object_get(result, "settings"), out);
    const bool has_modifiers = json_array_size(json_at(result, "modifiers")) > 0;
    text_table table = {0};
    text_table_columns(&table, NAMES(">epoch", ">lr"));
    if (has_modifiers) {
        render_modifiers(json_at(result, "modifiers"), out);
        text_table_columns(&table, NAMES(">weight decay", ">sparsity", "<precision"));
    }
    const json_t *points = json_object_get(result, "schedule");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        text_table_cell(&table, "%g", json_number_at(point, "epoch"));
        text_table_cell(&table, "%.3g", json_number_at(point, "lr"));
        if (has_modifiers) {
            text_table_cell(&table, "%.3g", json_number_at(point, "weight_decay"));
            text_table_cell(&table, "%s", percent_text(json_number_at(point, "sparsity")).text);
            text_table_cell(&table, "%s",
                            json_is_true(json_at(point, "quantized")) ? "INT8" : "float");
        }
    }
    text_table_finish(&table, out);
}

void train_render(const json_t *result, FILE *out) {
    if (json_is_true(json_object_get(result, "dry_run"))) {
        render_plan(result, out);
        return;
    }
    fprintf(out, "Wrote %s after %lld steps (%.3g epochs): loss %.4g",
            json_text_at(result, "output"), json_integer_at(result, "steps"),
            json_number_at(result, "epochs"), json_number_at(result, "loss"));
    const accuracy_figure *figure = accuracy_figure_in(result);
    if (json_is_number(json_object_get(result, figure->key))) {
        fprintf(out, ", validation %s %s", figure->title,
                percent_text(json_number_at(result, figure->key)).text);
    }
    if (json_is_true(json_object_get(result, "quantized"))) {
        fputs(", in INT8", out);
    }
    if (json_integer_at(result, "binary_layers") > 0) {
        fprintf(out, ", with %lld binary layers", json_integer_at(result, "binary_layers"));
    }
    if (json_number_at(result, "sparsity") >= 0.001) {
        fprintf(out, ", %s of the weights zero",
                percent_text(json_number_at(result, "sparsity")).text);
    }
    fprintf(out, ".\nIt took %s, at %.1f images a second in %s",
            duration_text(json_number_at(result, "seconds")).text,
            json_number_at(result, "images_per_second"), json_text_at(result, "precision"));
    fprintf(out, json_integer_at(result, "workers") > 1 ? ", on %lld workers.\n" : ".\n",
            json_integer_at(result, "workers"));
}
