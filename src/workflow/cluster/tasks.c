/* Turns a pipeline's steps into tasks, and the pipeline into text that they can carry. */
#include "workflow/cluster/cluster.h"

#include "formats/yaml.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Linux passes no argument of more than 128 KiB. */
#define TEXT_BYTE_LIMIT 100000

/* Kubernetes takes 63, and its operators add to a name. */
#define NAME_LENGTH_LIMIT 40

static bool starts_replacement(const char *text) {
    return (text[0] == '{' && text[1] == '{') ||
           (text[0] == '$' && (text[1] == '(' || text[1] == '$'));
}

pare_status cluster_check_literal(const char *what, const char *text, pare_error *error) {
    for (const char *at = text; *at != '\0'; at++) {
        if (starts_replacement(at)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "%s holds '%.2s', which the cluster would replace", what, at);
        }
    }
    return PARE_OK;
}

const char *cluster_name_of(const char *text, arena *memory) {
    char *name = arena_format(memory, "%s%.*s", isalpha((unsigned char)text[0]) ? "" : "step-",
                              NAME_LENGTH_LIMIT, text);
    size_t length = 0;
    for (const char *at = name; at != NULL && *at != '\0'; at++) {
        if (isalnum((unsigned char)*at)) {
            name[length++] = (char)tolower((unsigned char)*at);
        } else if (name[length - 1] != '-') {
            name[length++] = '-';
        }
    }
    if (name != NULL) {
        name[length - (name[length - 1] == '-')] = '\0';
    }
    return name;
}

/* Within YAML's quotes, an escape hides from the cluster what it would replace. */
static void write_text(const char *text, arena *memory, FILE *out) {
    for (const char *at = yaml_quote(text, memory); at != NULL && *at != '\0'; at++) {
        fprintf(out, starts_replacement(at) ? "\\x%02x" : "%c", *at);
    }
}

static void write_setting(const char *indent, const char *name, const pipeline_setting *setting,
                          arena *memory, FILE *out) {
    fprintf(out, "%s\"%s\":%s", indent, name,
            setting->text_count > 1    ? " ["
            : setting->text_count == 1 ? " "
                                       : "");
    for (size_t i = 0; i < setting->text_count; i++) {
        fputs(i == 0 ? "" : ", ", out);
        write_text(setting->texts[i], memory, out);
    }
    fputs(setting->text_count > 1 ? "]\n" : "\n", out);
}

static pare_status write_step(const pipeline_step *step, arena *memory, FILE *out,
                              pare_error *error) {
    fprintf(out, "  \"%s\":\n    command: %s\n", step->name, step->def->name);
    if (step->condition_texts.text_count > 0) {
        write_setting("    ", CONDITION_KEY, &step->condition_texts, memory, out);
    }
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step->def, i)) != NULL; i++) {
        if (step->settings[i].text_count > 0 && option->is_secret) {
            return error_set(
                error, PARE_INVALID_ARGUMENT,
                "%s: the workflow would show '%s' to all; leave it out, and give --key-secret",
                step->settings[i].origin, option->name);
        }
        if (step->settings[i].text_count > 0) {
            write_setting("    ", option->name, &step->settings[i], memory, out);
        }
    }
    return PARE_OK;
}

static pare_status write_pipeline(cluster_tasks *self, const pipeline *flow, FILE *out,
                                  pare_error *error) {
    fprintf(out, "version: %d\nparameters:\n", PIPELINE_VERSION);
    for (size_t i = 0; i < flow->parameter_count; i++) {
        const pipeline_parameter *parameter = &flow->parameters[i];
        const pipeline_setting *setting = &parameter->setting;
        if (parameter->is_used) {
            write_setting("  ", parameter->name, setting, &self->memory, out);
        }
        if (parameter->is_used && setting->text_count <= 1) {
            const char *value = setting->text_count == 0 ? "" : setting->texts[0];
            TRY(cluster_check_literal(setting->origin, value, error));
            json_merge(&self->parameters, json_pack("{s:s}", parameter->name, value));
            if (self->parameters == NULL) {
                return error_set(error, PARE_INVALID_ARGUMENT,
                                 "%s: a parameter of a workflow must be UTF-8", setting->origin);
            }
        }
    }
    fputs("steps:\n", out);
    for (size_t i = 0; i < flow->step_count; i++) {
        TRY(write_step(&flow->steps[i], &self->memory, out, error));
    }
    return PARE_OK;
}

