/* Gathers the figures of each model file from the steps' results. */
#include "workflow/stages.h"

#include "base/file.h"
#include "formats/text_table.h"
#include "jobs/files/paths.h"
#include "workflow/pipeline_value.h"

#include <string.h>
#include <sys/stat.h>

static const struct figure {
    const char *key; /* In a step's result, and in a row. */
    const char *shown;
    const char *heading;
    figure_label (*format)(double value);
} figures[] = {
    {"top1", "top1", ">top-1", percent_text},
    {"map", "map", ">mAP", percent_text},
    {"map50", "map50", ">mAP@0.5", percent_text},
    {"miou", "miou", ">mIoU", percent_text},
    {"params", "params", ">parameters", count_text},
    {"macs", "macs", ">MACs", count_text},
    {"file_bytes", "file_bytes", ">file size", bytes_text},
    {"latency_ms", "latency_ms.median", ">latency", milliseconds_text},
};

typedef struct stage_list {
    arena memory;
    name_map rows_by_path;
    json_t *rows;
} stage_list;

static const char *stage_name(const pipeline *flow, const char *path) {
    for (size_t i = 0; i < flow->step_count; i++) {
        const pipeline_step *step = &flow->steps[i];
        const step_option *option;
        for (size_t j = 0; (option = step_option_at(step->def, j)) != NULL; j++) {
            if (option->type == OPTION_OUTPUT && step->settings[j].value_count > 0 &&
                path_is_same_file(step->settings[j].values[0]->text, path)) {
                return step->name;
            }
        }
    }
    return basename(path);
}

/* `model` is a path, or an architecture's name. */
static pare_status find_row(const pipeline *flow, stage_list *list, const char *model, json_t **row,
                            pare_error *error) {
    const char *identity;
    TRY(path_resolve(model, &list->memory, &identity, error));
    if ((*row = name_map_get(&list->rows_by_path, identity)) != NULL) {
        return PARE_OK;
    }
    struct stat info;
    json_t *size = stat(model, &info) == 0 ? json_integer(info.st_size) : NULL;
    *row = json_pack("{s:o, s:o, s:o*}", "stage", json_text(stage_name(flow, model)), "model",
                     json_text(model), "file_bytes", size);
    json_push(&list->rows, *row);
    if (list->rows == NULL || !name_map_put(&list->rows_by_path, &list->memory, identity, *row)) {
        return error_out_of_memory(error);
    }
    return PARE_OK;
}

static pare_status copy_figures(const json_t *result, json_t *row, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(figures); i++) {
        if (json_is_number(json_at(result, figures[i].shown)) &&
            json_object_set(row, figures[i].key, json_at(result, figures[i].key)) != 0) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status add_step(const pipeline *flow, const pipeline_step *step, stage_list *list,
                            pare_error *error) {
    step_call call;
    bool is_complete;
    json_t *row;
    pare_status status = pipeline_make_call(step, &call, &is_complete, error);
    if (status == PARE_OK) {
        status = find_row(flow, list, step_text(&call, step->def->measured_option), &row, error);
    }
    step_call_release(&call);
    return status == PARE_OK ? copy_figures(step->result, row, error) : status;
}

pare_status stages_collect(const pipeline *flow, json_t **stages, pare_error *error) {
    stage_list list = {.rows = json_array()};
    pare_status status = list.rows == NULL ? error_out_of_memory(error) : PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < flow->step_count; i++) {
        if (flow->order[i]->def->measured_option != NULL && !flow->order[i]->is_left_out) {
            status = add_step(flow, flow->order[i], &list, error);
        }
    }
    arena_release(&list.memory);
    *stages = status == PARE_OK ? json_incref(list.rows) : NULL;
    json_decref(list.rows);
    return status;
}

void stages_render(const json_t *stages, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<stage"));
    bool is_shown[ARRAY_COUNT(figures)] = {false};
    for (size_t i = 0; i < ARRAY_COUNT(figures); i++) {
        for (size_t row = 0; row < json_array_size(stages); row++) {
            is_shown[i] |= json_at(json_array_get(stages, row), figures[i].shown) != NULL;
        }
        if (is_shown[i]) {
            text_table_columns(&table, NAMES(figures[i].heading));
        }
    }
    for (size_t row = 0; row < json_array_size(stages); row++) {
        const json_t *stage = json_array_get(stages, row);
        text_table_cell(&table, "%s", json_text_at(stage, "stage"));
        for (size_t i = 0; i < ARRAY_COUNT(figures); i++) {
            const json_t *value = json_at(stage, figures[i].shown);
            figure_label label = figures[i].format(json_number_value(value));
            if (is_shown[i]) {
                text_table_cell(&table, "%s", value == NULL ? "-" : label.text);
            }
        }
    }
    text_table_finish(&table, out);
}
