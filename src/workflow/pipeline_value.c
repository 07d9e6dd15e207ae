/* Parses references, and fills them in. */
#include "workflow/pipeline_value.h"

#include "base/bytes.h"
#include "base/file.h"
#include "jobs/files/paths.h"
#include "models/import/hub.h"

#include <stdlib.h>
#include <string.h>

/* For one option. They also stop a parameter that refers to itself. */
#define REFERENCE_LIMIT 256
#define VALUE_BYTE_LIMIT 16384

typedef struct value_parser {
    pipeline *flow;
    size_t reference_count;
    value_piece *first;
    value_piece *last;
    bool starts_on_command_line;
} value_parser;

static pare_status add_piece(value_parser *parser, value_piece piece, pare_error *error) {
    value_piece *stored = arena_copy(&parser->flow->memory, &piece, 1, sizeof piece);
    if (stored == NULL || piece.text == NULL) {
        return error_out_of_memory(error);
    }
    if (parser->last == NULL) {
        parser->first = stored;
    } else {
        parser->last->next = stored;
    }
    parser->last = stored;
    return PARE_OK;
}

static pare_status add_plain(value_parser *parser, const pipeline_setting *setting,
                             const char *text, size_t length, pare_error *error) {
    if (length == 0) {
        return PARE_OK;
    }
    if (parser->first == NULL) {
        parser->starts_on_command_line = setting->is_overridden;
    }
    bool joins = parser->last != NULL && parser->last->source == NULL;
    const char *before = joins ? parser->last->text : "";
    if (strlen(before) + length > VALUE_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the value is longer than %d bytes",
                         VALUE_BYTE_LIMIT);
    }
    const char *whole = arena_format(&parser->flow->memory, "%s%.*s", before, (int)length, text);
    if (joins && whole != NULL) {
        parser->last->text = whole;
        return PARE_OK;
    }
    return add_piece(parser, (value_piece){.text = whole}, error);
}

/* Sets the piece's output, or checks that its text starts with a key of the result. */
static pare_status check_part(value_piece *piece, pare_error *error) {
    const step_def *def = piece->source->def;
    const step_option *option;
    if (step_find_option(def, piece->text, "", &option, NULL) == PARE_OK &&
        option->type == OPTION_OUTPUT) {
        piece->output = option;
        return PARE_OK;
    }
    name_guess guess = {.typed = piece->text};
    size_t length = strcspn(piece->text, ".");
    for (const char *const *key = def->result_keys; key != NULL && *key != NULL; key++) {
        if (strlen(*key) == length && strncmp(*key, piece->text, length) == 0) {
            return PARE_OK;
        }
        name_guess_offer(&guess, *key);
    }
    for (size_t i = 0; (option = step_option_at(def, i)) != NULL; i++) {
        if (option->type == OPTION_OUTPUT) {
            name_guess_offer(&guess, option->name);
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "step '%s' has no output or result '%.200s'%s",
                     piece->source->name, piece->text, guess_phrase(&guess, "").text);
}

static pare_status count_reference(value_parser *parser, pare_error *error) {
    if (++parser->reference_count > REFERENCE_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "more than %d references; does a parameter refer to itself?",
                         REFERENCE_LIMIT);
    }
    return PARE_OK;
}

static pare_status parse_text(value_parser *parser, const pipeline_setting *setting,
                              const char *text, pare_error *error);

/* `inside` is what stands between the braces, and gets cut at its first dot. */
static pare_status parse_reference(value_parser *parser, char *inside, pare_error *error) {
    TRY(count_reference(parser, error));
    const char *name = strsep(&inside, ".");
    if (inside != NULL) {
        value_piece piece = {.text = inside};
        TRY(pipeline_find_step(parser->flow, name, &piece.source, error));
        TRY(check_part(&piece, error));
        return add_piece(parser, piece, error);
    }
    pipeline_parameter *parameter;
    TRY(pipeline_find_parameter(parser->flow, name, &parameter, error));
    parameter->is_used = true;
    if (parameter->setting.text_count != 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the parameter '%s' must have one value here; add --set %s=VALUE", name,
                         name);
    }
    return parse_text(parser, &parameter->setting, parameter->setting.texts[0], error);
}

