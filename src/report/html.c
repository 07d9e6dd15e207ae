/* Escaping, for both elements and quoted attributes. */
#include "report/html.h"

#include <stdarg.h>
#include <string.h>

void html_write(FILE *out, const char *markup, ...) {
    va_list arguments;
    va_start(arguments, markup);
    for (; *markup != '\0'; markup++) {
        if (*markup != '$') {
            fputc(*markup, out);
            continue;
        }
        for (const char *text = va_arg(arguments, const char *); *text != '\0'; text++) {
            if (strchr("&<>\"'", *text) != NULL) {
                fprintf(out, "&#%d;", *text);
            } else {
                fputc(*text, out);
            }
        }
    }
    va_end(arguments);
}
