/* Reads a pipeline file, and applies --set to it. */
#include "workflow/pipeline.h"

#include "base/file.h"
#include "formats/yaml.h"
#include "jobs/files/paths.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#define NAME_LENGTH_LIMIT 64
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* The key that says which command a step runs, when its name does not. */
#define COMMAND_KEY "command"

typedef struct pipeline_reader {
    pipeline *flow;
    const step_def *const *table;
    const char *origin; /* Of what is being read, for errors. */
} pipeline_reader;

static void move_to(pipeline_reader *reader, const yaml_entry *entry) {
    const char *path = reader->flow->path;
    const char *origin = arena_format(&reader->flow->memory, "%s:%d", path, entry->line);
    reader->origin = origin == NULL ? path : origin;
}

/* A step's name becomes a folder's, and a dot would be taken for part of a reference. */
static pare_status check_name(const char *name, pare_error *error) {
    size_t length = strlen(name);
    if (length == 0 || length > NAME_LENGTH_LIMIT || strspn(name, NAME_LETTERS) != length) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%.200s' cannot be a name; use up to %d of a-z, A-Z, 0-9, '_' and '-'",
                         name, NAME_LENGTH_LIMIT);
    }
    return PARE_OK;
}

static pare_status add_text(pipeline *flow, pipeline_setting *setting, const char *text,
                            pare_error *error) {
    setting->texts = arena_grow(&flow->memory, setting->texts, setting->text_count, sizeof text);
    if (setting->texts == NULL) {
        return error_out_of_memory(error);
    }
    setting->texts[setting->text_count++] = text;
    return PARE_OK;
}

static pare_status read_setting(pipeline_reader *reader, const yaml_entry *entry,
                                pipeline_setting *setting, pare_error *error) {
    if (setting->origin != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' was given already, at %s", entry->key,
                         setting->origin);
    }
    setting->origin = reader->origin;
    const yaml_value *value = entry->value;
    size_t count = value->kind == YAML_LIST ? value->count : value->kind != YAML_NOTHING;
    for (size_t i = 0; i < count; i++) {
        const yaml_value *item = value->kind == YAML_LIST ? value->entries[i].value : value;
        if (item->kind != YAML_TEXT) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "'%s' takes a plain value or a list of them", entry->key);
        }
        TRY(add_text(reader->flow, setting, item->text, error));
    }
    return PARE_OK;
}

static pare_status require_map(const yaml_entry *entry, const char *content, pare_error *error) {
    if (entry->value->kind != YAML_MAP && entry->value->kind != YAML_NOTHING) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' takes indented lines of the form '%s'",
                         entry->key, content);
    }
    if (entry->value->count > PIPELINE_STEP_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' has more than %d entries", entry->key,
                         PIPELINE_STEP_LIMIT);
    }
    return PARE_OK;
}

static pare_status read_parameters(pipeline_reader *reader, const yaml_entry *section,
                                   pare_error *error) {
    pipeline *flow = reader->flow;
    move_to(reader, section);
    TRY(require_map(section, "name: value", error));
    flow->parameters =
        arena_allocate(&flow->memory, section->value->count, sizeof *flow->parameters);
    if (flow->parameters == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < section->value->count; i++) {
        const yaml_entry *entry = &section->value->entries[i];
        move_to(reader, entry);
        TRY(check_name(entry->key, error));
        flow->parameters[flow->parameter_count++].name = entry->key;
        TRY(read_setting(reader, entry, &flow->parameters[i].setting, error));
    }
    return PARE_OK;
}

static pare_status read_command(pipeline_reader *reader, const yaml_entry *entry,
                                const step_def **def, pare_error *error) {
    const yaml_entry *command = yaml_find(entry->value, COMMAND_KEY);
    if (command != NULL) {
        move_to(reader, command);
        const char *name = command->value->text == NULL ? "" : command->value->text;
        TRY(step_find(reader->table, name, "command", def, error));
    } else if (step_find(reader->table, entry->key, "command", def, error) != PARE_OK) {
        return error_prepend(error, PARE_INVALID_ARGUMENT,
                             "a step needs a line '" COMMAND_KEY ": ...', or a command's name");
    }
    if ((*def)->is_command_only) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' cannot be a step of a pipeline",
                         (*def)->name);
    }
    return PARE_OK;
}

