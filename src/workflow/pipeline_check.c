/* Finds a pipeline's mistakes before any step runs. */
#include "workflow/pipeline.h"

#include "base/file.h"
#include "base/log.h"
#include "jobs/files/input_files.h"
#include "jobs/files/paths.h"
#include "workflow/condition.h"
#include "workflow/pipeline_value.h"

#include <string.h>

/* A resolved path that a step may replace: its own folder, or an output that lies elsewhere. */
typedef struct written_path {
    const char *path;
    pipeline_step *writer;
} written_path;

typedef struct checker {
    pipeline *flow;
    written_path *written;
    size_t written_count;
    size_t ordered_count;
} checker;

typedef pare_status option_visitor(checker *state, pipeline_step *step, const step_option *option,
                                   pare_error *error);

static pare_status visit_options(checker *state, option_visitor *visit, pare_error *error) {
    for (size_t i = 0; i < state->flow->step_count; i++) {
        pipeline_step *step = &state->flow->steps[i];
        const step_option *option;
        for (size_t j = 0; (option = step_option_at(step->def, j)) != NULL; j++) {
            pare_status status = visit(state, step, option, error);
            if (status != PARE_OK) {
                const char *origin = step->settings[j].origin;
                return error_prepend(error, status, "%s", origin == NULL ? step->origin : origin);
            }
        }
    }
    return PARE_OK;
}

static pare_status parse_option(checker *state, pipeline_step *step, const step_option *option,
                                pare_error *error) {
    TRY(pipeline_parse_values(state->flow, step, option, error));
    size_t count = pipeline_setting_of(step, option)->value_count;
    if (count == 0 && option->is_required) {
        return error_set(error, PARE_INVALID_ARGUMENT, "step '%s' needs a value for '%s': %s",
                         step->name, option->name, option->help);
    }
    const char *resume = step->def->resume_option;
    if (count > 0 && resume != NULL &&
        (strcmp(option->name, resume) == 0 || strcmp(option->name, "recreate") == 0)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "leave out '%s': a run resumes or restarts its steps by itself",
                         option->name);
    }
    return PARE_OK;
}

static pare_status add_written(checker *state, const char *path, pipeline_step *writer,
                               pare_error *error) {
    state->written = arena_grow(&state->flow->memory, state->written, state->written_count,
                                sizeof *state->written);
    if (state->written == NULL) {
        return error_out_of_memory(error);
    }
    state->written[state->written_count++] = (written_path){path, writer};
    return PARE_OK;
}

static pipeline_step *find_writer(const checker *state, const char *path) {
    for (size_t i = 0; i < state->written_count; i++) {
        if (path_is_within(path, state->written[i].path)) {
            return state->written[i].writer;
        }
    }
    return NULL;
}

static pare_status check_output(checker *state, pipeline_step *step, const step_option *option,
                                pare_error *error) {
    const pipeline_setting *setting = pipeline_setting_of(step, option);
    for (size_t i = 0; option->type == OPTION_OUTPUT && i < setting->value_count; i++) {
        if (!value_is_plain(setting->values[i])) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "an output's path cannot refer to another step");
        }
        const char *path;
        TRY(path_resolve(setting->values[i]->text, &state->flow->memory, &path, error));
        if (path_is_within(path, step->folder) || setting->origin == NULL) {
            continue;
        }
        if (path_is_within(path, state->flow->run_folder) ||
            path_is_within(state->flow->run_folder, path) ||
            path_is_same_file(path, state->flow->path)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "'%s' overlaps the run folder or the pipeline file; give another path",
                             path);
        }
        const pipeline_step *writer = find_writer(state, path);
        if (writer != NULL && !option->is_shared) {
            return error_set(error, PARE_INVALID_ARGUMENT, "step '%s' writes '%s' too",
                             writer->name, path);
        }
        TRY(add_written(state, path, step, error));
    }
    return PARE_OK;
}

