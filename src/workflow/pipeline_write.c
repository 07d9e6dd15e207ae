/* The resolved configuration of a run. */
#include "workflow/pipeline_write.h"

#include "base/file.h"
#include "formats/yaml.h"
#include "workflow/condition.h"
#include "workflow/pipeline_value.h"

#include <string.h>

static const char *quote_value(const value_piece *value, arena *memory) {
    const char *text = value_source_text(value, memory);
    return text == NULL ? NULL : yaml_quote(text, memory);
}

const char *pipeline_quote(const char *text, arena *memory) {
    return quote_value(&(value_piece){.text = text}, memory);
}

void pipeline_write_options(const json_t *options, arena *memory, FILE *out) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)options, name, value) {
        const bool is_list = json_is_array(value);
        const size_t count = is_list ? json_array_size(value) : 1;
        for (size_t i = 0; i < count; i++) {
            const json_t *item = is_list ? json_array_get(value, i) : value;
            const char *text = json_is_string(item)
                                   ? pipeline_quote(json_string_value(item), memory)
                                   : json_scalar_text(item, memory);
            if (i == 0) {
                fprintf(out, "    %s:%s", name, is_list ? "\n" : "");
            }
            fprintf(out, "%s %s\n", is_list ? "      -" : "", text == NULL ? "" : text);
        }
    }
}

static const char *format_value(const step_option *option, const value_piece *value,
                                arena *memory) {
    bool is_word = option->type == OPTION_FLAG || option->type == OPTION_INTEGER ||
                   option->type == OPTION_NUMBER;
    if (is_word && value_is_plain(value) && strpbrk(value->text, ", \t\n\v\f\r") == NULL) {
        return value->text;
    }
    return quote_value(value, memory);
}

/* Defaults are comments, since a step may treat an option that was given differently. */
static pare_status write_option(const step_option *option, const pipeline_setting *setting,
                                arena *memory, FILE *out, pare_error *error) {
    if (setting->origin == NULL || setting->value_count == 0) {
        if (option->fallback != NULL) {
            fprintf(out, "    # %s: %s\n", option->name, option->fallback);
        }
        return PARE_OK;
    }
    if (option->is_secret) {
        fprintf(out, "    # %s is secret; give it again with --set\n", option->name);
        return PARE_OK;
    }
    fprintf(out, "    %s:", option->name);
    for (size_t i = 0; i < setting->value_count; i++) {
        const char *text = format_value(option, setting->values[i], memory);
        if (text == NULL) {
            return error_out_of_memory(error);
        }
        fprintf(out, "%s%s", option->is_list ? "\n      - " : " ", text);
    }
    fputc('\n', out);
    return PARE_OK;
}

static pare_status write_steps(const pipeline *flow, arena *memory, FILE *out, pare_error *error) {
    fprintf(out,
            "# The pipeline as pare %s ran it. Options in comments were left at their defaults.\n"
            "version: %d\nsteps:\n",
            pare_version(), PIPELINE_VERSION);
    for (size_t i = 0; i < flow->step_count; i++) {
        const pipeline_step *step = &flow->steps[i];
        fprintf(out, "  \"%s\":\n    command: %s\n", step->name, step->def->name);
        for (size_t j = 0; j < step->condition_texts.text_count; j++) {
            const char *text = condition_source_text(&step->conditions[j], memory);
            if (text == NULL || (text = yaml_quote(text, memory)) == NULL) {
                return error_out_of_memory(error);
            }
            fprintf(out, "%s      - %s\n", j == 0 ? "    " CONDITION_KEY ":\n" : "", text);
        }
        const step_option *option;
        for (size_t j = 0; (option = step_option_at(step->def, j)) != NULL; j++) {
            TRY(write_option(option, &step->settings[j], memory, out, error));
        }
    }
    return PARE_OK;
}

pare_status pipeline_save_resolved(const pipeline *flow, const char *path, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    arena memory = {0};
    pare_status status = write_steps(flow, &memory, file.stream, error);
    arena_release(&memory);
    if (status == PARE_OK) {
        status = atomic_file_commit(&file, error);
    }
    atomic_file_abandon(&file);
    return status;
}
