/* Bytes as text. */
#include "formats/text.h"

#include "base/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#define REPLACEMENT_BYTES 3

char *text_to_utf8(const char *bytes) {
    size_t length = strlen(bytes);
    uint8_t *text = calloc(length + 1, REPLACEMENT_BYTES);
    for (size_t read = 0, written = 0; text != NULL && read < length;) {
        ucs4_t character;
        read += u8_mbtouc(&character, (const uint8_t *)bytes + read, length - read);
        written += u8_uctomb(text + written, character, 4);
    }
    return (char *)text;
}

void text_blank_controls(char *text) {
    const size_t length = strlen(text);
    for (size_t done = 0; done < length;) {
        ucs4_t character;
        const int size = u8_mbtouc(&character, (const uint8_t *)text + done, length - done);
        if (uc_is_cntrl(character)) {
            memset(text + done, ' ', (size_t)size);
        }
        done += (size_t)size;
    }
}

char *text_to_printable(const char *bytes) {
    char *text = text_to_utf8(bytes);
    if (text != NULL) {
        text_blank_controls(text);
    }
    return text;
}

size_t text_mark_length(const char *text) {
    static const char mark[] = "\xEF\xBB\xBF";
    return strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

char *text_trim(char *text) {
    static const char spaces[] = " \t\r\n";
    for (size_t length = strlen(text); length > 0 && strchr(spaces, text[length - 1]) != NULL;) {
        text[--length] = '\0';
    }
    return text + strspn(text, spaces);
}

pare_status text_read(const char *path, char **text, pare_error *error) {
    uint8_t *bytes;
    size_t size;
    *text = NULL;
    TRY(file_read(path, &bytes, &size, error));
    if (strlen((char *)bytes) != size) {
        free(bytes);
        return error_set(error, PARE_BAD_FILE, "'%s' is not plain text; save it as UTF-8", path);
    }
    const size_t mark_bytes = text_mark_length((char *)bytes);
    *text = memmove(bytes, bytes + mark_bytes, size - mark_bytes + 1);
    return PARE_OK;
}

char *line_reader_next(line_reader *lines) {
    while (*lines->rest != '\0') {
        char *line = lines->rest;
        char *end = line + strcspn(line, "\r\n");
        lines->rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        lines->number++;
        *end = '\0';
        line = text_trim(line);
        if (*line != '\0') {
            return line;
        }
    }
    return NULL;
}

bool text_to_number(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && end[strspn(end, " \t\r\n")] == '\0' && isfinite(*out);
}
