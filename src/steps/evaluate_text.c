/* Each task's table of classes, and one line that sums it up. */
#include "steps/evaluate_text.h"

#include "formats/text_table.h"
#include "tasks/task.h"

/* Beyond this, a classifier's text lists only the worst classes, and no confusion matrix. */
#define SHOWN_CLASS_LIMIT 20

static figure_label share_text(const json_t *object, const char *key) {
    return json_is_number(json_at(object, key)) ? percent_text(json_number_at(object, key))
                                                : (figure_label){"-"};
}

static void add_class_row(text_table *table, const json_t *entry) {
    text_table_cell(table, "%s", json_text_at(entry, "name"));
    text_table_cell(table, "%lld", json_integer_at(entry, "images"));
    for (const char *const *key = NAMES("precision", "recall"); *key != NULL; key++) {
        text_table_cell(table, "%s", share_text(entry, *key).text);
    }
}

static void render_all_classes(const json_t *classes, const json_t *confusion, FILE *out) {
    size_t count = json_array_size(classes);
    text_table table = {0};
    text_table_columns(&table, NAMES(">", "<class", ">images", ">precision", ">recall"));
    for (size_t i = 0; i < count; i++) {
        char heading[48];
        snprintf(heading, sizeof heading, ">%s%zu", i == 0 ? "taken for " : "", i);
        text_table_columns(&table, NAMES(heading));
    }
    for (size_t i = 0; i < count; i++) {
        text_table_cell(&table, "%zu", i);
        add_class_row(&table, json_array_get(classes, i));
        for (size_t j = 0; j < count; j++) {
            text_table_cell(&table, "%lld",
                            json_integer_value(json_array_get(json_array_get(confusion, i), j)));
        }
    }
    text_table_finish(&table, out);
}

static void render_worst_classes(const json_t *classes, FILE *out) {
    const json_t *worst[SHOWN_CLASS_LIMIT + 1];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *entry = json_array_get(classes, i);
        if (json_integer_at(entry, "images") == 0) {
            continue;
        }
        size_t place = count;
        double recall = json_number_at(entry, "recall");
        for (; place > 0 && json_number_at(worst[place - 1], "recall") > recall; place--) {
            worst[place] = worst[place - 1];
        }
        worst[place] = entry;
        count = MIN(count + 1, SHOWN_CLASS_LIMIT);
    }
    fprintf(out, "The classes with the lowest recall; --json gives all %zu:\n",
            json_array_size(classes));
    text_table table = {0};
    text_table_columns(&table, NAMES("<class", ">images", ">precision", ">recall"));
    for (size_t i = 0; i < count; i++) {
        add_class_row(&table, worst[i]);
    }
    text_table_finish(&table, out);
}

static void render_classifier(const json_t *result, FILE *out) {
    const json_t *classes = json_at(result, "classes");
    if (json_array_size(classes) <= SHOWN_CLASS_LIMIT) {
        render_all_classes(classes, json_at(result, "confusion"), out);
    } else {
        render_worst_classes(classes, out);
    }
    fprintf(out, "\ntop-1 %s, top-5 %s", share_text(result, "top1").text,
            share_text(result, "top5").text);
    if (json_at(result, "top_k") != NULL) {
        fprintf(out, ", top-%lld %s", json_integer_at(result, "top"),
                share_text(result, "top_k").text);
    }
}

/* The first key is a count, and the others are shares. Classes without the first share are left
 * out. */
static void render_shares(const json_t *classes, const char *const *headings,
                          const char *const *keys, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, headings);
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *entry = json_array_get(classes, i);
        if (json_is_number(json_at(entry, keys[1]))) {
            text_table_cell(&table, "%s", json_text_at(entry, "name"));
            text_table_cell(&table, "%lld", json_integer_at(entry, keys[0]));
            for (const char *const *key = keys + 1; *key != NULL; key++) {
                text_table_cell(&table, "%s", share_text(entry, *key).text);
            }
        }
    }
    text_table_finish(&table, out);
    fputc('\n', out);
}

