/* Names from the file system, which are bytes, as text. */
#ifndef PARE_FORMATS_TEXT_H
#define PARE_FORMATS_TEXT_H

/* A copy, for free(), in which bytes that are not UTF-8 are U+FFFD. NULL when out of memory. */
char *text_to_utf8(const char *bytes);

/* Replaces control characters with spaces, so that a name cannot steer a terminal. */
void text_blank_controls(char *text);

#endif
