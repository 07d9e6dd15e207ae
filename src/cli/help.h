/* The text of --help, from the steps' declarations. */
#ifndef PARE_CLI_HELP_H
#define PARE_CLI_HELP_H

#include "workflow/option.h"

#define JSON_HELP "write the result as one JSON object"

typedef struct help_text {
    char text[1024];
} help_text;

/* "--batch-size N" */
option_phrase option_usage(const step_option *option);

/* With its range and default. */
help_text option_help(const step_option *option);

/* The command with what it requires. */
help_text step_usage(const step_def *step);

void help_write_overview(FILE *out);
void help_write_step(const step_def *step, FILE *out);

#endif
