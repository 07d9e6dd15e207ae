/* What follows the class on a line:
 *     4 numbers             a box: its centre and size
 *     5                     a box, and the confidence or the track of a prediction
 *     6, the last whole     a box, a confidence and a track, as Ultralytics' tracker writes them
 *     6 or more, in pairs   a polygon
 * Six numbers that end in 1 may be the first track, or a triangle that touches the lower edge. The
 * split's other lines decide. */
#include "data/layouts/yolo.h"

#include "data/layouts/data_yaml.h"
#include "formats/text.h"

#include <math.h>
#include <string.h>

#define TRACK_WORD_COUNT 7

/* A line, read in both ways. */
typedef struct yolo_line {
    annotation *notes;
    stored_box as_box;
    stored_box as_polygon;
} yolo_line;

typedef struct yolo_reader {
    bool has_keypoints;
    bool has_tracks;
    bool has_other_lines;
    yolo_line *undecided;
    size_t undecided_count;
} yolo_reader;

pare_status yolo_lines_start(dataset *data, bool has_keypoints, pare_error *error) {
    const yolo_reader reader = {.has_keypoints = has_keypoints};
    data->state = arena_copy(&data->memory, &reader, 1, sizeof reader);
    return data->state == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status yolo_lines_finish(dataset *data, pare_error *error) {
    const yolo_reader *reader = data->state;
    const bool are_tracks = reader->has_tracks || !reader->has_other_lines;
    for (size_t i = 0; i < reader->undecided_count; i++) {
        const yolo_line *line = &reader->undecided[i];
        TRY(annotations_add_box(data, line->notes, are_tracks ? line->as_box : line->as_polygon,
                                error));
    }
    return PARE_OK;
}

/* Without a file of names, classes are called by their numbers. */
static pare_status name_by_number(dataset *data, size_t count, pare_error *error) {
    while (data->book->names.count < count) {
        char name[24];
        int32_t number;
        snprintf(name, sizeof name, "%zu", data->book->names.count);
        TRY(annotations_class(data, name, &number, error));
    }
    return PARE_OK;
}

static pare_status add_line(dataset *data, const yolo_line *line, size_t word_count, double last,
                            pare_error *error) {
    yolo_reader *reader = data->state;
    const bool is_long = word_count >= TRACK_WORD_COUNT && !reader->has_keypoints;
    const bool may_be_track =
        is_long && word_count == TRACK_WORD_COUNT && last >= 1 && last == floor(last);
    if (may_be_track && last == 1) {
        reader->undecided =
            arena_grow(&data->memory, reader->undecided, reader->undecided_count, sizeof *line);
        if (reader->undecided == NULL) {
            return error_out_of_memory(error);
        }
        reader->undecided[reader->undecided_count++] = *line;
        return PARE_OK;
    }
    reader->has_tracks |= may_be_track;
    reader->has_other_lines |= !may_be_track;
    if (!is_long || may_be_track) {
        return annotations_add_box(data, line->notes, line->as_box, error);
    }
    /* A keypoint that is visible is marked 2, which no corner of a polygon can be. */
    const labelled_box *bounds = &line->as_polygon.box;
    if (word_count % 2 == 0 || MAX(bounds->right, bounds->bottom) >= 2) {
        return annotations_drop(data, DROPPED_BOX, error,
                                "'%s', line %d: these %zu numbers are no polygon in shares of "
                                "the sides; keypoints need kpt_shape in data.yaml",
                                line->notes->file, (int)line->as_box.line, word_count);
    }
    return annotations_add_box(data, line->notes, line->as_polygon, error);
}

static pare_status parse_line(dataset *data, annotation *notes, char *text, int number,
                              pare_error *error) {
    double first[5] = {0};
    double value = 0;
    float low[2] = {INFINITY, INFINITY};
    float high[2] = {-INFINITY, -INFINITY};
    size_t count = 0;
    bool is_whole = true;
    for (char *word; (word = strtok_r(text, " \t", &text)) != NULL; count++) {
        is_whole &= text_to_number(word, &value);
        if (count < ARRAY_COUNT(first)) {
            first[count] = value;
        }
        if (count > 0) {
            low[1 - count % 2] = fminf(low[1 - count % 2], (float)value);
            high[1 - count % 2] = fmaxf(high[1 - count % 2], (float)value);
        }
    }
    if (!is_whole || count < 5 || first[0] != floor(first[0])) {
        return annotations_drop(
            data, DROPPED_BOX, error,
            "'%s', line %d: an object is a class's number, a centre and a size, or a polygon",
            notes->file, number);
    }
    const size_t class_count =
        data->book->has_declared_classes ? data->book->names.count : YOLO_CLASS_LIMIT;
    if (first[0] < 0 || first[0] >= (double)class_count) {
        return annotations_drop(data, DROPPED_BOX, error,
                                "'%s', line %d: the classes are 0 to %zu, not %g", notes->file,
                                number, class_count - 1, first[0]);
    }
    const int32_t label = (int32_t)first[0];
    TRY(name_by_number(data, (size_t)label + 1, error));
    const labelled_box box = {(float)(first[1] - first[3] / 2), (float)(first[2] - first[4] / 2),
                              (float)(first[1] + first[3] / 2), (float)(first[2] + first[4] / 2),
                              .label = label};
    const labelled_box bounds = {low[0], low[1], high[0], high[1], .label = label};
    return add_line(data, &(yolo_line){notes, {box, number}, {bounds, number}}, count, value,
                    error);
}

static pare_status parse(dataset *data, annotation *notes, char *text, pare_error *error) {
    notes->width = notes->height = 1;
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        TRY(parse_line(data, notes, line, lines.number, error));
    }
    return PARE_OK;
}

static bool recognizes(char *text) {
    char *words[5];
    double number;
    return split_words(line_reader_next(&(line_reader){.rest = text}), words, 5) >= 5 &&
           text_to_number(words[0], &number) && text_to_number(words[4], &number);
}

const pair_format yolo_format = {
    .extension = ".txt",
    .folder_names = (const char *const[]){"labels", "annotations", NULL},
    .lists_folder = "Main",
    .recognizes = recognizes,
    .may_lack_file = true,
    .parse = parse,
};
