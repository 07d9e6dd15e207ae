/* The page's frame, its summary and its charts. */
#include "report/page.h"

#include "base/file.h"
#include "report/chart.h"
#include "report/details.h"
#include "report/html.h"
#include "tasks/task.h"

#include <math.h>
#include <string.h>

static const char style[] =
    ":root{color-scheme:light "
    "dark;--ink:#1c2330;--soft:#5b6577;--paper:#fff;--card:#f3f5f9;--line:#dde2ea}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6eaf2;--soft:#9aa5b8;--paper:#14181f;--card:#"
    "1e2430;--line:#323b4b}}\n"
    "body{font:15px/1.45 "
    "system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:60rem;margin:0 "
    "auto;padding:1rem;overflow-wrap:anywhere}\n"
    "h1{font-size:1.5rem;margin:.5rem 0}h2{font-size:1.25rem;border-top:1px solid "
    "var(--line);padding-top:1rem}h3{font-size:1.05rem;margin:1.6rem 0 .4rem}\n"
    ".cards,.charts,.mistakes{display:grid;gap:.7rem}figure{margin:0}\n"
    ".cards{grid-template-columns:repeat(auto-fit,minmax(9.5rem,1fr))}.charts{grid-template-"
    "columns:repeat(auto-fill,minmax(min(100%,24rem),1fr));margin-top:1.2rem}\n"
    ".card{background:var(--card);border-radius:.5rem;padding:.7rem}.card "
    "b{display:block;font-size:1.5rem}.card small,.card span,.note,.legend{color:var(--soft)}.card "
    "small{display:block}\n"
    ".note,.legend{font-size:.85rem;margin:.3rem 0}.charts figcaption{font-weight:600}\n"
    "svg{width:100%}svg text{font-size:13px;fill:var(--soft)}svg "
    ".mark{fill:var(--ink);font-weight:600}.grid{stroke:var(--line)}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:2}circle{fill:currentColor}.faint{opacity:"
    ".4}\n"
    ".c0{color:#2f74d0}.c1{color:#e07b1a}.c2{color:#1f9e72}.c3{color:#c9569b}.c4{color:#8a6fd6}.c5{"
    "color:#8c8c2b}\n"
    ".legend span{display:inline-block;margin-right:.6rem}.legend "
    "i{display:inline-block;width:.7em;height:.7em;margin-right:.3em;border-radius:50%;background:"
    "currentColor}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;font-size:.9rem;font-variant-numeric:"
    "tabular-nums;white-space:nowrap}\n"
    "th,td{text-align:right;padding:.2rem .6rem;border-bottom:1px solid "
    "var(--line)}th:first-child,td:first-child,.text{text-align:left}\n"
    ".best{font-weight:700;background:var(--card)}.bar{min-width:5rem;border-left:4px solid "
    "var(--paper);background:linear-gradient("
    "90deg,#2f74d044 var(--share),#0000 0)}\n"
    ".hit{background:rgb(31 158 114/calc(var(--share)*.5))}.miss{background:rgb(224 80 "
    "40/var(--share))}\n"
    ".mistakes{grid-template-columns:repeat(auto-fill,minmax(6.5rem,1fr));font-size:.8rem}."
    "mistakes img{width:100%;border-radius:.3rem}\n"
    ".pairs{grid-template-columns:repeat(auto-fill,minmax(min(100%,22rem),1fr))}\n";

report_sentence report_drop_text(const json_t *result) {
    report_sentence out;
    char figures[96];
    const accuracy_figure *figure = accuracy_figure_in(result);
    const json_t *baseline = json_at(json_at(result, "baseline"), figure->key);
    if (baseline != NULL) {
        snprintf(figures, sizeof figures, "%s is %s against %s", figure->title,
                 percent_text(json_number_at(result, figure->key)).text,
                 percent_text(json_number_value(baseline)).text);
    } else {
        snprintf(figures, sizeof figures, "%s of the answers are the original's",
                 percent_text(json_number_at(result, "agreement")).text);
    }
    const char *evidence = json_text_at(result, "evidence");
    snprintf(out.text, sizeof out.text,
             "%sOn %lld images that the search never saw, %s: a drop of %.2f points, with a 95%% "
             "interval of %.2f to %.2f.%s",
             json_is_true(json_at(result, "is_met")) ? "" : "The budget is NOT met. ",
             json_integer_at(result, "images"), figures, json_number_at(result, "drop"),
             json_number_at(result, "drop_interval.0"), json_number_at(result, "drop_interval.1"),
             strcmp(evidence, "proven") == 0 ? " All of that is within the bound."
             : strcmp(evidence, "too few images") == 0
                 ? " These are too few images to support the bound."
             : strcmp(evidence, "open") == 0 ? " So the bound is plausible, but not proven."
                                             : "");
    return out;
}

