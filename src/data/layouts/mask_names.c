/* Reads, at the top of the data or in a split's folder:
 *     labelmap.txt     CVAT's "name:r,g,b:parts:actions"
 *     class_dict.csv   "name,r,g,b", as CamVid comes from Kaggle
 *     _classes.csv     Roboflow's "value,name"
 *     classes.txt and its like, with a name on each line; or else data.yaml */
#include "data/layouts/masks.h"

#include "base/file.h"
#include "data/labels.h"
#include "data/layouts/data_yaml.h"
#include "formats/csv.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define VALUE_COUNT (MASK_IGNORED + 1)
#define FILE_NAMES                                                                                 \
    "labelmap.txt", "class_dict.csv", "_classes.csv", "classes.txt", "class_names.txt", "labels.txt"

static const char *const voc_classes[] = {
    "background", "aeroplane", "bicycle",     "bird",  "boat",        "bottle", "bus",
    "car",        "cat",       "chair",       "cow",   "diningtable", "dog",    "horse",
    "motorbike",  "person",    "pottedplant", "sheep", "sofa",        "train",  "tvmonitor"};

/* Labelling tools borrow its layout for classes of their own. */
static bool is_pascal_voc(const folder_listing *top) {
    char path[PATH_MAX];
    return strcasestr(basename(top->path), "VOC20") != NULL ||
           (path_format(path, NULL, "%s/ImageSets/Main/aeroplane_train.txt", top->path) ==
                PARE_OK &&
            path_exists(path));
}

static bool read_byte(const char *text, uint32_t *out) {
    double number;
    if (!text_to_number(text, &number) || number < 0 || number > UINT8_MAX) {
        return false;
    }
    *out = (uint32_t)number;
    return *out == number;
}

static bool read_colour(char *const cells[3], uint32_t *out) {
    uint32_t red;
    uint32_t green;
    uint32_t blue;
    if (!read_byte(cells[0], &red) || !read_byte(cells[1], &green) || !read_byte(cells[2], &blue)) {
        return false;
    }
    *out = red << 16 | green << 8 | blue;
    return true;
}

/* What one line of a table says. A heading or a comment has no name. */
typedef struct named_value {
    const char *name;
    uint32_t value;
    uint32_t colour;
    bool has_colour;
} named_value;

static bool parse_line(const char *path, char *line, bool is_first, named_value *out) {
    char *cells[4];
    if (strcasecmp(basename(path), "labelmap.txt") == 0) {
        char *name = text_trim(strsep(&line, ":"));
        out->name = *name == '#' ? NULL : name;
        out->has_colour = line != NULL && csv_split_row(strsep(&line, ":"), ',', cells, 4) == 3 &&
                          read_colour(cells, &out->colour);
        return true;
    }
    const size_t count = csv_split_row(line, line[strcspn(line, ",;\t")], cells, 4);
    if (count == 4 && read_colour(cells + 1, &out->colour)) {
        out->name = cells[0];
        out->has_colour = true;
    } else if (count >= 2 && read_byte(cells[0], &out->value)) {
        out->name = cells[1];
    }
    return out->name != NULL || is_first;
}

static pare_status parse_table(const char *path, char *text, arena *memory, mask_names *out,
                               pare_error *error) {
    TRY(text_require_utf8(text, path, error));
    uint32_t *colours = out->colours = arena_allocate(memory, VALUE_COUNT, sizeof *colours);
    if (colours == NULL) {
        return error_out_of_memory(error);
    }
    line_reader lines = {.rest = text};
    bool is_first = true;
    for (char *line; (line = line_reader_next(&lines)) != NULL; is_first = false) {
        named_value row = {.value = (uint32_t)out->names.count};
        if (csv_row_is_empty(line)) {
            continue;
        }
        const bool is_row = parse_line(path, line, is_first, &row);
        const bool is_unlike_others =
            row.name != NULL && out->names.count > 0 && row.has_colour != (out->colours != NULL);
        if (!is_row || is_unlike_others) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s', line %d: each row must be a value from 0 to 255 and a name, or "
                             "else each a name with its red, green and blue",
                             path, lines.number);
        }
        if (row.name == NULL) {
            continue;
        }
        while (out->names.count <= row.value) {
            TRY(text_list_add(&out->names, "", memory, error));
        }
        out->names.items[row.value] = class_name_tidy(row.name, memory);
        colours[MIN(row.value, MASK_IGNORED)] = row.colour;
        out->colours = row.has_colour ? out->colours : NULL;
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status read_file(const char *path, arena *memory, mask_names *out, pare_error *error) {
    if (path_is_yaml(path)) {
        data_yaml yaml;
        TRY(data_yaml_read(path, memory, &yaml, error));
        return data_yaml_names(&yaml, memory, &out->names, error);
    }
    if (!path_has_extension(path, ".csv") && strcasecmp(basename(path), "labelmap.txt") != 0) {
        return labels_read(path, memory, &out->names, error);
    }
    char *text;
    TRY(text_read(path, &text, error));
    const pare_status status = parse_table(path, text, memory, out, error);
    free(text);
    return status;
}

/* Beside the split's images, or in the folder that holds both those and the masks. */
static pare_status find_in_split(dataset *data, const split_source *source, const char **path,
                                 pare_error *error) {
    if (source->images == NULL || source->images == data->top->path) {
        return PARE_OK;
    }
    const char *folders[] = {source->images, path_folder(source->images, &data->memory)};
    static const char *const names[] = {FILE_NAMES};
    for (size_t i = 0; i < ARRAY_COUNT(folders) * ARRAY_COUNT(names) && *path == NULL; i++) {
        const char *file = path_join(folders[i / ARRAY_COUNT(names)], names[i % ARRAY_COUNT(names)],
                                     &data->memory);
        if (file == NULL) {
            return error_out_of_memory(error);
        }
        *path = path_exists(file) ? file : NULL;
    }
    return PARE_OK;
}

pare_status mask_names_read(dataset *data, const split_source *source, mask_names *out,
                            pare_error *error) {
    const char *path = PATH_NAMED(&data->top->other_files, FILE_NAMES);
    *out = (mask_names){.is_shared = path != NULL};
    if (path == NULL) {
        TRY(find_in_split(data, source, &path, error));
    }
    for (int split = 0; split < SPLIT_COUNT && path == NULL; split++) {
        TRY(find_in_split(data, &data->sources[split], &path, error));
    }
    if (path != NULL) {
        TRY(read_file(path, &data->memory, out, error));
    } else if (is_pascal_voc(data->top)) {
        out->names = (text_list){(const char **)voc_classes, ARRAY_COUNT(voc_classes)};
    } else {
        TRY(data_yaml_find(data->top, &data->memory, &path, error));
        TRY(path == NULL ? PARE_OK : read_file(path, &data->memory, out, error));
    }
    if (out->names.count > VALUE_COUNT) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' names %zu classes; masks hold %d", path,
                         out->names.count, MASK_IGNORED);
    }
    return PARE_OK;
}