static pare_status add_need(checker *state, pipeline_step *step, pipeline_step *needed,
                            pare_error *error) {
    step->needs =
        arena_grow(&state->flow->memory, step->needs, step->need_count, sizeof(pipeline_step *));
    if (step->needs == NULL) {
        return error_out_of_memory(error);
    }
    step->needs[step->need_count++] = needed;
    return PARE_OK;
}

/* Whether an input that is missing now could be there when the step starts, or not be needed. */
static bool may_appear(const pipeline *flow, const pipeline_step *step) {
    bool may = flow->is_for_elsewhere || step->condition_texts.text_count > 0;
    for (const pipeline_step *earlier = flow->steps; earlier < step; earlier++) {
        may |= earlier->def->touches_any_file;
    }
    return may;
}

/* A path that a step further up the file writes is as good as a reference to that step. */
static pare_status need_writer(checker *state, pipeline_step *step, pipeline_step *writer,
                               const char *path, pare_error *error) {
    if (writer >= step) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "step '%s' would replace the input '%s'; copy that file elsewhere",
                         writer->name, path);
    }
    return add_need(state, step, writer, error);
}

static pare_status add_input(checker *state, pipeline_step *step, const char *path,
                             pare_error *error) {
    arena *memory = &state->flow->memory;
    text_list parts = {0};
    TRY(text_list_add(&state->flow->inputs, path, memory, error));
    if (state->written_count > state->flow->step_count) {
        TRY(input_list_parts(path, memory, &parts, error));
    }
    for (size_t i = 0; i < parts.count; i++) {
        const char *part;
        TRY(path_resolve(parts.items[i], memory, &part, error));
        pipeline_step *writer = find_writer(state, part);
        if (writer != NULL && path_exists(part)) {
            TRY(need_writer(state, step, writer, part, error));
        }
    }
    return PARE_OK;
}

static pare_status check_plain_input(checker *state, pipeline_step *step, const step_option *option,
                                     const char *text, pare_error *error) {
    if (text[0] == '/') {
        const char *path;
        TRY(path_resolve(text, &state->flow->memory, &path, error));
        pipeline_step *writer = find_writer(state, path);
        if (writer != NULL) {
            return need_writer(state, step, writer, text, error);
        }
        TRY(option->is_outside_key ? PARE_OK : add_input(state, step, text, error));
    }
    return may_appear(state->flow, step) ? PARE_OK : option_check_input(option, text, error);
}

static pare_status add_references(checker *state, pipeline_step *step, const value_piece *piece,
                                  pare_error *error) {
    for (; piece != NULL; piece = piece->next) {
        if (piece->output != NULL &&
            pipeline_setting_of(piece->source, piece->output)->value_count != 1) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "step '%s' must be given one path as its '%s'", piece->source->name,
                             piece->output->name);
        }
        if (piece->source != NULL) {
            TRY(add_need(state, step, piece->source, error));
        }
    }
    return PARE_OK;
}

static pare_status check_sources(checker *state, pipeline_step *step, const step_option *option,
                                 pare_error *error) {
    const pipeline_setting *setting = pipeline_setting_of(step, option);
    for (size_t i = 0; i < setting->value_count; i++) {
        if (option_is_input(option) && value_is_plain(setting->values[i])) {
            TRY(check_plain_input(state, step, option, setting->values[i]->text, error));
        }
        TRY(add_references(state, step, setting->values[i], error));
    }
    return PARE_OK;
}

static pare_status check_conditions(checker *state, pipeline_step *step, pare_error *error) {
    TRY(conditions_parse(state->flow, step, error));
    for (size_t i = 0; i < step->condition_texts.text_count; i++) {
        TRY(add_references(state, step, step->conditions[i].left, error));
        TRY(add_references(state, step, step->conditions[i].right, error));
    }
    bool may_hold;
    return conditions_hold(step, &state->flow->memory, &may_hold, error);
}

typedef enum visit_mark {
    MARK_NONE,
    MARK_OPEN,
    MARK_ORDERED,
} visit_mark;