report_sentence report_size_text(const json_t *result) {
    report_sentence out = {""};
    const json_t *size = json_at(result, "input_size");
    const json_t *original = json_at(result, "baseline.input_size");
    if (size != NULL && !json_equal(size, original)) {
        snprintf(out.text, sizeof out.text,
                 "The input is now %lldx%lld pixels, where the original's is %lldx%lld. A program "
                 "that resizes images itself must change; --keep-size forbids this.",
                 json_integer_at(size, "width"), json_integer_at(size, "height"),
                 json_integer_at(original, "width"), json_integer_at(original, "height"));
    }
    return out;
}

static figure_label change_text(const stage_figure *figure, const json_t *run) {
    const json_t *before = json_at(json_at(run, "before"), figure->key);
    const json_t *after = json_at(json_at(run, "after"), figure->key);
    const double ratio = json_number_value(before) / json_number_value(after);
    figure_label label = {""};
    if (json_is_number(before) && json_is_number(after) && figure->gain == NULL) {
        snprintf(label.text, sizeof label.text, "%+.2f points",
                 100 * (json_number_value(after) - json_number_value(before)));
    } else if (isfinite(ratio) && ratio > 0) {
        snprintf(label.text, sizeof label.text, "%.1f\u00D7 %s", fmax(ratio, 1 / ratio),
                 ratio >= 1 ? figure->gain : "as much");
    }
    return label;
}

static void write_cards(const json_t *run, FILE *out) {
    if (report_size_text(run).text[0] != '\0') {
        html_write(out, "<p><b>$</b></p>\n", report_size_text(run).text);
    }
    fputs("<div class=cards>", out);
    if (json_at(run, "tuning.best") != NULL) {
        html_write(out, "<div class=card><span>Best $</span>", json_text_at(run, "tuning.metric"));
        fprintf(out, "<b>%.5g</b><small>trial %lld</small></div>",
                json_number_at(run, "tuning.best.score"),
                json_integer_at(run, "tuning.best.trial"));
        const char *name;
        json_t *value;
        json_object_foreach(json_at(run, "tuning.best.values"), name, value) {
            html_write(out, "<div class=card><span>$</span><b>$</b></div>", name,
                       json_is_string(value) ? json_string_value(value) : "");
        }
    }
    for (const stage_figure *figure = stage_figures; figure->key != NULL; figure++) {
        if (json_is_number(json_at(json_at(run, "after"), figure->key))) {
            html_write(out, "\n<div class=card><span>$</span><b>$</b>", figure->heading,
                       stage_figure_text(figure, json_at(run, "after")).text);
            html_write(out,
                       change_text(figure, run).text[0] != '\0' ? "$<small>from $</small></div>"
                                                                : "</div>",
                       change_text(figure, run).text,
                       stage_figure_text(figure, json_at(run, "before")).text);
        }
    }
    fputs("</div>\n", out);
    if (json_at(run, "drop_interval") != NULL) {
        html_write(out, "<p>$</p>\n", report_drop_text(run).text);
    } else if (json_at(run, "before") != NULL) {
        html_write(out, "<p class=note>From $ to $.</p>\n", json_text_at(run, "before.stage"),
                   json_text_at(run, "after.stage"));
    }
}

