/* KITTI: a line of fifteen fields for each object, with its box in pixels. CVAT and detectors add a
 * score, which is passed over. */
#include "data/layouts/pairs.h"
#include "formats/text.h"

#include <ctype.h>
#include <string.h>

#define FIELD_COUNT 15
#define BOX_FIELD 4

/* Cuts the numbers off a line, which leaves its class, spaces and all. values[0] stays unset.
 * Returns false if the line has another form. */
static bool cut_numbers(char *line, double values[FIELD_COUNT]) {
    double from_end[FIELD_COUNT];
    size_t count = 0;
    for (char *word = line + strlen(line); count < FIELD_COUNT; count++) {
        while (word > line && !isblank((unsigned char)word[-1])) {
            word--;
        }
        if (word == line || !text_to_number(word, &from_end[count])) {
            break;
        }
        *word = '\0';
        word = line + strlen(text_trim(line));
    }
    for (size_t i = 1; i < FIELD_COUNT && i <= count; i++) {
        values[i] = from_end[count - i];
    }
    const char *last_word = strrchr(line, ' ');
    double number;
    return count >= FIELD_COUNT - 1 && (last_word == NULL || !text_to_number(last_word, &number));
}

static pare_status parse_line(dataset *data, annotation *notes, char *line, int number,
                              pare_error *error) {
    double values[FIELD_COUNT] = {0};
    if (!cut_numbers(line, values)) {
        return annotations_drop(data, DROPPED_BOX, error,
                                "'%s', line %d: an object is a class and %d numbers", notes->file,
                                number, FIELD_COUNT - 1);
    }
    for (char *letter = line; *letter != '\0'; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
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
    if (strcmp(line, "dontcare") == 0) {
        item.box.label = LABEL_NONE;
        item.box.is_crowd = true;
    } else {
        TRY(annotations_class(data, line, &item.box.label, error));
    }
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
    char *line = line_reader_next(&(line_reader){.rest = text});
    double values[FIELD_COUNT];
    return cut_numbers(line, values) && !text_to_number(line, &values[0]);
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