static pare_status order_step(checker *state, pipeline_step *step, visit_mark *marks,
                              pare_error *error) {
    pipeline *flow = state->flow;
    if (marks[step - flow->steps] == MARK_ORDERED) {
        return PARE_OK;
    }
    marks[step - flow->steps] = MARK_OPEN;
    for (size_t i = 0; i < step->need_count; i++) {
        if (marks[step->needs[i] - flow->steps] == MARK_OPEN) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "%s: step '%s' refers to '%s', which cannot run before it",
                             step->origin, step->name, step->needs[i]->name);
        }
        TRY(order_step(state, step->needs[i], marks, error));
    }
    marks[step - flow->steps] = MARK_ORDERED;
    flow->order[state->ordered_count++] = step;
    return PARE_OK;
}

/* The step's own check needs every value, so it waits where one comes from a result. */
static pare_status check_call(const pipeline_step *step, pare_error *error) {
    step_call call;
    bool is_complete;
    pare_status status = pipeline_make_call(step, &call, &is_complete, error);
    if (status == PARE_OK && is_complete && (status = step_call_check(&call, error)) != PARE_OK) {
        error_format_prefix(error, "%s: step '%s'", step->origin, step->name);
    }
    step_call_release(&call);
    return status;
}

static pare_status refuse_key_in_arguments(const pipeline_step *step, pare_error *error) {
    const pipeline_setting *arguments = &step->settings[0];
    bool takes_key = false;
    for (const char *const *name =
             NAMES("pare", "tao", "classification", "converter", "tao-converter");
         *name != NULL && arguments->value_count > 0; name++) {
        takes_key |= strcmp(basename(arguments->values[0]->text), *name) == 0;
    }
    for (size_t i = 1; i < arguments->value_count && takes_key; i++) {
        const char *word = arguments->values[i]->text;
        if (strstr(word, "-k") == word || strcmp(word, "--key") == 0 ||
            strstr(word, "--key=") == word) {
            return error_set(
                error, PARE_INVALID_ARGUMENT,
                "%s: a key among the arguments would be stored in resolved.yaml and in "
                "workflows; leave it out, and give it to the run by -k or PARE_KEY",
                arguments->origin);
        }
    }
    return PARE_OK;
}

/* A cluster's workflow sets every parameter, whether or not it is used. */
static pare_status check_parameters(const pipeline *flow, pare_error *error) {
    for (size_t i = 0; i < flow->parameter_count; i++) {
        const pipeline_parameter *parameter = &flow->parameters[i];
        if (parameter->is_used) {
            continue;
        }
        if (parameter->setting.is_overridden && !flow->is_detached) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "%s would change nothing, as no step uses that parameter",
                             parameter->setting.origin);
        }
        log_warning("%s: no step uses the parameter '%s'", parameter->setting.origin,
                    parameter->name);
    }
    return PARE_OK;
}

pare_status pipeline_check(pipeline *flow, pare_error *error) {
    checker state = {.flow = flow};
    for (size_t i = 0; i < flow->step_count; i++) {
        TRY(add_written(&state, flow->steps[i].folder, &flow->steps[i], error));
    }
    TRY(visit_options(&state, parse_option, error));
    TRY(visit_options(&state, check_output, error));
    TRY(visit_options(&state, check_sources, error));
    for (size_t i = 0; i < flow->step_count; i++) {
        TRY(check_conditions(&state, &flow->steps[i], error));
    }

    visit_mark *marks = arena_allocate(&flow->memory, flow->step_count, sizeof *marks);
    flow->order = arena_allocate(&flow->memory, flow->step_count, sizeof(pipeline_step *));
    if (marks == NULL || flow->order == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < flow->step_count; i++) {
        TRY(order_step(&state, &flow->steps[i], marks, error));
        TRY(check_call(&flow->steps[i], error));
        if (flow->steps[i].def->touches_any_file) {
            TRY(refuse_key_in_arguments(&flow->steps[i], error));
        }
    }
    return check_parameters(flow, error);
}