static pare_status parse_text(value_parser *parser, const pipeline_setting *setting,
                              const char *text, pare_error *error) {
    for (const char *start; (start = strstr(text, "${")) != NULL;) {
        TRY(add_plain(parser, setting, text, (size_t)(start - text), error));
        const char *end = strchr(start, '}');
        if (end == NULL) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "a '${' is not closed; for those two characters write '${$}{'");
        }
        char *inside =
            arena_format(&parser->flow->memory, "%.*s", (int)(end - start - 2), start + 2);
        if (inside == NULL) {
            return error_out_of_memory(error);
        }
        TRY(strcmp(inside, "$") == 0 ? add_plain(parser, setting, "$", 1, error)
                                     : parse_reference(parser, inside, error));
        text = end + 1;
    }
    return add_plain(parser, setting, text, strlen(text), error);
}

/* Makes a relative path absolute, unless it is a name that the option takes. */
static pare_status anchor_path(value_parser *parser, const step_option *option, pare_error *error) {
    value_piece *first = parser->first;
    bool is_path = option_is_input(option) || option->type == OPTION_OUTPUT;
    if (!is_path || first->source != NULL || first->text[0] == '/' || first->text[0] == '\0') {
        return PARE_OK;
    }
    const char *folder = parser->flow->folder;
    if (parser->starts_on_command_line && !parser->flow->is_detached) {
        TRY(path_resolve(".", &parser->flow->memory, &folder, error));
    }
    const char *path = arena_format(&parser->flow->memory, "%s/%s", folder, first->text);
    if (path == NULL) {
        return error_out_of_memory(error);
    }
    bool may_be_name =
        option->type == OPTION_INPUT_OR_NAME || option_may_name_architecture(option, first->text);
    may_be_name |=
        option_takes_model(option) && first->next == NULL && hub_name_is_meant(folder, first->text);
    if (!may_be_name || path_exists(path)) {
        first->text = path;
    }
    return PARE_OK;
}

static pare_status add_value(pipeline *flow, pipeline_setting *target, value_piece *value,
                             pare_error *error) {
    target->values =
        arena_grow(&flow->memory, target->values, target->value_count, sizeof(value_piece *));
    if (target->values == NULL) {
        return error_out_of_memory(error);
    }
    target->values[target->value_count++] = value;
    return PARE_OK;
}

/* The parameter of a text that is only "${parameter}", or NULL. */
static pipeline_parameter *sole_parameter(const pipeline *flow, const char *text) {
    char name[128];
    int length = 0;
    pipeline_parameter *parameter = NULL;
    if (sscanf(text, "${%127[^.}]}%n", name, &length) == 1 && length > 0 && text[length] == '\0') {
        pipeline_find_parameter(flow, name, &parameter, NULL);
    }
    return parameter;
}

/* A text that is only a parameter stands for all its values, which may be none or several. */
static pare_status parse_setting(value_parser *parser, const pipeline_setting *setting,
                                 const step_option *option, pipeline_setting *target,
                                 pare_error *error) {
    for (size_t i = 0; i < setting->text_count; i++) {
        pipeline_parameter *parameter = sole_parameter(parser->flow, setting->texts[i]);
        if (parameter != NULL) {
            parameter->is_used = true;
            TRY(count_reference(parser, error));
            TRY(parse_setting(parser, &parameter->setting, option, target, error));
            continue;
        }
        parser->first = parser->last = NULL;
        TRY(parse_text(parser, setting, setting->texts[i], error));
        if (parser->last == NULL) {
            TRY(add_piece(parser, (value_piece){.text = ""}, error));
        }
        TRY(anchor_path(parser, option, error));
        TRY(add_value(parser->flow, target, parser->first, error));
    }
    return PARE_OK;
}