static pare_status read_step(pipeline_reader *reader, const yaml_entry *entry, pipeline_step *step,
                             pare_error *error) {
    pipeline *flow = reader->flow;
    move_to(reader, entry);
    step->name = entry->key;
    step->origin = reader->origin;
    TRY(check_name(entry->key, error));
    TRY(require_map(entry, "option: value", error));
    TRY(read_command(reader, entry, &step->def, error));
    step->table = reader->table;
    step->folder = arena_format(&flow->memory, "%s/%s", flow->run_folder, step->name);
    step->settings =
        arena_allocate(&flow->memory, step_option_count(step->def), sizeof *step->settings);
    if (step->folder == NULL || step->settings == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < entry->value->count; i++) {
        const yaml_entry *line = &entry->value->entries[i];
        if (strcmp(line->key, CONDITION_KEY) == 0) {
            move_to(reader, line);
            TRY(read_setting(reader, line, &step->condition_texts, error));
        } else if (strcmp(line->key, COMMAND_KEY) != 0) {
            const step_option *option;
            move_to(reader, line);
            TRY(step_find_option(step->def, line->key, "", &option, error));
            TRY(read_setting(reader, line, pipeline_setting_of(step, option), error));
        }
    }
    return PARE_OK;
}

static pare_status read_steps(pipeline_reader *reader, const yaml_entry *section,
                              pare_error *error) {
    pipeline *flow = reader->flow;
    move_to(reader, section);
    TRY(require_map(section, "name:", error));
    flow->steps = arena_allocate(&flow->memory, section->value->count, sizeof *flow->steps);
    if (flow->steps == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < section->value->count; i++) {
        TRY(read_step(reader, &section->value->entries[i], &flow->steps[i], error));
        flow->step_count++;
    }
    return PARE_OK;
}

static pare_status check_version(pipeline_reader *reader, const yaml_entry *entry,
                                 pare_error *error) {
    move_to(reader, entry);
    double version = entry->value->kind == YAML_TEXT ? option_number(entry->value->text) : 0;
    if (version > PIPELINE_VERSION) {
        return error_set(error, PARE_NEWER_VERSION,
                         "this pipeline has version %s, and this release reads up to %d; "
                         "upgrade pare",
                         entry->value->text, PIPELINE_VERSION);
    }
    if (version != PIPELINE_VERSION) {
        return error_set(error, PARE_BAD_FILE, "'version' must be %d", PIPELINE_VERSION);
    }
    return PARE_OK;
}

static pare_status read_sections(pipeline_reader *reader, const yaml_value *root,
                                 pare_error *error) {
    const yaml_entry *version = yaml_find(root, "version");
    if (version != NULL) {
        TRY(check_version(reader, version, error));
    }
    for (size_t i = 0; root->kind == YAML_MAP && i < root->count; i++) {
        const yaml_entry *entry = &root->entries[i];
        if (strcmp(entry->key, "parameters") == 0) {
            TRY(read_parameters(reader, entry, error));
        } else if (strcmp(entry->key, "steps") == 0) {
            TRY(read_steps(reader, entry, error));
        } else if (strcmp(entry->key, "version") != 0) {
            name_guess guess = {.typed = entry->key};
            name_guess_offer(&guess, "steps");
            name_guess_offer(&guess, "parameters");
            name_guess_offer(&guess, "version");
            move_to(reader, entry);
            return error_set(error, PARE_INVALID_ARGUMENT, "a pipeline has no section '%.200s'%s",
                             entry->key, guess_phrase(&guess, "").text);
        }
    }
    if (version == NULL || reader->flow->step_count == 0) {
        reader->origin = reader->flow->path;
        return error_set(error, PARE_BAD_FILE,
                         "a pipeline needs 'version: %d' and 'steps:'; 'pare init' writes one",
                         PIPELINE_VERSION);
    }
    return PARE_OK;
}

