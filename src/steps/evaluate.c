/* pare evaluate: a model's accuracy, measured on the engine. */
#include "steps/image_pass.h"
#include "steps/input_shapes.h"
#include "workflow/text_table.h"

/* Beyond this, the text lists only the worst classes, and no confusion matrix. */
#define SHOWN_CLASS_LIMIT 20

static const step_option options[] = {
    IMAGE_PASS_MODEL_OPTION,
    {.name = "data", .type = OPTION_INPUT, .is_required = true, .help = "a data set's folder"},
    IMAGE_PASS_SPLIT_OPTION,
    IMAGE_PASS_BATCH_OPTION,
    SHAPE_OPTION,
    IMAGE_PASS_STRICT_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

typedef struct evaluation {
    image_pass pass;
    const char *model_path;
    task_metrics *metrics;
} evaluation;

static pare_status add_batch(void *user, const task_outputs *outputs, const batch *images,
                             pare_error *error) {
    const evaluation *state = user;
    pare_status status = state->pass.task->metrics_add(state->metrics, outputs, images, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot evaluate '%s'", state->model_path);
}

static pare_status measure(evaluation *state, const step_call *call, json_t **result,
                           pare_error *error) {
    image_pass *pass = &state->pass;
    TRY(image_pass_open(pass, call, error));
    dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                              .class_names = pass->subject->class_names,
                              .class_count = pass->subject->class_count,
                              .is_strict = step_flag(call, "strict")};
    TRY(dataset_open(step_text(call, "data"), &wanted, &pass->data, error));
    TRY(pass->task->metrics_create(pass->subject, pass->data, &state->metrics, error));
    TRY(image_pass_run(pass, call, "evaluate", add_batch, state, error));

    *result = json_pack("{s:o, s:s, s:I}", "model", json_text(state->model_path), "split",
                        step_text(call, "split"), "skipped",
                        (json_int_t)dataset_broken_count(pass->data));
    json_merge(result, pass->task->metrics_result(state->metrics));
    return PARE_OK;
}

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    evaluation state = {.model_path = step_text(call, "model")};
    pare_status status = measure(&state, call, result, error);
    if (state.metrics != NULL) {
        state.pass.task->metrics_free(state.metrics);
    }
    image_pass_release(&state.pass);
    return status;
}

static void add_class_row(text_table *table, const json_t *entry) {
    text_table_cell(table, "%s", json_text_at(entry, "name"));
    text_table_cell(table, "%lld", json_integer_at(entry, "images"));
    for (const char *const *key = NAMES("precision", "recall"); *key != NULL; key++) {
        figure_label share = percent_text(json_number_at(entry, *key));
        text_table_cell(table, "%s", json_is_number(json_at(entry, *key)) ? share.text : "-");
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

static void evaluate_render(const json_t *result, FILE *out) {
    const json_t *classes = json_at(result, "classes");
    if (json_array_size(classes) <= SHOWN_CLASS_LIMIT) {
        render_all_classes(classes, json_at(result, "confusion"), out);
    } else {
        render_worst_classes(classes, out);
    }
    fprintf(out, "\ntop-1 %s, top-5 %s on %lld %s images",
            percent_text(json_number_at(result, "top1")).text,
            percent_text(json_number_at(result, "top5")).text, json_integer_at(result, "images"),
            json_text_at(result, "split"));
    if (json_integer_at(result, "skipped") > 0) {
        fprintf(out, "; %lld could not be read", json_integer_at(result, "skipped"));
    }
    fputc('\n', out);
}

const step_def step_evaluate = {
    .name = "evaluate",
    .version = 1,
    .summary = "Measure a model's accuracy on labelled images",
    .options = options,
    .run = evaluate_run,
    .render = evaluate_render,
    .result_keys = NAMES("images", "skipped", "top1", "top5", "classes", "confusion"),
    .measured_option = "model",
    .is_cacheable = true,
};