static pare_status make_text(cluster_tasks *self, const pipeline *flow, pare_error *error) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out == NULL) {
        return error_out_of_memory(error);
    }
    const pare_status status = write_pipeline(self, flow, out, error);
    self->text = fclose(out) == 0 ? arena_text(&self->memory, text) : NULL;
    free(text);
    TRY(status);
    if (size > TEXT_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "a workflow carries a pipeline of up to %d bytes, not %zu",
                         TEXT_BYTE_LIMIT, size);
    }
    return self->text == NULL || self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* What another program reads and writes is not known, so it keeps its place among all steps. */
static bool must_wait(const pipeline_step *step, const pipeline_step *earlier) {
    bool waits = step == NULL || step->def->touches_any_file || earlier->def->touches_any_file;
    for (size_t i = 0; !waits && i < step->need_count; i++) {
        waits = step->needs[i] == earlier;
    }
    return waits;
}

/* Leaves out what follows from the others. `follows` has a row for each task. */
static json_t *list_dependencies(const cluster_tasks *self, size_t index, bool *follows) {
    json_t *names = json_array();
    bool *own = follows + index * self->task_count;
    for (size_t i = index; i-- > 0;) {
        if (!own[i] && must_wait(self->tasks[index].step, self->tasks[i].step)) {
            json_push(&names, json_string(self->tasks[i].name));
            for (size_t k = 0; k <= i; k++) {
                own[k] |= k == i || follows[i * self->task_count + k];
            }
        }
    }
    return names;
}

static pare_status make_tasks(cluster_tasks *self, const pipeline *flow, pare_error *error) {
    arena *memory = &self->memory;
    const size_t count = flow->step_count + 1;
    name_map taken = {0};
    bool *follows = arena_allocate(memory, count * count, sizeof *follows);
    self->tasks = arena_allocate(memory, count, sizeof *self->tasks);
    if (!name_map_put(&taken, memory, "main", self) || memory->failed) {
        return error_out_of_memory(error);
    }
    self->task_count = count;
    for (size_t i = 0; i < count; i++) {
        cluster_task *task = &self->tasks[i];
        task->step = i < flow->step_count ? flow->order[i] : NULL;
        task->wants_gpus =
            task->step != NULL && self->settings.wants_gpus[task->step - flow->steps];
        task->name = cluster_name_of(task->step == NULL ? "collect" : task->step->name, memory);
        while (task->name != NULL && name_map_get(&taken, task->name) != NULL) {
            task->name = arena_format(memory, "%s-%zu", task->name, i + 1);
        }
        if (task->name == NULL || !name_map_put(&taken, memory, task->name, self)) {
            return error_out_of_memory(error);
        }
        task->dependencies = list_dependencies(self, i, follows);
        TRY(task->dependencies == NULL ? error_out_of_memory(error) : PARE_OK);
    }
    return PARE_OK;
}

pare_status cluster_tasks_init(cluster_tasks *self, const pipeline *flow,
                               const cluster_settings *settings, pare_error *error) {
    *self = (cluster_tasks){.settings = *settings, .parameters = json_object()};
    TRY(self->parameters == NULL ? error_out_of_memory(error) : make_text(self, flow, error));
    return make_tasks(self, flow, error);
}

void cluster_tasks_release(cluster_tasks *self) {
    for (size_t i = 0; i < self->task_count; i++) {
        json_decref(self->tasks[i].dependencies);
    }
    json_decref(self->parameters);
    arena_release(&self->memory);
}

json_t *cluster_task_arguments(const cluster_tasks *self, const cluster_task *task,
                               const char *before, const char *after) {
    const cluster_settings *settings = &self->settings;
    json_t *arguments =
        json_pack("[s, s, s, s]", "run", settings->mount, "--workdir", settings->run_folder);
    json_push(&arguments, task->step == NULL ? json_string("--collect")
                                             : json_sprintf("--only=%s", task->step->name));
    if (settings->cpus != NULL) {
        json_push(&arguments, json_sprintf("--threads=%s", settings->cpus));
    }
    for (void *at = json_object_iter(self->parameters); at != NULL && before != NULL;
         at = json_object_iter_next(self->parameters, at)) {
        const char *name = json_object_iter_key(at);
        json_push(&arguments, json_sprintf("--set=%s=%s%s%s", name, before, name, after));
    }
    json_push(&arguments, json_string("--text"));
    json_push(&arguments, json_string(self->text));
    return arguments;
}
