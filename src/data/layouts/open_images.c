/* Open Images: a CSV file for each split, with a row for each box, in shares of the sides. People
 * download the whole table and some of the images, so rows for absent images are no problem. */
#include "base/cancel.h"
#include "base/file.h"
#include "data/layouts/tables.h"
#include "formats/csv.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COLUMN_LIMIT 32

/* All but the last are required. */
enum {
    IMAGE_ID,
    LABEL_NAME,
    X_MIN,
    Y_MIN,
    X_MAX,
    Y_MAX,
    IS_GROUP,
    FIELD_COUNT
};

static const char *const headings[FIELD_COUNT] = {"ImageID", "LabelName", "XMin",     "YMin",
                                                  "XMax",    "YMax",      "IsGroupOf"};

typedef struct table_reader {
    dataset *data;
    const char *path;
    arena memory;
    name_map images;        /* By stem. */
    name_map display_names; /* By LabelName. */
    size_t columns[FIELD_COUNT];
    char separator;
} table_reader;

typedef struct listed_image {
    const char *path;
    annotation *notes; /* NULL until it has a row. */
} listed_image;

/* Spreadsheets save tabs too, and in much of Europe semicolons and decimal commas. */
static char separator_of(const char *text) {
    return text[strcspn(text, ",;\t")];
}

