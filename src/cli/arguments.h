/* From a command's arguments to a call of its step. */
#ifndef PARE_CLI_ARGUMENTS_H
#define PARE_CLI_ARGUMENTS_H

#include "workflow/call.h"

/* Whether the word stands among the arguments, before any "--". Both lists end with NULL. */
bool arguments_include(char *const *arguments, const char *word);

/* Sets the call's options from the arguments that follow the command's name. Passes over --json. */
pare_status arguments_parse(char *const *arguments, step_call *call, pare_error *error);

#endif
