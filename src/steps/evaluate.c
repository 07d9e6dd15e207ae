/* pare evaluate: a model's accuracy, measured on the engine. */
#include "steps/image_pass.h"
#include "steps/input_shapes.h"
#include "tasks/paired.h"
#include "workflow/text_table.h"

#include <limits.h>
#include <string.h>

/* Beyond this, the text lists only the worst classes, and no confusion matrix. */
#define SHOWN_CLASS_LIMIT 20

#define MISTAKE_LIMIT 12

static const step_option options[] = {
    IMAGE_PASS_MODEL_OPTION,
    {.name = "data", .type = OPTION_INPUT, .is_required = true, .help = "a data set's folder"},
    IMAGE_PASS_SPLIT_OPTION,
    {.name = "half",
     .type = OPTION_CHOICE,
     .choices = NAMES("first", "second"),
     .help =
         "only this half of it; `pare optimize` chooses on the first and reports on the second"},
    {.name = "compare",
     .type = OPTION_INPUT,
     .help = "a baseline model; gives the drop from it, with its confidence interval"},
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
    judge own;
    image_pass baseline; /* It borrows the data. */
} evaluation;

static pare_status add_batch(void *user, const task_outputs *outputs, const batch *images,
                             pare_error *error) {
    evaluation *state = user;
    pare_status status = state->pass.task->metrics_add(state->metrics, outputs, images, error);
    status = status == PARE_OK ? judge_batch(&state->own, outputs, images, error) : status;
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot evaluate '%s'", state->model_path);
}

/* The images on which the model is furthest from the right answer, the worst first. */
static json_t *describe_mistakes(const dataset *data, const verdict *verdicts) {
    size_t worst[MISTAKE_LIMIT + 1];
    size_t count = 0;
    for (size_t i = 0; i < dataset_count(data); i++) {
        if (verdicts[i].answer != verdicts[i].wanted) {
            size_t place = count;
            for (; place > 0 && verdicts[worst[place - 1]].margin > verdicts[i].margin; place--) {
                worst[place] = worst[place - 1];
            }
            worst[place] = i;
            count = MIN(count + 1, MISTAKE_LIMIT);
        }
    }
    json_t *list = json_array();
    const char *const *names = dataset_class_names(data);
    for (size_t i = 0; i < count; i++) {
        const verdict *own = &verdicts[worst[i]];
        char name[PATH_MAX];
        dataset_sample_name(data, worst[i], name, sizeof name);
        json_push(&list,
                  json_pack("{s:o, s:I, s:o, s:o, s:o}", "image", json_text(name), "index",
                            (json_int_t)worst[i], "label", json_text(names[own->wanted]), "class",
                            json_text(names[own->answer]), "score", json_finite(own->score)));
    }
    return list;
}

static pare_status compare(evaluation *state, step_call *call, json_t **result, pare_error *error) {
    const char *path = step_text(call, "compare");
    image_pass *pass = &state->baseline;
    const size_t count = dataset_count(state->pass.data);
    TRY(image_pass_open_other(pass, path, state->pass.batch_size, error));
    for (size_t i = 0; i < pass->subject->class_count; i++) {
        if (pass->subject->class_count != dataset_class_count(state->pass.data) ||
            strcmp(pass->subject->class_names[i], dataset_class_names(state->pass.data)[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "'%s' has other classes than '%s', or another order", path,
                             state->model_path);
        }
    }
    judge other = {.pass = pass,
                   .verdicts = arena_allocate(step_memory(call), count, sizeof(verdict))};
    if (other.verdicts == NULL) {
        return error_out_of_memory(error);
    }
    pass->data = state->pass.data;
    TRY(image_pass_run(pass, call, "baseline", judge_batch, &other, error));
    const paired_drop figures = paired_drop_of(other.verdicts, state->own.verdicts, count);
    json_merge(result, paired_drop_describe(&figures));
    json_merge(result, json_pack("{s:{s:o, s:f}}", "baseline", "model", json_text(path), "top1",
                                 figures.baseline));
    return PARE_OK;
}

static pare_status measure(evaluation *state, step_call *call, json_t **result, pare_error *error) {
    image_pass *pass = &state->pass;
    TRY(image_pass_open(pass, call, error));
    dataset_options wanted = {.split = (dataset_split)step_choice(call, "split"),
                              .class_names = pass->subject->class_names,
                              .class_count = pass->subject->class_count,
                              .half = (dataset_half)(step_choice(call, "half") + 1),
                              .is_strict = step_flag(call, "strict")};
    TRY(dataset_open(step_text(call, "data"), &wanted, &pass->data, error));
    TRY(pass->task->metrics_create(pass->subject, pass->data, &state->metrics, error));
    state->own = (judge){
        .pass = pass,
        .verdicts = arena_allocate(step_memory(call), dataset_count(pass->data), sizeof(verdict))};
    if (state->own.verdicts == NULL) {
        return error_out_of_memory(error);
    }
    TRY(image_pass_run(pass, call, "evaluate", add_batch, state, error));

    *result = json_pack("{s:o, s:s, s:I}", "model", json_text(state->model_path), "split",
                        step_text(call, "split"), "skipped",
                        (json_int_t)dataset_broken_count(pass->data));
    json_merge(result, pass->task->metrics_result(state->metrics));
    json_merge(result, json_pack("{s:o, s:s?, s:o}", "data", json_text(step_text(call, "data")),
                                 "half", step_text(call, "half"), "mistakes",
                                 describe_mistakes(pass->data, state->own.verdicts)));
    return step_given(call, "compare") ? compare(state, call, result, error) : PARE_OK;
}

static pare_status evaluate_run(step_call *call, json_t **result, pare_error *error) {
    evaluation state = {.model_path = step_text(call, "model")};
    pare_status status = measure(&state, call, result, error);
    if (state.metrics != NULL) {
        state.pass.task->metrics_free(state.metrics);
    }
    pare_engine_free(state.baseline.engine);
    image_pass_release(&state.pass);
    if (status != PARE_OK) {
        json_decref(*result);
        *result = NULL;
    }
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
    if (json_at(result, "baseline") != NULL) {
        fprintf(out,
                "%s has top-1 %s: a drop of %.2f points (95%% interval %.2f to %.2f), with the "
                "same answer for %s\n",
                json_text_at(result, "baseline.model"),
                percent_text(json_number_at(result, "baseline.top1")).text,
                json_number_at(result, "drop"), json_number_at(result, "drop_interval.0"),
                json_number_at(result, "drop_interval.1"),
                percent_text(json_number_at(result, "agreement")).text);
    }
}

const step_def step_evaluate = {
    .name = "evaluate",
    .version = 2,
    .summary = "Measure a model's accuracy on labelled images",
    .options = options,
    .run = evaluate_run,
    .render = evaluate_render,
    .result_keys = NAMES("images", "skipped", "top1", "top5", "classes", "confusion", "mistakes",
                         "drop", "drop_interval", "agreement", "baseline"),
    .measured_option = "model",
    .is_cacheable = true,
};
