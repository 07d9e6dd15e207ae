/* Writes a run's tables. They scroll sideways by themselves, so the page never has to. */
#include "report/details.h"

#include "report/html.h"

#include <math.h>

#define TABLE_START "<div class=scroll><table>"
#define TABLE_END "</table></div>\n"

/* Beyond this many classes, the commonest confusions take the matrix's place. */
#define MATRIX_CLASS_LIMIT 30
#define CONFUSION_COUNT 20

const stage_figure stage_figures[] = {
    {"latency_ms.median", "Latency", milliseconds_text, "faster"},
    {"top1", "Top-1", percent_text, NULL},
    {"map", "mAP", percent_text, NULL},
    {"map50", "mAP@0.5", percent_text, NULL},
    {"miou", "mIoU", percent_text, NULL},
    {"agreement", "Agreement", percent_text, NULL},
    {"file_bytes", "Size", bytes_text, "smaller"},
    {"macs", "MACs", count_text, "fewer"},
    {"params", "Parameters", count_text, "fewer"},
    {0},
};

figure_label stage_figure_text(const stage_figure *figure, const json_t *row) {
    return json_is_number(json_at(row, figure->key))
               ? figure->format(json_number_at(row, figure->key))
               : (figure_label){"\u2013"};
}

static bool any_has(const json_t *rows, const char *key) {
    bool is_found = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        is_found |= json_is_number(json_at(json_array_get(rows, i), key));
    }
    return is_found;
}

static double largest_of(const json_t *rows, const char *key) {
    double largest = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        largest = fmax(largest, json_number_at(json_array_get(rows, i), key));
    }
    return largest;
}

void report_write_stages(const json_t *run, FILE *out) {
    const json_t *stages = json_at(run, "stages");
    if (json_array_size(stages) == 0) {
        return;
    }
    const bool has_changes = any_has(stages, "change");
    fputs("<h3>Models</h3>" TABLE_START "<tr><th>Model", out);
    for (const stage_figure *figure = stage_figures; figure->key != NULL; figure++) {
        html_write(out, any_has(stages, figure->key) ? "<th>$" : "", figure->heading);
    }
    fputs(has_changes ? "<th class=text>Change" : "", out);
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *row = json_array_get(stages, i);
        html_write(out,
                   json_equal(json_at(row, "stage"), json_at(run, "best"))
                       ? "\n<tr class=best><td>$"
                       : "\n<tr><td>$",
                   json_text_at(row, "stage"));
        for (const stage_figure *figure = stage_figures; figure->key != NULL; figure++) {
            html_write(out, any_has(stages, figure->key) ? "<td>$" : "",
                       stage_figure_text(figure, row).text);
        }
        html_write(out, has_changes ? "<td class=text>$" : "", json_text_at(row, "change"));
    }
    fputs(TABLE_END, out);
}

void report_write_trials(const json_t *run, FILE *out) {
    const json_t *trials = json_at(run, "tuning.trials");
    if (json_array_size(trials) == 0) {
        return;
    }
    const char *name;
    json_t *value;
    fputs("<h3>Trials</h3>" TABLE_START "<tr><th>Trial", out);
    json_object_foreach(json_at(trials, "0.values"), name, value) {
        html_write(out, "<th>$", name);
    }
    html_write(out, "<th>$", json_text_at(run, "tuning.metric"));
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *row = json_array_get(trials, i);
        fprintf(out, "\n<tr%s><td>%lld",
                json_equal(row, json_at(run, "tuning.best")) ? " class=best" : "",
                json_integer_at(row, "trial"));
        json_object_foreach(json_at(row, "values"), name, value) {
            html_write(out, "<td>$", json_is_string(value) ? json_string_value(value) : "");
        }
        if (json_is_number(json_at(row, "score"))) {
            fprintf(out, "<td>%.5g", json_number_at(row, "score"));
        } else {
            html_write(out, "<td title='$'>failed", json_text_at(row, "error"));
        }
    }
    fputs(TABLE_END, out);
}

