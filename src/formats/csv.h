/* CSV, quoted as in RFC 4180. A failure to write stays on the stream. */
#ifndef PARE_FORMATS_CSV_H
#define PARE_FORMATS_CSV_H

#include "base/common.h"

#include <stdio.h>

/* Starts as {.stream = stream}. */
typedef struct csv_writer {
    FILE *stream;
    bool is_inside_row;
} csv_writer;

/* Text that a spreadsheet would take for a formula gets an apostrophe in front. */
void csv_write_text(csv_writer *writer, const char *text);
void csv_write_integer(csv_writer *writer, int64_t value);

/* With the nine digits that give back a float. NaN leaves the cell empty. */
void csv_write_number(csv_writer *writer, double value);

void csv_end_row(csv_writer *writer);

/* Whether a line is only separators, as a spreadsheet saves an empty row. */
bool csv_row_is_empty(const char *line);

/* Cuts a line into its cells, unquoted and trimmed, and returns how many of them fit the limit. */
size_t csv_split_row(char *line, char separator, char **cells, size_t limit);

#endif
