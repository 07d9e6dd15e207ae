/* Reads label files. */
#include "serve/labels.h"

#include "formats/text.h"

#include <stdlib.h>
#include <string.h>

pare_status label_file_read(const char *path, size_t class_count, arena *memory, text_list *names,
                            pare_error *error) {
    char *bytes;
    TRY(text_read(path, &bytes, error));
    char *text = text_to_utf8(bytes);
    free(bytes);
    line_reader lines = {.rest = text == NULL ? NULL : arena_text(memory, text)};
    free(text);
    TRY(lines.rest == NULL ? error_out_of_memory(error) : PARE_OK);
    text_list filled = {0};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        while (names->count + 1 < (size_t)lines.number) {
            TRY(text_list_add(names, "", memory, error));
        }
        TRY(text_list_add(names, line, memory, error));
        TRY(text_list_add(&filled, line, memory, error));
    }
    *names = filled.count == class_count ? filled : *names;
    return PARE_OK;
}

bool label_file_agrees(const text_list *names, const model *subject) {
    bool is_same = names->count == subject->class_count;
    for (size_t i = 0; is_same && i < names->count; i++) {
        /* As a name is when it has been written to such a file and read again. */
        char *line = text_to_printable(subject->class_names[i]);
        is_same = line != NULL && strcmp(names->items[i], text_trim(line)) == 0;
        free(line);
    }
    return is_same;
}