/* `target` is "parameter" or "step.option", and gets cut at its dot. */
static pare_status find_target(const pipeline *flow, char *target, pipeline_setting **setting,
                               bool *is_list, pare_error *error) {
    const char *name = strsep(&target, ".");
    if (target == NULL) {
        pipeline_parameter *parameter;
        TRY(pipeline_find_parameter(flow, name, &parameter, error));
        *setting = &parameter->setting;
        *is_list = false;
        return PARE_OK;
    }
    pipeline_step *step;
    const step_option *option;
    TRY(pipeline_find_step(flow, name, &step, error));
    if (strcmp(target, CONDITION_KEY) == 0) {
        *setting = &step->condition_texts;
        *is_list = true;
        return PARE_OK;
    }
    TRY(step_find_option(step->def, target, "", &option, error));
    *setting = pipeline_setting_of(step, option);
    *is_list = option->is_list;
    return PARE_OK;
}

static pare_status apply_override(pipeline_reader *reader, const char *override,
                                  pare_error *error) {
    pipeline *flow = reader->flow;
    char *value = arena_text(&flow->memory, override);
    char *target = strsep(&value, "=");
    const char *origin = target == NULL ? NULL : arena_format(&flow->memory, "--set %s", target);
    if (origin == NULL) {
        return error_out_of_memory(error);
    }
    reader->origin = origin;
    if (value == NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "write parameter=value or step.option=value");
    }
    pipeline_setting *setting;
    bool is_list;
    TRY(find_target(flow, target, &setting, &is_list, error));

    /* A workflow passes every parameter, and its default may be empty text. */
    if (*value == '\0' && setting->text_count == 1 && setting->texts[0][0] == '\0') {
        return PARE_OK;
    }
    if (!is_list || !setting->is_overridden) {
        *setting = (pipeline_setting){.origin = origin, .is_overridden = true};
    }
    return *value == '\0' ? PARE_OK : add_text(flow, setting, value, error);
}

static pare_status locate(pipeline *flow, const pipeline_source *source, pare_error *error) {
    const char *run_folder = source->run_folder;
    if (run_folder == NULL) {
        run_folder = path_default_run_folder(source->path, &flow->memory);
    }
    flow->path = arena_text(&flow->memory, source->path);
    char *copy = arena_text(&flow->memory, source->path);
    if (copy == NULL || run_folder == NULL || flow->path == NULL) {
        return error_out_of_memory(error);
    }
    flow->is_detached = source->folder != NULL;
    flow->is_for_elsewhere = source->is_for_elsewhere;
    TRY(path_resolve(flow->is_detached ? source->folder : dirname(copy), &flow->memory,
                     &flow->folder, error));
    return path_resolve(run_folder, &flow->memory, &flow->run_folder, error);
}

pare_status pipeline_load(const pipeline_source *source, pipeline *out, pare_error *error) {
    *out = (pipeline){0};
    const yaml_value *root;
    TRY(source->text == NULL ? yaml_read(source->path, &out->memory, &root, error)
                             : yaml_parse(source->text, strlen(source->text), source->path,
                                          &out->memory, &root, error));
    TRY(locate(out, source, error));

    pipeline_reader reader = {.flow = out, .table = source->table, .origin = out->path};
    pare_status status = read_sections(&reader, root, error);
    for (size_t i = 0; status == PARE_OK && i < source->override_count; i++) {
        status = apply_override(&reader, source->overrides[i], error);
    }
    if (status != PARE_OK) {
        return error_prepend(error, status, "%s", reader.origin);
    }
    return pipeline_check(out, error);
}
