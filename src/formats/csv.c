/* CSV. */
#include "formats/csv.h"

#include "formats/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void start_cell(csv_writer *writer) {
    if (writer->is_inside_row) {
        fputc(',', writer->stream);
    }
    writer->is_inside_row = true;
}

void csv_write_text(csv_writer *writer, const char *text) {
    start_cell(writer);
    /* Spreadsheets in much of Europe split at semicolons. */
    const char *quote = strpbrk(text, ",;\"\t\r\n") == NULL ? "" : "\"";
    fputs(quote, writer->stream);
    if (strspn(text + strspn(text, " "), "=+-@\t\r") > 0) {
        fputc('\'', writer->stream);
    }
    for (; *text != '\0'; text++) {
        if (*text == '"') {
            fputc('"', writer->stream);
        }
        fputc(*text, writer->stream);
    }
    fputs(quote, writer->stream);
}

void csv_write_integer(csv_writer *writer, int64_t value) {
    start_cell(writer);
    fprintf(writer->stream, "%" PRId64, value);
}

void csv_write_number(csv_writer *writer, double value) {
    start_cell(writer);
    if (!isnan(value)) {
        fprintf(writer->stream, "%.9g", value);
    }
}

void csv_end_row(csv_writer *writer) {
    fputc('\n', writer->stream);
    writer->is_inside_row = false;
}

bool csv_row_is_empty(const char *line) {
    return line[strspn(line, ",;\t ")] == '\0';
}

size_t csv_split_row(char *line, char separator, char **cells, size_t limit) {
    size_t count = 0;
    for (bool has_more = true; has_more && count < limit; line++) {
        char *cell = line;
        char *end = line;
        for (bool is_quoted = false; *line != '\0' && (is_quoted || *line != separator); line++) {
            if (*line != '"') {
                *end++ = *line;
            } else if (is_quoted && line[1] == '"') {
                *end++ = *line++;
            } else {
                is_quoted = !is_quoted;
            }
        }
        has_more = *line != '\0';
        *end = '\0';
        cells[count++] = text_trim(cell);
    }
    return count;
}
