/* Reads labels files. */
#include "data/labels.h"

#include "data/names.h"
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
    char *text;
    TRY(text_read(path, &text, error));
    pare_status status = text_require_utf8(text, path, error);
    line_reader lines = {.rest = text};
    for (char *line; status == PARE_OK && (line = line_reader_next(&lines)) != NULL;) {
        if (starts_with_synset(line)) {
            line[SYNSET_LENGTH] = '\0';
        }
        /* LabelMe's list starts with this name for the value -1, which is no class. */
        const char *name = class_name_tidy(line, memory);
        if (name == NULL || (*name != '\0' && strcmp(name, "__ignore__") != 0)) {
            status = text_list_add(names, name, memory, error);
        }
    }
    free(text);
    return status;
}
