/* The columns of such a table are known by their headings. */
#include "data/layouts/doubts.h"

#include "base/file.h"
#include "base/name_map.h"
#include "data/names.h"
#include "formats/csv.h"
#include "formats/json.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>

#define COLUMN_LIMIT 32

/* The rows that are read. */
#define ROW_LIMIT 200000

static const char *const class_words[] = {"label",     "labels", "class",   "classes",
                                          "category",  "target", "species", "breed",
                                          "diagnosis", "dx",     "ClassId", NULL};
static const char *const image_words[] = {"image", "img",      "file",      "filename",
                                          "path",  "filepath", "filepaths", "ImageId",
                                          "name",  "id",       NULL};

/* In the index, for a name that is in several rows, and so tells nothing of any one image. */
static char repeated[] = "";

/* The first column but `taken` whose heading has the earliest of the words; or COLUMN_LIMIT. */
static size_t find_column(char *const *headings, size_t count, const char *const *words,
                          size_t taken) {
    for (; *words != NULL; words++) {
        for (size_t i = 0; i < count; i++) {
            if (i != taken && name_has_word(headings[i], (const char *const[]){*words, NULL})) {
                return i;
            }
        }
    }
    return COLUMN_LIMIT;
}

static void index_row(const char *image_path, const char *class_name, arena *memory,
                      name_map *by_stem) {
    const char *stem = stem_key(image_path, memory);
    if (stem != NULL) {
        name_map_put(by_stem, memory, stem,
                     name_map_get(by_stem, stem) == NULL ? (void *)class_name : repeated);
    }
}

/* Hugging Face's metadata.jsonl has an object on each line, whose keys serve as the headings. */
static void index_json_lines(char *text, arena *memory, name_map *by_stem) {
    line_reader lines = {.rest = text};
    for (char *line; lines.number < ROW_LIMIT && (line = line_reader_next(&lines)) != NULL;) {
        json_t *row = NULL;
        memory->failed |= json_parse(line, strlen(line), 0, &row, NULL) == PARE_OUT_OF_MEMORY;
        const json_t *name = NULL;
        for (const char *const *word = class_words; *word != NULL && name == NULL; word++) {
            name = json_object_get(row, *word);
        }
        if (json_is_string(name) || json_is_number(name)) {
            index_row(json_text_at(row, "file_name"),
                      arena_text(memory, json_scalar_text(name, memory)), memory, by_stem);
        }
        json_decref(row);
    }
}

static void index_classes(char *text, arena *memory, name_map *by_stem) {
    char *cells[COLUMN_LIMIT];
    line_reader lines = {.rest = text};
    char *line = line_reader_next(&lines);
    if (line == NULL) {
        return;
    }
    const char separator = line[strcspn(line, ",;\t")];
    const size_t count = csv_split_row(line, separator, cells, COLUMN_LIMIT);
    const size_t class_column = find_column(cells, count, class_words, COLUMN_LIMIT);
    const size_t image_column = find_column(cells, count, image_words, class_column);
    const size_t last_column = MAX(class_column, image_column);
    while (last_column < COLUMN_LIMIT && lines.number < ROW_LIMIT &&
           (line = line_reader_next(&lines)) != NULL) {
        if (csv_split_row(line, separator, cells, COLUMN_LIMIT) > last_column) {
            index_row(cells[image_column], cells[class_column], memory, by_stem);
        }
    }
}

/* The table must name most of the images, as a few names may be those of another split too. */
static bool is_mixed(const text_list *images, const name_map *by_stem, arena *memory) {
    const char *previous = NULL;
    size_t count = 0;
    size_t change_count = 0;
    for (size_t i = 0; i < images->count; i++) {
        const char *stem = stem_key(images->items[i], memory);
        const char *name = stem == NULL ? NULL : name_map_get(by_stem, stem);
        if (name != NULL && name != repeated) {
            change_count += previous != NULL && strcmp(name, previous) != 0;
            previous = name;
            count++;
        }
    }
    return change_count > 0 && 2 * count > images->count;
}

pare_status label_table_find_mixed(const char *path, const folder_listing *folders,
                                   size_t folder_count, const char **out, pare_error *error) {
    *out = NULL;
    char *text;
    const bool is_json = path_has_extension(path, ".jsonl");
    if ((!is_json && !path_has_extension(path, ".csv") && !path_has_extension(path, ".tsv")) ||
        text_read(path, &text, NULL) != PARE_OK) {
        return PARE_OK;
    }
    arena memory = {0};
    name_map by_stem = {0};
    if (is_json) {
        index_json_lines(text, &memory, &by_stem);
    } else {
        index_classes(text, &memory, &by_stem);
    }
    for (size_t i = 0; i < folder_count && by_stem.count > 0 && *out == NULL; i++) {
        *out = is_mixed(&folders[i].images, &by_stem, &memory) ? folders[i].path : NULL;
    }
    const pare_status status = memory.failed ? error_out_of_memory(error) : PARE_OK;
    arena_release(&memory);
    free(text);
    return status;
}
