/* Checks options' values against their declarations. */
#include "workflow/option.h"

#include "base/file.h"
#include "models/families/architecture.h"
#include "models/import/hub.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

option_phrase option_label(const step_option *option) {
    option_phrase label;
    snprintf(label.text, sizeof label.text, "%s%s", option->is_positional ? "" : "--",
             option->name);
    for (char *letter = label.text; option->is_positional && *letter != '\0'; letter++) {
        *letter = (char)toupper(*letter);
    }
    return label;
}

static void append(option_phrase *phrase, const char *words) {
    strncat(phrase->text, words, sizeof phrase->text - strlen(phrase->text) - 1);
}

static void append_bound(option_phrase *phrase, const char *words, double bound) {
    char text[64];
    snprintf(text, sizeof text, " %s %.10g", words, bound);
    append(phrase, text);
}

option_phrase option_domain(const step_option *option) {
    option_phrase domain = {""};
    if (option->type == OPTION_CHOICE) {
        for (const char *const *choice = option->choices; *choice != NULL; choice++) {
            append(&domain, choice == option->choices ? "" : choice[1] == NULL ? " or " : ", ");
            append(&domain, *choice);
        }
    } else if (option->type == OPTION_INTEGER || option->type == OPTION_NUMBER) {
        append(&domain, option->type == OPTION_INTEGER ? "a whole number" : "a number");
        append_bound(&domain, option->excludes_min ? "above" : "from", option->min);
        if (option->max != 0) {
            append_bound(&domain, option->excludes_max ? "to below" : "up to", option->max);
        }
    }
    return domain;
}

option_phrase guess_phrase(const name_guess *guess, const char *prefix) {
    option_phrase phrase = {""};
    if (guess->nearest != NULL) {
        snprintf(phrase.text, sizeof phrase.text, "; did you mean '%s%s'?", prefix, guess->nearest);
    }
    return phrase;
}

bool option_is_input(const step_option *option) {
    return option->type == OPTION_INPUT || option->type == OPTION_MODEL ||
           option->type == OPTION_INPUT_OR_NAME;
}

double option_number(const char *text) {
    char *end;
    double number = strtod(text, &end);
    return end == text || *end != '\0' ? NAN : number;
}

static bool is_in_range(const step_option *option, double number) {
    bool is_low = option->excludes_min ? number <= option->min : number < option->min;
    bool is_high = option->excludes_max ? number >= option->max : number > option->max;
    return isfinite(number) && !is_low && (option->max == 0 || !is_high);
}

static pare_status refuse(const step_option *option, const char *text, const char *domain,
                          const char *advice, pare_error *error) {
    return error_set(error, PARE_INVALID_ARGUMENT, "%s takes %s, not '%.200s'%s",
                     option_label(option).text, domain, option->is_secret ? "..." : text, advice);
}

static pare_status parse_flag(const step_option *option, const char *text, const char **out,
                              pare_error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < ARRAY_COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *out = words[i % 2];
            return PARE_OK;
        }
    }
    return refuse(option, text, "true or false", "", error);
}

static pare_status parse_integer(const step_option *option, const char *text, arena *memory,
                                 const char **out, pare_error *error) {
    step_option bounded = *option;
    bounded.max = option->max == 0 ? INT32_MAX : option->max;
    char *end;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (end == text || *end != '\0' || errno != 0 || !is_in_range(&bounded, (double)integer)) {
        const step_option *shown = integer > INT32_MAX ? &bounded : option;
        return refuse(option, text, option_domain(shown).text, "", error);
    }
    *out = arena_format(memory, "%" PRId64, integer);
    return PARE_OK;
}

static pare_status parse_number(const step_option *option, const char *text, arena *memory,
                                const char **out, pare_error *error) {
    double number = option_number(text);
    if (!is_in_range(option, number)) {
        return refuse(option, text, option_domain(option).text, "", error);
    }
    /* Fifteen digits give back any number that a person typed, without a tail of noise. */
    *out = arena_format(memory, "%.15g", number);
    if (*out != NULL && strtod(*out, NULL) != number) {
        *out = arena_format(memory, "%.17g", number);
    }
    return PARE_OK;
}

static pare_status parse_choice(const step_option *option, const char *text, const char **out,
                                pare_error *error) {
    name_guess guess = {.typed = text};
    for (const char *const *choice = option->choices; *choice != NULL; choice++) {
        if (strcasecmp(text, *choice) == 0) {
            *out = *choice;
            return PARE_OK;
        }
        name_guess_offer(&guess, *choice);
    }
    return refuse(option, text, option_domain(option).text, guess_phrase(&guess, "").text, error);
}

pare_status option_parse(const step_option *option, const char *text, arena *memory,
                         const char **out, pare_error *error) {
    switch (option->type) {
    case OPTION_FLAG:
        return parse_flag(option, text, out, error);
    case OPTION_CHOICE:
        return parse_choice(option, text, out, error);
    case OPTION_INTEGER:
        TRY(parse_integer(option, text, memory, out, error));
        break;
    case OPTION_NUMBER:
        TRY(parse_number(option, text, memory, out, error));
        break;
    default:
        if (option->type != OPTION_TEXT && *text == '\0') {
            return refuse(option, text, "a path", "", error);
        }
        *out = arena_text(memory, text);
    }
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

bool option_may_name_architecture(const step_option *option, const char *text) {
    return option->type == OPTION_MODEL && strpbrk(text, "./") == NULL;
}

bool option_takes_model(const step_option *option) {
    /* The MODEL of `pull` is a name for weights. */
    if (option->type == OPTION_INPUT_OR_NAME) {
        return strcmp(option->name, "teacher") == 0;
    }
    return option_is_input(option) &&
           (strcmp(option->name, "model") == 0 || strcmp(option->name, "compare") == 0);
}

pare_status option_check_input(const step_option *option, const char *path, pare_error *error) {
    if (option->type == OPTION_INPUT_OR_NAME ||
        (option_takes_model(option) && hub_name_is_meant(".", path)) || path_exists(path)) {
        return PARE_OK;
    }
    if (option_may_name_architecture(option, path)) {
        const architecture *design;
        return architecture_require(path, &design, error);
    }
    return error_set(error, PARE_IO_ERROR, "cannot read '%s', given as %s: %s", path,
                     option_label(option).text, strerror(errno));
}
