/* Reads labels files. */
#include "data/labels.h"

#include "formats/text.h"

#include <stdlib.h>
#include <string.h>

#define SYNSET_LENGTH 9

const char *labels_find(const folder_listing *top) {
    return PATH_NAMED(&top->other_files, "labels.txt", "LOC_synset_mapping.txt", "synset_words.txt",
                      "synsets.txt");
}

static bool starts_with_synset(const char *line) {
    return line[0] == 'n' && strspn(line + 1, "0123456789") == SYNSET_LENGTH - 1 &&
           strchr(" \t,:", line[SYNSET_LENGTH]) != NULL;
}

pare_status labels_read(const char *path, arena *memory, text_list *names, pare_error *error) {
    char *bytes;
    TRY(text_read(path, &bytes, error));
    char *text = text_to_utf8(bytes);
    pare_status status = text == NULL ? error_out_of_memory(error) : PARE_OK;
    line_reader lines = {.rest = text};
    for (char *line; status == PARE_OK && (line = line_reader_next(&lines)) != NULL;) {
        if (starts_with_synset(line)) {
            line[SYNSET_LENGTH] = '\0';
        }
        status = text_list_add(names, arena_text(memory, line), memory, error);
    }
    free(text);
    free(bytes);
    return status;
}
