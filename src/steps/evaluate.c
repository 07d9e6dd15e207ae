/* pare evaluate: a model's accuracy, measured on the engine or on a GPU. */
#include "jobs/evaluate.h"
#include "base/file.h"
#include "formats/text_table.h"
#include "steps/options.h"

#include <math.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT(
        "model", OPTION_INPUT,
        "an ONNX or engine file; or a .json file of any detector's boxes, as COCO's results"),
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set's folder or data.yaml"},
    IMAGE_PASS_SPLIT_OPTION,
    {.name = "half",
     .type = OPTION_CHOICE,
     .choices = NAMES("first", "second"),
     .help =
         "only this half of it; `pare optimize` chooses on the first and reports on the second"},
    {.name = "compare",
     .type = OPTION_INPUT,
     .help = "a baseline model; gives the drop from it, with its confidence interval, or the error "
             "of raw outputs"},
    {.name = "results",
     .type = OPTION_OUTPUT,
     .help = "for a detector: a JSON file to write its boxes to, as COCO's results"},
    {.name = "top",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "for a classifier: also how often the label is among so many answers"},
    IMAGE_PASS_BATCH_OPTION,
    DEVICE_OPTION("where to run it; cuda takes a float model, and computes in fp32"),
    SHAPE_OPTION,
    IMAGE_PASS_STRICT_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    const evaluate_request request = {
        .pass = step_pass_request(call),
        .scores_results = path_has_extension(step_text(call, "model"), ".json"),
        .split = (dataset_split)step_choice(call, "split"),
        .half = (dataset_half)(step_choice(call, "half") + 1),
        .is_strict = step_flag(call, "strict"),
        .top_count = (size_t)step_integer(call, "top"),
        .baseline_path = step_text(call, "compare"),
        .results_path = step_text(call, "results"),
    };
    if (request.scores_results) {
        TRY(step_refuse_unused(call,
                               NAMES("compare", "results", "half", "batch-size", "device", "shape"),
                               "a model", error));
        TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "a model", error));
    }
    return job_evaluate(&request, result, error);
}

static bool evaluate_runs_alone(const step_call *call) {
    return step_given(call, "results") || path_has_extension(step_text(call, "model"), ".json");
}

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
    if (json_array_size(json_at(result, "classes")) > 0) {
        render_shares(json_at(result, "classes"), NAMES("<class", ">boxes", ">AP", ">AP at 0.5"),
                      NAMES("boxes", "ap", "ap50"), out);
    }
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

static void render_closeness(const json_t *result, FILE *out) {
    fprintf(out, "Against %s: ", json_text_at(result, "baseline.model"));
    if (json_at(result, "cosine") != NULL) {
        fprintf(out, "cosine %.4f (least %.4f), %s of the %lld nearest neighbours kept",
                json_number_at(result, "cosine"), json_number_at(result, "least_cosine"),
                share_text(result, "neighbours_kept").text, json_integer_at(result, "neighbours"));
    } else if (json_at(result, "labels_kept") != NULL) {
        fprintf(out, "%s of the labels kept (F1), scores off by %.3g on average",
                share_text(result, "labels_kept").text, json_number_at(result, "mean_error"));
    } else {
        if (json_at(result, "psnr") != NULL) {
            fprintf(out, "PSNR %.1f dB, ",
                    json_is_number(json_at(result, "psnr")) ? json_number_at(result, "psnr")
                                                            : INFINITY);
        }
        fprintf(out, "relative error %s, mean error %.3g, largest %.3g",
                share_text(result, "relative_error").text, json_number_at(result, "mean_error"),
                json_number_at(result, "largest_error"));
    }
    fprintf(out, "\nA drop of %.2f points (95%% interval %.2f to %.2f)",
            json_number_at(result, "drop"), json_number_at(result, "drop_interval.0"),
            json_number_at(result, "drop_interval.1"));
}

static void evaluate_render(const json_t *result, FILE *out) {
    const bool is_close =
        json_at(result, "cosine") != NULL || json_at(result, "mean_error") != NULL;
    const bool is_raw = is_close || json_at(result, "outputs") != NULL;
    (is_close                          ? render_closeness
     : is_raw                          ? render_raw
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

const step_def step_evaluate = {
    .name = "evaluate",
    .version = 5,
    .summary = "Measure a model's accuracy on labelled images",
    .example = "int8.onnx --data flowers --compare model.onnx",
    .options = options,
    .run = evaluate_run,
    .render = evaluate_render,
    .result_keys =
        NAMES("images", "skipped", "top1", "top5", "top_k", "cross_entropy", "map", "map50",
              "map75", "map_small", "map_medium", "map_large", "recall1", "recall10", "recall100",
              "recall_small", "recall_medium", "recall_large", "miou", "pixel_accuracy", "classes",
              "confusion", "mistakes", "drop", "drop_interval", "agreement", "baseline",
              "relative_error", "cosine", "neighbours_kept", "labels_kept", "mean_error", "psnr"),
    .measured_option = "model",
    .is_cacheable = true,
    .ranks = RANKS_SHARE,
    .runs_alone = evaluate_runs_alone,
};
