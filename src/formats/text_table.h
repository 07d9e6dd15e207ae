/* Aligned tables and short figures, for rendering results. */
#ifndef PARE_FORMATS_TEXT_TABLE_H
#define PARE_FORMATS_TEXT_TABLE_H

#include "base/arena.h"

#include <stdio.h>

/* Starts as {0}. Add the columns, then the cells row by row, then finish:
 *     text_table_columns(&table, NAMES("<layer", ">MACs"));
 *     text_table_cell(&table, "%s", name);
 *     text_table_cell(&table, "%s", count_text(macs).text);
 *     text_table_finish(&table, out); */
typedef struct text_table {
    arena memory;
    struct text_column *columns;
    size_t column_count;
    char **cells;
    size_t cell_count;
} text_table;

/* Appends columns. '<' or '>' before a heading aligns its column left or right. When every
 * heading is only that sign, the table has no row of headings. */
void text_table_columns(text_table *table, const char *const *headings);

void text_table_cell(text_table *table, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes the table and releases it. */
void text_table_finish(text_table *table, FILE *out);

/* Writes text and a line break from column `indent`, where the cursor is, and breaks it at spaces
 * into lines that start there too. */
void text_write_wrapped(const char *text, int indent, FILE *out);

typedef struct figure_label {
    char text[32];
} figure_label;

/* Three digits and a unit: "11.7 M", "46.8 MB" (in powers of 1000), "0.257 ms", "3 min 20 s". */
figure_label count_text(double count);
figure_label bytes_text(double bytes);
figure_label milliseconds_text(double milliseconds);
figure_label duration_text(double seconds);

/* "93.61%" for 0.9361. */
figure_label percent_text(double fraction);

#endif
