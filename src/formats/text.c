/* Bytes as text. */
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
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
    for (; *text != '\0'; text++) {
        if ((unsigned char)*text < ' ') {
            *text = ' ';
        }
    }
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
