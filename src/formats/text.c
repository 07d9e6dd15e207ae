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