/* In the lines that COCO's own evaluation prints, which people's scripts read. */
static void render_detector(const json_t *result, FILE *out) {
    static const struct {
        const char *key;
        const char *overlaps;
        const char *area;
        int box_limit;
    } lines[] = {
        {"map", "0.50:0.95", "all", 100},
        {"map50", "0.50", "all", 100},
        {"map75", "0.75", "all", 100},
        {"map_small", "0.50:0.95", "small", 100},
        {"map_medium", "0.50:0.95", "medium", 100},
        {"map_large", "0.50:0.95", "large", 100},
        {"recall1", "0.50:0.95", "all", 1},
        {"recall10", "0.50:0.95", "all", 10},
        {"recall100", "0.50:0.95", "all", 100},
        {"recall_small", "0.50:0.95", "small", 100},
        {"recall_medium", "0.50:0.95", "medium", 100},
        {"recall_large", "0.50:0.95", "large", 100},
    };
    render_shares(json_at(result, "classes"), NAMES("<class", ">boxes", ">AP", ">AP at 0.5"),
                  NAMES("boxes", "ap", "ap50"), out);
    for (size_t i = 0; i < ARRAY_COUNT(lines); i++) {
        const json_t *figure = json_at(result, lines[i].key);
        fprintf(out, " Average %s @[ IoU=%-9s | area=%6s | maxDets=%3d ] = %.3f\n",
                lines[i].key[0] == 'm' ? "Precision  (AP)" : "Recall     (AR)", lines[i].overlaps,
                lines[i].area, lines[i].box_limit,
                json_is_number(figure) ? json_number_value(figure) : -1);
    }
    fprintf(out, "\nmAP %s, mAP@0.5 %s", share_text(result, "map").text,
            share_text(result, "map50").text);
}

static void render_segmenter(const json_t *result, FILE *out) {
    render_shares(json_at(result, "classes"), NAMES("<class", ">pixels", ">IoU"),
                  NAMES("pixels", "iou"), out);
    fprintf(out, "mIoU %s, pixel accuracy %s", share_text(result, "miou").text,
            share_text(result, "pixel_accuracy").text);
}

static void render_raw(const json_t *result, FILE *out) {
    const json_t *outputs = json_at(result, "outputs");
    for (size_t i = 0; i < json_array_size(outputs) && json_array_size(outputs) > 1; i++) {
        const json_t *entry = json_array_get(outputs, i);
        fprintf(out, "%s: %s\n", json_text_at(entry, "name"),
                share_text(entry, "relative_error").text);
    }
    fprintf(out, "The outputs are up to %s off those of %s",
            share_text(result, "relative_error").text, json_text_at(result, "baseline.model"));
}

void evaluate_render(const json_t *result, FILE *out) {
    const bool is_raw = json_at(result, "outputs") != NULL;
    (is_raw                            ? render_raw
     : json_at(result, "map") != NULL  ? render_detector
     : json_at(result, "miou") != NULL ? render_segmenter
                                       : render_classifier)(result, out);
    fprintf(out, " on %lld %s images", json_integer_at(result, "images"),
            json_text_at(result, "split"));
    if (json_integer_at(result, "skipped") > 0) {
        fprintf(out, "; %lld could not be read", json_integer_at(result, "skipped"));
    }
    fputc('\n', out);
    const json_t *baseline = json_at(result, "baseline");
    if (baseline != NULL && !is_raw) {
        const accuracy_figure *figure = accuracy_figure_in(baseline);
        fprintf(out, "%s has %s %s: a drop of %.2f points (95%% interval %.2f to %.2f)",
                json_text_at(baseline, "model"), figure->title,
                share_text(baseline, figure->key).text, json_number_at(result, "drop"),
                json_number_at(result, "drop_interval.0"),
                json_number_at(result, "drop_interval.1"));
        if (json_is_number(json_at(result, "agreement"))) {
            fprintf(out, ", with the same answer for %s", share_text(result, "agreement").text);
        }
        fputc('\n', out);
    }
}
