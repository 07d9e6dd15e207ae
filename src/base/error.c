/* Formatting of error messages. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Names from users' files may hold line breaks or terminal escapes; a message is one plain line.
 * The control characters are U+0000 to U+001F, U+007F, and U+0080 to U+009F, which take two bytes.
 * The runtime has no library for Unicode, so bytes that are not UTF-8 stay. */
static void blank_control_characters(char *text) {
    for (unsigned char *at = (unsigned char *)text; *at != '\0'; at++) {
        if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] <= 0x9F) {
            at[0] = at[1] = ' ';
        } else if (*at < ' ' || *at == 0x7F) {
            *at = ' ';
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
