/* The values that an option accepts, and how messages speak of them. */
#ifndef PARE_WORKFLOW_OPTION_H
#define PARE_WORKFLOW_OPTION_H

#include "base/name_map.h"
#include "workflow/step.h"

typedef struct option_phrase {
    char text[256];
} option_phrase;

/* "--batch-size", or "MODEL" for a positional option. */
option_phrase option_label(const step_option *option);

/* Such as "a whole number from 1 to 1024"; empty where any text will do. */
option_phrase option_domain(const step_option *option);

/* "; did you mean '--epochs'?", or empty when no name was offered. */
option_phrase guess_phrase(const name_guess *guess, const char *prefix);

bool option_is_input(const step_option *option);

/* Checks one value, and gives its one spelling, in `memory`: "1e-1" and ".10" both give "0.1". */
pare_status option_parse(const step_option *option, const char *text, arena *memory,
                         const char **out, pare_error *error);

/* NaN unless the whole text is a number. */
double option_number(const char *text);

/* Whether the text, if no file has that name, is meant as an architecture's. */
bool option_may_name_architecture(const step_option *option, const char *text);

/* Whether a name on the hub may stand for its value. */
bool option_takes_model(const step_option *option);

/* Fails unless an input's value is an existing path, or a name that the option takes. */
pare_status option_check_input(const step_option *option, const char *path, pare_error *error);

#endif