static void write_side_by_side(const json_t *runs, FILE *out) {
    fputs("<div class=scroll><table><tr><th>", out);
    for (size_t i = 0; i < json_array_size(runs); i++) {
        html_write(out, "<th>$", json_text_at(json_array_get(runs, i), "title"));
    }
    for (const stage_figure *figure = stage_figures; figure->key != NULL; figure++) {
        bool is_known = false;
        for (size_t i = 0; i < json_array_size(runs); i++) {
            is_known |= json_at(json_at(json_array_get(runs, i), "after"), figure->key) != NULL;
        }
        html_write(out, is_known ? "\n<tr><td>$" : "", figure->heading);
        for (size_t i = 0; i < json_array_size(runs) && is_known; i++) {
            const json_t *run = json_array_get(runs, i);
            html_write(out, "<td><b>$</b><br><span class=note>$</span>",
                       stage_figure_text(figure, json_at(run, "after")).text,
                       change_text(figure, run).text);
        }
    }
    fputs("</table></div>\n", out);
}

/* NaN where it is absent. */
static double figure_at(const json_t *row, const char *key) {
    return json_is_number(json_at(row, key)) ? json_number_at(row, key) : NAN;
}

static double accuracy_of(const json_t *stage) {
    return 100 * figure_at(stage, accuracy_figure_in(stage)->key);
}

static figure_label accuracy_title(const json_t *figures) {
    figure_label title;
    snprintf(title.text, sizeof title.text, "%s, %%", accuracy_figure_in(figures)->title);
    return title;
}

static bool write_front(const json_t *runs, FILE *out) {
    const figure_label title = accuracy_title(json_at(runs, "0.after"));
    chart front = {.title = "Accuracy and latency",
                   .x_title = "latency, ms",
                   .y_title = title.text,
                   .is_logarithmic = true};
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        const json_t *stages = json_at(run, "stages");
        chart_add_series(&front, json_text_at(run, "title"));
        for (size_t k = 0; k < json_array_size(stages); k++) {
            const json_t *stage = json_array_get(stages, k);
            chart_point point = {
                figure_at(stage, "latency_ms.median"), accuracy_of(stage),
                json_text_at(stage, "stage"), .is_joined = true,
                .is_marked = json_equal(json_at(stage, "stage"), json_at(run, "after.stage")) ||
                             (k == 0 && i == 0)};
            for (size_t other = 0; other < json_array_size(stages); other++) {
                const json_t *rival = json_array_get(stages, other);
                point.is_joined &= k == 0 || !(figure_at(rival, "latency_ms.median") < point.x &&
                                               accuracy_of(rival) > point.y);
            }
            chart_add_point(&front, point);
        }
    }
    return chart_finish(&front, out);
}

/* A run's trainings follow one another along the epochs. */
static bool write_curves(const json_t *runs, const char *key, chart curves, double scale,
                         FILE *out) {
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        double start = 0;
        for (size_t k = 0; k < json_array_size(json_at(run, "curves")); k++) {
            const json_t *curve = json_array_get(json_at(run, "curves"), k);
            const json_t *points = json_at(curve, "points");
            const char *name = arena_format(&curves.memory, "%s: %s", json_text_at(run, "title"),
                                            json_text_at(curve, "name"));
            chart_add_series(&curves,
                             json_array_size(runs) > 1 ? name : json_text_at(curve, "name"));
            double epoch = start;
            for (size_t n = 0; n < json_array_size(points); n++) {
                epoch = start + json_number_at(json_array_get(points, n), "epoch");
                chart_add_point(
                    &curves, (chart_point){epoch, scale * figure_at(json_array_get(points, n), key),
                                           .is_joined = true});
            }
            start = epoch;
        }
    }
    return chart_finish(&curves, out);
}

static bool write_trial_chart(const json_t *run, FILE *out) {
    const json_t *trials = json_at(run, "tuning.trials");
    chart rungs = {
        .title = "Trials", .x_title = "trial", .y_title = json_text_at(run, "tuning.metric")};
    for (long long rung = 0; rung < json_integer_at(run, "tuning.rungs"); rung++) {
        chart_add_series(&rungs, arena_format(&rungs.memory, "rung %lld", rung + 1));
        for (size_t i = 0; i < json_array_size(trials); i++) {
            const json_t *row = json_array_get(trials, i);
            if (json_integer_at(row, "rung") == rung + 1) {
                chart_add_point(
                    &rungs,
                    (chart_point){
                        json_number_at(row, "trial"), figure_at(row, "score"),
                        arena_format(&rungs.memory, "trial %lld", json_integer_at(row, "trial")),
                        .is_marked = json_equal(row, json_at(run, "tuning.best"))});
            }
        }
    }
    return chart_finish(&rungs, out);
}