pare_status pipeline_parse_values(pipeline *flow, pipeline_step *step, const step_option *option,
                                  pare_error *error) {
    pipeline_setting *setting = pipeline_setting_of(step, option);
    value_parser parser = {.flow = flow};
    TRY(parse_setting(&parser, setting, option, setting, error));
    if (setting->value_count > 1 && !option->is_list) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' takes one value, not a list",
                         option->name);
    }
    if (setting->value_count == 0 && option->is_working_folder) {
        TRY(add_piece(&parser, (value_piece){.text = flow->folder}, error));
        setting->origin = step->origin;
        return add_value(flow, setting, parser.first, error);
    }
    if (setting->value_count == 0 && option->file_name != NULL) {
        const char *path = arena_format(&flow->memory, "%s/%s", step->folder, option->file_name);
        TRY(add_piece(&parser, (value_piece){.text = path}, error));
        setting->origin = NULL;
        return add_value(flow, setting, parser.first, error);
    }
    return PARE_OK;
}

pare_status pipeline_parse_text(pipeline *flow, const pipeline_setting *setting, const char *text,
                                value_piece **out, pare_error *error) {
    value_parser parser = {.flow = flow};
    pipeline_parameter *parameter = sole_parameter(flow, text);
    if (parameter != NULL && parameter->setting.text_count == 0) {
        parameter->is_used = true;
        text = "";
    }
    TRY(parse_text(&parser, setting, text, error));
    TRY(parser.first != NULL ? PARE_OK : add_piece(&parser, (value_piece){.text = ""}, error));
    *out = parser.first;
    return PARE_OK;
}

static pare_status result_text(const value_piece *piece, arena *memory, const char **text,
                               pare_error *error) {
    const json_t *member = json_at(piece->source->result, piece->text);
    if (member == NULL || json_is_null(member) || json_is_array(member) || json_is_object(member)) {
        return error_set(error, PARE_FAILED, "the result of step '%s' has no single value at '%s'",
                         piece->source->name, piece->text);
    }
    *text = json_scalar_text(member, memory);
    return *text == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status value_expand(const value_piece *piece, arena *memory, const char **text,
                         pare_error *error) {
    for (*text = ""; piece != NULL; piece = piece->next) {
        const char *part = piece->text;
        if (piece->output != NULL) {
            part = pipeline_setting_of(piece->source, piece->output)->values[0]->text;
        } else if (piece->source != NULL && piece->source->result == NULL) {
            *text = NULL;
            return PARE_OK;
        } else if (piece->source != NULL) {
            TRY(result_text(piece, memory, &part, error));
        }
        if ((*text = arena_format(memory, "%s%s", *text, part)) == NULL) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

pare_status pipeline_make_call(const pipeline_step *step, step_call *call, bool *is_complete,
                               pare_error *error) {
    *is_complete = true;
    TRY(step_call_init(call, step->def, error));
    call->table = step->table;
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step->def, i)) != NULL; i++) {
        const pipeline_setting *setting = &step->settings[i];
        for (size_t j = 0; j < setting->value_count; j++) {
            const char *text;
            pare_status status = value_expand(setting->values[j], &call->memory, &text, error);
            if (status == PARE_OK && text != NULL) {
                status = step_call_set(call, option, text, error);
            }
            if (status != PARE_OK) {
                return error_prepend(error, status, "%s",
                                     setting->origin == NULL ? step->origin : setting->origin);
            }
            *is_complete &= text != NULL;
        }
    }
    return PARE_OK;
}

static void write_escaped(byte_writer *writer, const char *text) {
    for (; *text != '\0'; text++) {
        const char *escape = text[0] == '$' && text[1] == '{' ? "${$}" : NULL;
        bytes_write(writer, escape == NULL ? text : escape, escape == NULL ? 1 : strlen(escape));
    }
}

const char *value_source_text(const value_piece *value, arena *memory) {
    byte_writer writer = {0};
    for (; value != NULL; value = value->next) {
        if (value->source == NULL) {
            write_escaped(&writer, value->text);
            continue;
        }
        const char *const *parts = NAMES("${", value->source->name, ".", value->text, "}");
        for (; *parts != NULL; parts++) {
            bytes_write(&writer, *parts, strlen(*parts));
        }
    }
    bytes_write(&writer, "", 1);
    const char *text = writer.failed ? NULL : arena_text(memory, (const char *)writer.data);
    free(writer.data);
    return text;
}
