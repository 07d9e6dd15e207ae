/* Formatting of error messages. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Names from users' files may hold line breaks or terminal escapes; a message is one plain line. */
static void blank_control_characters(char *text) {
    for (; *text != '\0'; text++) {
        if ((unsigned char)*text < ' ') {
            *text = ' ';
        }
    }
}

void error_format(pare_error *error, const char *format, ...) {
    if (error == NULL) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    blank_control_characters(error->message);
}

void error_format_prefix(pare_error *error, const char *format, ...) {
    if (error == NULL) {
        return;
    }
    pare_error cause = *error;
    pare_error prefix;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix.message, sizeof prefix.message, format, arguments);
    va_end(arguments);
    error_format(error, "%s: %s", prefix.message, cause.message);
}
