/* Aligned tables and short figures. */
#include "formats/text_table.h"

#include "formats/text.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <uniwidth.h>

#define COLUMN_GAP 2
#define LINE_WIDTH 80

struct text_column {
    bool is_right;
    int width;
};

void text_table_columns(text_table *table, const char *const *headings) {
    for (; *headings != NULL && !table->memory.failed; headings++) {
        table->columns =
            arena_grow(&table->memory, table->columns, table->column_count, sizeof *table->columns);
        if (table->columns != NULL) {
            table->columns[table->column_count++].is_right = **headings == '>';
            text_table_cell(table, "%s", *headings + 1);
        }
    }
}

static int cell_width(const char *text) {
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

void text_table_cell(text_table *table, const char *format, ...) {
    if (table->memory.failed) {
        return;
    }
    char text[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_blank_controls(text);

    table->cells = arena_grow(&table->memory, table->cells, table->cell_count, sizeof(char *));
    if (table->cells != NULL) {
        struct text_column *column = &table->columns[table->cell_count % table->column_count];
        column->width = MAX(column->width, cell_width(text));
        table->cells[table->cell_count++] = arena_text(&table->memory, text);
    }
}

/* Spaces are held back until text follows them, so no line ends in any. */
static void write_row(const text_table *table, size_t first, FILE *out) {
    int spaces = 0;
    bool is_empty = true;
    for (size_t i = 0; i < table->column_count && first + i < table->cell_count; i++) {
        const char *text = table->cells[first + i];
        int padding = table->columns[i].width - cell_width(text);
        int before = table->columns[i].is_right ? padding : 0;
        spaces += before;
        if (*text != '\0') {
            fprintf(out, "%*s%s", spaces, "", text);
            spaces = 0;
            is_empty = false;
        }
        spaces += padding - before + COLUMN_GAP;
    }
    if (!is_empty || first > 0) {
        fputc('\n', out);
    }
}

void text_table_finish(text_table *table, FILE *out) {
    if (table->memory.failed) {
        fputs("(out of memory for a table)\n", out);
    } else {
        for (size_t first = 0; first < table->cell_count; first += table->column_count) {
            write_row(table, first, out);
        }
    }
    arena_release(&table->memory);
    *table = (text_table){0};
}

void text_write_wrapped(const char *text, int indent, FILE *out) {
    for (int column = indent; *text != '\0'; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > LINE_WIDTH) {
            fprintf(out, "\n%*s", indent, "");
            column = indent;
        }
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
    }
    fputc('\n', out);
}

static figure_label figure_text(double value, int decimals, const char *unit) {
    figure_label label;
    snprintf(label.text, sizeof label.text, "%.*f%s", decimals, value, unit);
    return label;
}

static int decimals_for_three_digits(double value) {
    return value >= 99.95 ? 0 : value >= 9.995 ? 1 : value >= 0.9995 ? 2 : 3;
}

static figure_label scaled_text(double value, const char *const *units) {
    size_t power = 0;
    for (; value >= 999.5 && units[power + 1] != NULL; power++) {
        value /= 1000;
    }
    return figure_text(value, power == 0 ? 0 : decimals_for_three_digits(value), units[power]);
}

figure_label count_text(double count) {
    return scaled_text(count, NAMES("", " k", " M", " G", " T"));
}

figure_label bytes_text(double bytes) {
    return scaled_text(bytes, NAMES(" B", " kB", " MB", " GB", " TB"));
}

figure_label milliseconds_text(double milliseconds) {
    return figure_text(milliseconds, decimals_for_three_digits(milliseconds), " ms");
}

figure_label percent_text(double fraction) {
    return figure_text(100 * fraction, 2, "%");
}

figure_label duration_text(double seconds) {
    if (seconds < 59.5) {
        return figure_text(seconds, seconds < 9.95 ? 1 : 0, " s");
    }
    figure_label label;
    int whole = (int)fmin(round(seconds), INT_MAX);
    if (whole < 3600) {
        snprintf(label.text, sizeof label.text, "%d min %d s", whole / 60, whole % 60);
    } else {
        snprintf(label.text, sizeof label.text, "%d h %d min", whole / 3600, whole / 60 % 60);
    }
    return label;
}
