/* Names and lines from files, which are bytes, as text. */
#ifndef PARE_FORMATS_TEXT_H
#define PARE_FORMATS_TEXT_H

#include "base/error.h"

/* A copy, for free(), in which bytes that are not UTF-8 are U+FFFD. NULL when out of memory. */
char *text_to_utf8(const char *bytes);

/* Replaces control characters with spaces, so that a name cannot steer a terminal. */
void text_blank_controls(char *text);

/* Both of those: a copy, for free(), that is one line and safe to show. NULL when out of memory. */
char *text_to_printable(const char *bytes);

/* The length of the byte-order mark that the text starts with, or 0. */
size_t text_mark_length(const char *text);

/* Cuts white space off the end, and returns where the rest starts. */
char *text_trim(char *text);

/* Reads a file of text, without its byte-order mark. *text is for free(). */
pare_status text_read(const char *path, char **text, pare_error *error);

/* Starts as {.rest = text}. */
typedef struct line_reader {
    char *rest;
    int number; /* Of the last line that was given, from 1. */
} line_reader;

/* Cuts off the next line that is not blank, trimmed; NULL at the end. Lines may end in any way. */
char *line_reader_next(line_reader *lines);

/* Whether the whole text is one finite number. */
bool text_to_number(const char *text, double *out);

#endif
