/* Compares names. A Mac stores "é" as two characters where others store one, and text that was
 * pasted from a web page has spaces that are not U+0020. */
#include "data/names.h"

#include "base/file.h"
#include "formats/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unicase.h>
#include <unictype.h>
#include <uninorm.h>
#include <unistr.h>

#define ZERO_WIDTH_SPACE 0x200B
#define BYTE_ORDER_MARK 0xFEFF
#define WORD_BYTES 32

static void make_spaces_plain(uint8_t *text) {
    uint8_t *out = text;
    ucs4_t character;
    for (const uint8_t *next; (next = u8_next(&character, text)) != NULL;) {
        const size_t length = (size_t)(next - text);
        if (uc_is_property_white_space(character)) {
            *out++ = ' ';
        } else if (character != ZERO_WIDTH_SPACE && character != BYTE_ORDER_MARK) {
            memmove(out, text, length);
            out += length;
        }
        text += length;
    }
    *out = '\0';
}

char *class_name_tidy(const char *name, arena *memory) {
    char *valid = name == NULL ? NULL : text_to_utf8(name);
    uint8_t *composed = NULL;
    if (valid != NULL) {
        size_t size;
        composed = u8_normalize(UNINORM_NFC, (uint8_t *)valid, strlen(valid) + 1, NULL, &size);
    }
    char *tidy = NULL;
    if (composed != NULL) {
        make_spaces_plain(composed);
        tidy = arena_text(memory, text_trim((char *)composed));
    }
    memory->failed |= tidy == NULL;
    free(composed);
    free(valid);
    return tidy;
}

char *class_name_key(const char *name, arena *memory) {
    const uint8_t *tidy = (const uint8_t *)class_name_tidy(name, memory);
    size_t size;
    uint8_t *folded =
        tidy == NULL ? NULL : u8_casefold(tidy, u8_strlen(tidy) + 1, NULL, NULL, NULL, &size);
    char *key = folded == NULL ? NULL : arena_text(memory, (char *)folded);
    memory->failed |= key == NULL;
    free(folded);
    return key;
}

char *name_key(const char *name, arena *memory) {
    /* Tidying would make all bytes that are not UTF-8 alike, and such files must stay apart. */
    if (name != NULL && u8_check((const uint8_t *)name, strlen(name)) != NULL) {
        return arena_text(memory, name);
    }
    return class_name_key(name, memory);
}

char *stem_key(const char *path, arena *memory) {
    if (path == NULL) {
        return NULL;
    }
    const char *backslash = strrchr(basename(path), '\\');
    const char *name = backslash == NULL ? basename(path) : backslash + 1;
    const char *dot = strrchr(name, '.');
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", dot == NULL ? NAME_MAX : (int)(dot - name), name);
    return name_key(stem, memory);
}

pare_status text_require_utf8(const char *text, const char *path, pare_error *error) {
    if (u8_check((const uint8_t *)text, strlen(text)) != NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has a name that is not UTF-8; save the file as UTF-8", path);
    }
    return PARE_OK;
}

/* Copies the next run of letters, and returns false when there is none. A last capital after small
 * letters is a word of its own, as in CycleGAN's "trainA". */
static bool next_word(const char **rest, char word[WORD_BYTES]) {
    while (**rest != '\0' && !isalpha((unsigned char)**rest)) {
        ++*rest;
    }
    const char *start = *rest;
    while (isalpha((unsigned char)**rest)) {
        ++*rest;
    }
    if (*rest - start > 1 && isupper((unsigned char)(*rest)[-1]) &&
        islower((unsigned char)(*rest)[-2])) {
        --*rest;
    }
    snprintf(word, WORD_BYTES, "%.*s", (int)(*rest - start), start);
    return *rest > start;
}

bool name_has_word(const char *path, const char *const *words) {
    char word[WORD_BYTES];
    for (const char *rest = basename(path); next_word(&rest, word);) {
        for (size_t i = 0; words[i] != NULL; i++) {
            if (strcasecmp(word, words[i]) == 0) {
                return true;
            }
        }
    }
    return false;
}

int split_of_name(const char *name) {
    dataset_split split;
    bool is_known = dataset_split_parse(name, &split, NULL) == PARE_OK;
    return is_known && split < SPLIT_COUNT ? (int)split : SPLIT_COUNT;
}

int split_in_name(const char *path) {
    static const char *const endings[] = {"set", "data", "images"};
    char word[WORD_BYTES];
    for (const char *rest = basename(path); next_word(&rest, word);) {
        for (size_t i = 0; i < ARRAY_COUNT(endings); i++) {
            if (path_has_extension(word, endings[i])) {
                word[strlen(word) - strlen(endings[i])] = '\0';
            }
        }
        if (split_of_name(word) != SPLIT_COUNT) {
            return split_of_name(word);
        }
    }
    return SPLIT_COUNT;
}

static bool next_other_word(const char **rest, char word[WORD_BYTES]) {
    bool has_word = next_word(rest, word);
    while (has_word && split_of_name(word) != SPLIT_COUNT) {
        has_word = next_word(rest, word);
    }
    return has_word;
}

bool names_differ_in_split(const char *a, const char *b) {
    char first[WORD_BYTES];
    char second[WORD_BYTES];
    a = basename(a);
    b = basename(b);
    while (next_other_word(&a, first)) {
        if (!next_other_word(&b, second) || strcasecmp(first, second) != 0) {
            return false;
        }
    }
    return !next_other_word(&b, second);
}
