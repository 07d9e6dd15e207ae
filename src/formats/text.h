/* Names and lines from files, which are bytes, as text. */
#ifndef PARE_FORMATS_TEXT_H
#define PARE_FORMATS_TEXT_H

#include <stddef.h>

/* A copy, for free(), in which bytes that are not UTF-8 are U+FFFD. NULL when out of memory. */
char *text_to_utf8(const char *bytes);

/* Replaces control characters with spaces, so that a name cannot steer a terminal. */
void text_blank_controls(char *text);

/* The length of the byte-order mark that the text starts with, or 0. */
size_t text_mark_length(const char *text);

/* Cuts white space off the end, and returns where the rest starts. */
char *text_trim(char *text);

#endif
