/* All that the program prints of users' files goes through here, and so is valid UTF-8 without
 * control characters: a damaged name can neither garble a terminal nor steer it. */
#ifndef PARE_CLI_CONSOLE_H
#define PARE_CLI_CONSOLE_H

#include "workflow/step.h"

/* Becomes the log sink, on standard error. Draws bars on a terminal, and writes occasional lines
 * elsewhere. */
void console_install(void);

/* Takes down a bar that a job left standing, before other text is written. */
void console_clear(void);

/* One line on standard error. */
void console_write_message(const char *prefix, const char *text);

/* A result on standard output, as its step renders it. Blanks the control characters of its texts.
 * False when out of memory. */
bool console_write_result(const step_def *step, json_t *result);

/* The same as JSON, where control characters are escaped, so that programs get names exactly. */
bool console_write_json(const json_t *result);

#endif