static void write_bar(double share, const char *text, FILE *out) {
    fprintf(out, "<td class=bar style='--share:%.0f%%'>", 100 * fmin(fmax(share, 0), 1));
    html_write(out, "$", text);
}

static void write_layer(const json_t *layers, const json_t *row, FILE *out) {
    const bool is_there = json_is_object(json_at(row, "after"));
    const long long before = json_integer_at(row, "before.filters");
    const long long after = json_integer_at(row, "after.filters");
    char width[64];
    snprintf(width, sizeof width, before > 0 && before != after ? "%lld of %lld" : "%lld", after,
             before);
    html_write(out, "\n<tr><td>$", json_text_at(row, "name"));
    write_bar((double)after / (double)MAX(MAX(before, after), 1), is_there ? width : "removed",
              out);
    write_bar(json_number_at(row, "after.sparsity"),
              is_there ? percent_text(json_number_at(row, "after.sparsity")).text : "", out);
    const stage_figure columns[] = {{"error", .format = percent_text},
                                    {"ms", .format = milliseconds_text}};
    for (size_t i = 0; i < ARRAY_COUNT(columns); i++) {
        write_bar(json_number_at(row, columns[i].key) / largest_of(layers, columns[i].key),
                  is_there ? stage_figure_text(&columns[i], row).text : "", out);
    }
}

void report_write_layers(const json_t *run, FILE *out) {
    const json_t *layers = json_at(run, "layers");
    if (json_array_size(layers) == 0) {
        return;
    }
    html_write(out,
               "<h3>Layers of $</h3><p class=note>The error is what quantization does to the layer "
               "alone. Times are for one image on one thread, "
               "on the machine that wrote this page, with the pooling and copying that follow a "
               "layer.</p>" TABLE_START "<tr><th>Layer<th>Filters<th>Zeros<th>Error<th>Time",
               json_text_at(run, "after.stage"));
    for (size_t i = 0; i < json_array_size(layers); i++) {
        write_layer(layers, json_array_get(layers, i), out);
    }
    fputs(TABLE_END, out);
}

static long long confusion_at(const json_t *matrix, size_t label, size_t answer) {
    return json_integer_value(json_array_get(json_array_get(matrix, label), answer));
}

static const char *class_name(const json_t *classes, size_t index) {
    return json_text_at(json_array_get(classes, index), "name");
}

static void write_matrix(const json_t *classes, const json_t *matrix, FILE *out) {
    const size_t count = json_array_size(classes);
    fputs("<p class=note>A row for each true class, and a column for each answer.</p><div "
          "class=scroll><table class=matrix><tr><th><th>",
          out);
    for (size_t i = 0; i < count; i++) {
        html_write(out, "<th title='$'>", class_name(classes, i));
        fprintf(out, "%zu", i);
    }
    for (size_t label = 0; label < count; label++) {
        const json_t *own = json_array_get(classes, label);
        const double images =
            fmax(json_number_at(own, "images") + json_number_at(own, "pixels"), 1);
        html_write(out, "\n<tr><td>$", class_name(classes, label));
        fprintf(out, "<td class=note>%zu", label);
        for (size_t answer = 0; answer < count; answer++) {
            const long long number = confusion_at(matrix, label, answer);
            fprintf(out, "<td class=%s style='--share:%.2f'>%.0lld",
                    label == answer ? "hit" : "miss", sqrt(fmax((double)number, 0) / images),
                    number);
        }
    }
    fputs(TABLE_END, out);
}