static pare_status read_names(table_reader *self, const char *path, pare_error *error) {
    char *text;
    TRY(text_read(path, &text, error));
    line_reader lines = {.rest = arena_text(&self->memory, text)};
    free(text);
    for (char *line; lines.rest != NULL && (line = line_reader_next(&lines)) != NULL;) {
        char *cells[2];
        if (csv_split_row(line, separator_of(line), cells, 2) == 2 && *cells[1] != '\0') {
            name_map_put(&self->display_names, &self->memory, cells[0], cells[1]);
        }
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status find_names(table_reader *self, pare_error *error) {
    folder_listing listings[2] = {*self->data->top};
    const char *own =
        arena_format(&self->memory, "%.*s", (int)(basename(self->path) - self->path), self->path);
    TRY(own == NULL ? error_out_of_memory(error)
                    : folder_list(own, &self->memory, &listings[1], error));
    for (size_t k = 0; k < ARRAY_COUNT(listings); k++) {
        for (size_t i = 0; i < listings[k].other_files.count; i++) {
            if (strcasestr(basename(listings[k].other_files.items[i]), "class-descriptions") !=
                NULL) {
                return read_names(self, listings[k].other_files.items[i], error);
            }
        }
    }
    return PARE_OK;
}

/* The split that the last such part of a path beneath the top names, or SPLIT_COUNT. */
static int split_on_path(const table_reader *self, const char *path) {
    char beneath[PATH_MAX];
    snprintf(beneath, sizeof beneath, "%s", path + strlen(self->data->top->path));
    int split = SPLIT_COUNT;
    for (char *rest = beneath, *part; (part = strtok_r(rest, "/", &rest)) != NULL;) {
        split = split_in_name(part) == SPLIT_COUNT ? split : split_in_name(part);
    }
    return split;
}

/* Of images with one name, that of the table's own split counts. */
static pare_status find_images(table_reader *self, pare_error *error) {
    text_list paths = {0};
    TRY(folder_find_images(self->data->top->path, SIZE_MAX, &self->memory, &paths, error));
    for (size_t i = 0; i < paths.count; i++) {
        const char *stem = stem_key(paths.items[i], &self->memory);
        if (stem != NULL && name_map_get(&self->images, stem) != NULL &&
            split_on_path(self, paths.items[i]) != split_on_path(self, self->path)) {
            continue;
        }
        listed_image *item =
            arena_copy(&self->memory, &(listed_image){paths.items[i], NULL}, 1, sizeof *item);
        if (stem == NULL || item == NULL ||
            !name_map_put(&self->images, &self->memory, stem, item)) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status read_heading(table_reader *self, char *line, pare_error *error) {
    char *cells[COLUMN_LIMIT];
    self->separator = separator_of(line == NULL ? "" : line);
    const size_t count =
        line == NULL ? 0 : csv_split_row(line, self->separator, cells, COLUMN_LIMIT);
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        self->columns[field] = COLUMN_LIMIT;
        for (size_t i = 0; i < count; i++) {
            self->columns[field] =
                strcasecmp(cells[i], headings[field]) == 0 ? i : self->columns[field];
        }
        if (self->columns[field] == COLUMN_LIMIT && field != IS_GROUP) {
            return error_set(error, PARE_BAD_FILE, "'%s' has no column %s", self->path,
                             headings[field]);
        }
    }
    return PARE_OK;
}

static pare_status read_row(table_reader *self, char *line, int number, pare_error *error) {
    char *cells[COLUMN_LIMIT];
    const size_t count = csv_split_row(line, self->separator, cells, COLUMN_LIMIT);
    char *fields[FIELD_COUNT];
    double values[FIELD_COUNT] = {0};
    bool is_whole = true;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        fields[i] = self->columns[i] < count ? cells[self->columns[i]] : line + strlen(line);
        char *comma = i < X_MIN ? NULL : strchr(fields[i], ',');
        if (comma != NULL) {
            *comma = '.';
        }
        is_whole &=
            i < X_MIN ? *fields[i] != '\0' : text_to_number(fields[i], &values[i]) || i == IS_GROUP;
    }
    if (!is_whole) {
        return annotations_drop(self->data, DROPPED_BOX, error,
                                "'%s', line %d: the row lacks its image, its label or an edge",
                                self->path, number);
    }
    /* The table has millions of rows, and its own ids are their keys, so most need no other. */
    const char *id = fields[IMAGE_ID];
    if (id[strspn(id, "0123456789abcdef")] != '\0') {
        id = name_key(id, &self->memory);
    }
    if (id == NULL) {
        return error_out_of_memory(error);
    }
    listed_image *found = name_map_get(&self->images, id);
    if (found == NULL) {
        return PARE_OK;
    }
    if (found->notes == NULL) {
        TRY(annotations_add_image(self->data, arena_text(&self->data->memory, found->path),
                                  self->path, &found->notes, error));
        found->notes->width = found->notes->height = 1;
    }
    const char *name = name_map_get(&self->display_names, fields[LABEL_NAME]);
    stored_box item = {{(float)values[X_MIN], (float)values[Y_MIN], (float)values[X_MAX],
                        (float)values[Y_MAX], .is_crowd = values[IS_GROUP] == 1},
                       .line = number};
    TRY(annotations_class(self->data, name == NULL ? fields[LABEL_NAME] : name, &item.box.label,
                          error));
    return annotations_add_box(self->data, found->notes, item, error);
}

static pare_status read_table(table_reader *self, char *text, pare_error *error) {
    line_reader lines = {.rest = text};
    TRY(find_names(self, error));
    TRY(find_images(self, error));
    if (strncasecmp(text, "sep=", strlen("sep=")) == 0) {
        line_reader_next(&lines); /* A hint for Excel. */
    }
    TRY(read_heading(self, line_reader_next(&lines), error));
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        TRY(cancel_check(error));
        if (!csv_row_is_empty(line)) {
            TRY(read_row(self, line, lines.number, error));
        }
    }
    return annotations_sort_classes(self->data, error);
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    char *text;
    TRY(text_read(source->labels, &text, error));
    table_reader reader = {.data = data, .path = source->labels};
    const pare_status status = read_table(&reader, text, error);
    arena_release(&reader.memory);
    free(text);
    return status;
}

static const table_format format = {".csv", {"ImageID", "LabelName", "XMin"}, 1024};

const dataset_layout layout_open_images = {
    .name = "Open Images",
    .truth = TRUTH_BOXES,
    .tables = &format,
    .find_splits = tables_find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = annotations_read_boxes,
};
