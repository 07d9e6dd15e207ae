/* Reads the command line. */
#include "cli/arguments.h"

#include <string.h>

bool arguments_include(char *const *arguments, const char *word) {
    for (; *arguments != NULL && strcmp(*arguments, "--") != 0; arguments++) {
        if (strcmp(*arguments, word) == 0) {
            return true;
        }
    }
    return false;
}

static pare_status take_positional(step_call *call, const char *text, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        if (option->is_positional && (option->is_list || call->values[i].count == 0)) {
            return step_call_set(call, option, text, error);
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "%s does not expect the argument '%.200s'; see 'pare %s --help'",
                     call->step->name, text, call->step->name);
}

static const step_option *find_letter(const step_def *step, const char *word) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        if (option->letter == word[1] && word[1] != '\0' && word[2] == '\0') {
            break;
        }
    }
    return option;
}

/* Finds the option of "-o", "--name" or "--no-name"; the last sets *value. */
static pare_status find_named(const step_def *step, const char *word, const step_option **option,
                              const char **value, pare_error *error) {
    if ((*option = find_letter(step, word)) != NULL) {
        return PARE_OK;
    }
    if (strncmp(word, "--no-", 5) == 0 && *value == NULL &&
        step_find_option(step, word + 5, "", option, NULL) == PARE_OK &&
        (*option)->type == OPTION_FLAG) {
        *value = "false";
        return PARE_OK;
    }
    if (word[1] != '-' && strlen(word) <= 2) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "%s has no option '%s'; see 'pare %s --help'", step->name, word,
                         step->name);
    }
    return step_find_option(step, word + (word[1] == '-' ? 2 : 1), "--", option, error);
}

/* Leaves *cursor at the last argument that it used. */
static pare_status take_named(step_call *call, char *const **cursor, pare_error *error) {
    char *rest = arena_text(&call->memory, **cursor);
    if (rest == NULL) {
        return error_out_of_memory(error);
    }
    const char *word = strsep(&rest, "=");
    const char *value = rest;
    const step_option *option;
    TRY(find_named(call->step, word, &option, &value, error));

    if (value == NULL && option->type == OPTION_FLAG) {
        value = "true";
    } else if (value == NULL) {
        value = (*cursor)[1];
        if (value == NULL || strncmp(value, "--", 2) == 0) {
            return error_set(error, PARE_INVALID_ARGUMENT, "%s needs a value: %s", word,
                             option->help);
        }
        (*cursor)++;
    }
    return step_call_set(call, option, value, error);
}

pare_status arguments_parse(char *const *arguments, step_call *call, pare_error *error) {
    bool are_options_over = false;
    for (; *arguments != NULL; arguments++) {
        const char *word = *arguments;
        if (are_options_over || word[0] != '-' || word[1] == '\0') {
            TRY(take_positional(call, word, error));
        } else if (strcmp(word, "--") == 0) {
            are_options_over = true;
        } else if (strcmp(word, "--json") != 0) {
            TRY(take_named(call, &arguments, error));
        }
    }
    return PARE_OK;
}