static void write_commonest(const json_t *classes, const json_t *matrix, FILE *out) {
    const size_t count = json_array_size(matrix);
    struct {
        size_t cell;
        long long images;
    } top[CONFUSION_COUNT + 1] = {{0}};
    for (size_t cell = 0; cell < count * count; cell++) {
        const long long images =
            cell / count == cell % count ? 0 : confusion_at(matrix, cell / count, cell % count);
        size_t place = CONFUSION_COUNT;
        for (; place > 0 && top[place - 1].images < images; place--) {
            top[place] = top[place - 1];
        }
        top[place].cell = cell;
        top[place].images = images;
    }
    fputs(TABLE_START "<tr><th>Class<th class=text>Taken for<th>Count", out);
    for (size_t i = 0; i < CONFUSION_COUNT && top[i].images > 0 && count > 0; i++) {
        html_write(out, "\n<tr><td>$<td class=text>$", class_name(classes, top[i].cell / count),
                   class_name(classes, top[i].cell % count));
        fprintf(out, "<td>%lld", top[i].images);
    }
    fputs(TABLE_END, out);
}

void report_write_classes(const json_t *run, FILE *out) {
    const json_t *classes = json_at(run, "evaluation.classes");
    const bool has_boxes = any_has(classes, "ap");
    if (!has_boxes && !any_has(classes, "iou")) {
        return;
    }
    fprintf(out, "<h3>Classes</h3>" TABLE_START "<tr><th>Class%s",
            has_boxes ? "<th>Boxes<th>AP<th>AP at 0.5" : "<th>Pixels<th>IoU");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *row = json_array_get(classes, i);
        if (json_is_number(json_at(row, has_boxes ? "ap" : "iou"))) {
            html_write(out, "\n<tr><td>$<td>$", class_name(classes, i),
                       count_text(json_number_at(row, has_boxes ? "boxes" : "pixels")).text);
        }
        for (const char *const *key = NAMES("ap", "ap50", "iou"); *key != NULL; key++) {
            if (json_is_number(json_at(row, *key))) {
                write_bar(json_number_at(row, *key), percent_text(json_number_at(row, *key)).text,
                          out);
            }
        }
    }
    fputs(TABLE_END, out);
}

void report_write_confusion(const json_t *run, FILE *out) {
    const json_t *classes = json_at(run, "evaluation.classes");
    const json_t *matrix = json_at(run, "evaluation.confusion");
    if (json_array_size(matrix) > 0) {
        fputs("<h3>Confusion</h3>", out);
        (json_array_size(classes) <= MATRIX_CLASS_LIMIT ? write_matrix
                                                        : write_commonest)(classes, matrix, out);
    }
}

void report_write_mistakes(const json_t *run, FILE *out) {
    const json_t *mistakes = json_at(run, "evaluation.mistakes");
    if (json_array_size(mistakes) == 0) {
        return;
    }
    fprintf(out, "<h3>The worst mistakes</h3>%s",
            json_at(mistakes, "0.class") != NULL
                ? "<div class=mistakes>"
                : "<p class=note>The labels, and beside them the model's answer.</p><div "
                  "class='mistakes pairs'>");
    for (size_t i = 0; i < json_array_size(mistakes); i++) {
        const json_t *item = json_array_get(mistakes, i);
        html_write(out, "\n<figure title='$'>", json_text_at(item, "image"));
        if (json_at(item, "address") != NULL) {
            html_write(out, "<img alt='$' src='$'>", json_text_at(item, "image"),
                       json_text_at(item, "address"));
        }
        fputs("<figcaption>", out);
        if (json_at(item, "class") != NULL) {
            html_write(out, "<b>$</b> taken for $, $", json_text_at(item, "label"),
                       json_text_at(item, "class"),
                       percent_text(json_number_at(item, "score")).text);
        } else if (json_at(item, "missed") != NULL) {
            fprintf(out, "%lld missed, %lld wrong", json_integer_at(item, "missed"),
                    json_integer_at(item, "wrong"));
        } else {
            html_write(out, "$ of the pixels wrong",
                       percent_text(json_number_at(item, "wrong_share")).text);
        }
        fputs("</figcaption></figure>", out);
    }
    fputs("</div>\n", out);
}
