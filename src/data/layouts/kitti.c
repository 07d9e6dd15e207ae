/* KITTI: a line of fifteen fields for each object, with its box in pixels. */
#include "data/layouts/pairs.h"
#include "formats/text.h"

#include <ctype.h>
#include <string.h>

#define FIELD_COUNT 15
#define BOX_FIELD 4

static pare_status parse_line(dataset *data, annotation *notes, char *line, int number,
                              pare_error *error) {
    char *words[FIELD_COUNT];
    double values[FIELD_COUNT] = {0};
    bool is_whole = split_words(line, words, FIELD_COUNT) == FIELD_COUNT;
    for (size_t i = 1; i < FIELD_COUNT && is_whole; i++) {
        is_whole = text_to_number(words[i], &values[i]);
    }
    if (!is_whole) {
        return annotations_report(data, error, "'%s', line %d: an object is a class and %d numbers",
                                  notes->file, number, FIELD_COUNT - 1);
    }
    for (char *letter = words[0]; *letter != '\0'; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    if (strcmp(words[0], "dontcare") == 0) {
        return PARE_OK;
    }
    float *extras = arena_allocate(&data->memory, KITTI_EXTRA_COUNT, sizeof *extras);
    for (size_t i = 0; extras != NULL && i < KITTI_EXTRA_COUNT; i++) {
        extras[i] = (float)values[i + 1 < BOX_FIELD ? i + 1 : i + 5];
    }
    const double *edges = values + BOX_FIELD;
    stored_box item = {{.left = (float)edges[0],
                        .top = (float)edges[1],
                        .right = (float)edges[2],
                        .bottom = (float)edges[3],
                        .extras = extras},
                       number};
    TRY(annotations_class(data, words[0], &item.box.label, error));
    return annotations_add_box(data, notes, item, error);
}

static pare_status parse(dataset *data, annotation *notes, char *text, pare_error *error) {
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        TRY(parse_line(data, notes, line, lines.number, error));
    }
    return PARE_OK;
}

static bool recognizes(char *text) {
    char *words[FIELD_COUNT];
    double number;
    return split_words(line_reader_next(&(line_reader){.rest = text}), words, FIELD_COUNT) >=
               FIELD_COUNT &&
           !text_to_number(words[0], &number) && text_to_number(words[BOX_FIELD], &number);
}

static const pair_format format = {
    .extension = ".txt",
    .folder_names = (const char *const[]){"label_2", "labels", "label", NULL},
    .lists_folder = "Main",
    .recognizes = recognizes,
    .parse = parse,
};

const dataset_layout layout_kitti = {
    .name = "KITTI",
    .truth = TRUTH_BOXES,
    .pairs = &format,
    .find_splits = pairs_find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = pairs_list_named_boxes,
    .read = annotations_read_boxes,
};
