/* Reads a command line as argparse does. A message never repeats a value, which could be the key.
 */
#include "cli/tao_front.h"

#include <ctype.h>
#include <string.h>

static bool is_called(const step_option *option, const char *word) {
    bool is_it = word[1] == '-' ? strcmp(word + 2, option->name) == 0
                                : word[1] == option->letter && word[2] == '\0';
    for (const char *const *alias = option->aliases; alias != NULL && *alias != NULL; alias++) {
        is_it |= strcmp(word, *alias) == 0;
    }
    return is_it;
}

/* By its whole name, by the start of a long one, or by its letter with the value joined to it. */
static pare_status find_option(const step_def *step, const char *word, const char *whole,
                               const step_option **out, const char **value, pare_error *error) {
    const step_option *option;
    size_t count = 0;
    name_guess guess = {.typed = word + strspn(word, "-")};
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        if (is_called(option, word)) {
            *out = option;
            return PARE_OK;
        }
        if (word[1] == '-' ? strstr(option->name, word + 2) == option->name
                           : word[1] == option->letter) {
            *out = option;
            count++;
        }
        name_guess_offer(&guess, option->name);
    }
    if (count == 1) {
        *value = word[1] == '-' ? *value : whole + 2;
        return PARE_OK;
    }
    return count > 1 ? error_set(error, PARE_INVALID_ARGUMENT,
                                 "'%s' is the start of several options", word)
                     : error_set(error, PARE_INVALID_ARGUMENT, "there is no option '%.*s'%s",
                                 word[1] == '-' ? 80 : 4, word,
                                 word[1] == '-' ? guess_phrase(&guess, "--").text : "; see --help");
}

static bool is_option(const char *word) {
    return word[0] == '-' && word[1] != '\0' && !isdigit((unsigned char)word[1]);
}

/* Leaves *cursor at the last argument that it used. */
static pare_status take_option(step_call *call, char *const **cursor, pare_error *error) {
    char *rest = arena_text(&call->memory, **cursor);
    if (rest == NULL) {
        return error_out_of_memory(error);
    }
    const char *word = strsep(&rest, "=");
    const char *value = rest;
    const step_option *option = NULL;
    TRY(find_option(call->step, word, **cursor, &option, &value, error));
    if (value != NULL || option->type == OPTION_FLAG) {
        return step_call_set(call, option, value == NULL ? "true" : value, error);
    }
    if ((*cursor)[1] == NULL || (is_option((*cursor)[1]) && !option->is_secret)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "%s needs a value: %s", word, option->help);
    }
    do {
        TRY(step_call_set(call, option, *++*cursor, error));
    } while (option->is_list && (option->letter == '\0') && (*cursor)[1] != NULL &&
             !is_option((*cursor)[1]));
    return PARE_OK;
}

pare_status tao_arguments_parse(char *const *arguments, step_call *call, pare_error *error) {
    const step_option *positional = step_option_at(call->step, 0);
    for (char *const *at = arguments; *at != NULL; at++) {
        if (!is_option(*at) && (!positional->is_positional || call->values[0].count > 0)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "argument %d belongs to no option; see --help",
                             (int)(at - arguments) + 1);
        }
        if (strcmp(*at, "--json") != 0) {
            TRY(is_option(*at) ? take_option(call, &at, error)
                               : step_call_set(call, positional, *at, error));
        }
    }
    return PARE_OK;
}
