/* Reads labels files. */
#include "data/labels.h"

#include "base/file.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SYNSET_LENGTH 9

const char *labels_find(const folder_listing *top) {
    static const char *const names[] = {"labels.txt", "LOC_synset_mapping.txt", "synset_words.txt",
                                        "synsets.txt"};
    for (size_t k = 0; k < ARRAY_COUNT(names); k++) {
        for (size_t i = 0; i < top->other_files.count; i++) {
            if (strcasecmp(basename(top->other_files.items[i]), names[k]) == 0) {
                return top->other_files.items[i];
            }
        }
    }
    return NULL;
}

static bool starts_with_synset(const char *line) {
    return line[0] == 'n' && strspn(line + 1, "0123456789") == SYNSET_LENGTH - 1 &&
           strchr(" \t,:", line[SYNSET_LENGTH]) != NULL;
}

static pare_status split_lines(char *text, arena *memory, text_list *lines, pare_error *error) {
    text += text_mark_length(text);
    for (char *line; (line = strsep(&text, "\r\n")) != NULL;) {
        line = text_trim(line);
        if (starts_with_synset(line)) {
            line[SYNSET_LENGTH] = '\0';
        }
        if (*line != '\0') {
            TRY(text_list_add(lines, arena_text(memory, line), memory, error));
        }
    }
    return PARE_OK;
}

pare_status labels_read(const char *path, arena *memory, text_list *names, pare_error *error) {
    uint8_t *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, error));
    const bool is_text = strlen((char *)bytes) == size;
    char *text = text_to_utf8((char *)bytes);
    pare_status status =
        !is_text ? error_set(error, PARE_BAD_FILE, "'%s' is not plain text; save it as UTF-8", path)
        : text == NULL ? error_out_of_memory(error)
                       : split_lines(text, memory, names, error);
    free(text);
    free(bytes);
    return status;
}