/* For the classes with the most boxes, as many as there are colours. */
static bool write_precision_chart(const json_t *run, FILE *out) {
    const json_t *classes = json_at(run, "evaluation.classes");
    chart curves = {.title = "Precision and recall, at an overlap of 0.5",
                    .x_title = "recall, %",
                    .y_title = "precision, %"};
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *own = json_array_get(classes, i);
        const json_t *points = json_at(own, "precisions");
        size_t rank = 0;
        for (size_t k = 0; k < json_array_size(classes) && points != NULL; k++) {
            const long long lead = json_integer_at(json_array_get(classes, k), "boxes") -
                                   json_integer_at(own, "boxes");
            rank += lead > 0 || (lead == 0 && k < i);
        }
        if (json_array_size(points) > 0 && rank < CHART_COLOR_COUNT) {
            chart_add_series(&curves, json_text_at(own, "name"));
            for (size_t k = 0; k < json_array_size(points); k++) {
                chart_add_point(&curves,
                                (chart_point){(double)k,
                                              100 * json_number_value(json_array_get(points, k)),
                                              .is_joined = true});
            }
        }
    }
    return chart_finish(&curves, out);
}

static bool write_body(const json_t *runs, FILE *out) {
    const bool is_single = json_array_size(runs) == 1;
    if (is_single) {
        write_cards(json_array_get(runs, 0), out);
    } else {
        write_side_by_side(runs, out);
    }
    fputs("<div class=charts>", out);
    bool is_whole = write_front(runs, out);
    for (size_t i = 0; i < json_array_size(runs); i++) {
        is_whole &= write_trial_chart(json_array_get(runs, i), out);
    }
    is_whole &= write_curves(
        runs, "loss", (chart){.title = "Training loss", .x_title = "epochs", .y_title = "loss"}, 1,
        out);
    const figure_label title = accuracy_title(json_at(runs, "0.curves.0"));
    is_whole &= write_curves(
        runs, "accuracy",
        (chart){.title = "Validation in training", .x_title = "epochs", .y_title = title.text}, 100,
        out);
    fputs("</div>\n", out);
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (!is_single) {
            html_write(out, "<h2>$</h2>", json_text_at(run, "title"));
            write_cards(run, out);
        }
        report_write_stages(run, out);
        if (json_at(run, "search_images") != NULL) {
            fprintf(out,
                    "<p class=note>These accuracies, and the chart's, are on the %lld images that "
                    "the search chose by.</p>",
                    json_integer_at(run, "search_images"));
        }
        report_write_trials(run, out);
        report_write_layers(run, out);
        report_write_classes(run, out);
        fputs("<div class=charts>", out);
        is_whole &= write_precision_chart(run, out);
        fputs("</div>\n", out);
        report_write_confusion(run, out);
        report_write_mistakes(run, out);
    }
    return is_whole;
}

static const char page_start[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport "
    "content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:";

bool file_is_report(const char *path) {
    char start[sizeof page_start] = "";
    file_read_start(path, start, sizeof start - 1);
    return strcmp(start, page_start) == 0;
}

pare_status report_page_save(const json_t *runs, const char *path, picture_place place,
                             pare_error *error) {
    TRY(report_pictures_place(runs, path, place, error));
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    const char *title =
        json_array_size(runs) == 1 ? json_text_at(runs, "0.title") : "Runs side by side";
    fputs(page_start, file.stream);
    html_write(file.stream,
               " 'self' file:; style-src 'unsafe-inline'\">\n<title>$ \u2013 pare</title>\n",
               title);
    fprintf(file.stream, "<style>\n%s</style>\n", style);
    html_write(file.stream, "<h1>$</h1>\n", title);
    if (!write_body(runs, file.stream)) {
        atomic_file_abandon(&file);
        return error_out_of_memory(error);
    }
    TRY(atomic_file_commit(&file, error));
    return report_pictures_tidy(runs, path, error);
}
