/* COCO: one JSON file for each split, with its images, categories and boxes. */
#include "base/cancel.h"
#include "base/file.h"
#include "data/layouts/tables.h"
#include "formats/json.h"
#include "formats/text.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

/* The images that are looked for, to find the folder of all. */
#define PROBE_COUNT 20

typedef struct coco_reader {
    dataset *data;
    const char *path;
    arena memory;
    name_map images;     /* By id. */
    name_map categories; /* By id: the place in the book's ids. */
} coco_reader;

static char *after_text(char *quote) {
    for (quote++; *quote != '\0' && *quote != '"'; quote++) {
        quote += quote[0] == '\\' && quote[1] != '\0';
    }
    return quote + (*quote != '\0');
}

/* Empties the list that starts here but for its line breaks, by which errors are found. Returns
 * where its end is. */
static char *copy_emptied_list(char *list, char **out) {
    *(*out)++ = *list;
    for (int depth = 1;;) {
        list += 1 + strcspn(list + 1, "[]\"\n");
        while (*list == '"') {
            list = after_text(list);
            list += strcspn(list, "[]\"\n");
        }
        depth += (*list == '[') - (*list == ']');
        if (depth == 0 || *list == '\0') {
            return list;
        }
        if (*list == '\n') {
            *(*out)++ = '\n';
        }
    }
}

/* Polygons are nine tenths of such a file, and would take as much of its time and memory. */
static void drop_polygons(char *text) {
    static const char key[] = "\"segmentation\"";
    char *out = text;
    for (char *quote; (quote = strchr(text, '"')) != NULL;) {
        const bool is_key = strncmp(quote, key, strlen(key)) == 0;
        char *end = after_text(quote);
        end += strspn(end, ": \t\r\n");
        memmove(out, text, (size_t)(end - text));
        out += end - text;
        text = is_key && *end == '[' ? copy_emptied_list(end, &out) : end;
    }
    memmove(out, text, strlen(text) + 1);
}

/* Some tools write ids as text, or as reals. */
static const char *id_text(const json_t *id, char text[32]) {
    snprintf(text, 32, "%.0f", json_number_value(id));
    if (json_is_integer(id)) {
        snprintf(text, 32, "%lld", json_integer_value(id));
    }
    return json_is_number(id) ? text : json_is_string(id) ? json_string_value(id) : "";
}

static pare_status remember(coco_reader *self, name_map *map, const json_t *item, const char *kind,
                            void *value, pare_error *error) {
    char buffer[32];
    const char *id = arena_text(&self->memory, id_text(json_object_get(item, "id"), buffer));
    if (id != NULL && (*id == '\0' || name_map_get(map, id) != NULL)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s': each %s needs an id of its own, and '%s' is none", self->path, kind,
                         id);
    }
    return id != NULL && name_map_put(map, &self->memory, id, value) ? PARE_OK
                                                                     : error_out_of_memory(error);
}

static int64_t id_number(const json_t *item, int64_t fallback) {
    char buffer[32];
    char *end;
    const char *text = id_text(json_object_get(item, "id"), buffer);
    const long long number = strtoll(text, &end, 10);
    return *text != '\0' && *end == '\0' && number < INT64_MAX / 2 ? number : fallback;
}

static int compare_ids(const void *a, const void *b) {
    const int64_t first = id_number(*(const json_t *const *)a, 0);
    const int64_t second = id_number(*(const json_t *const *)b, 0);
    return (first > second) - (first < second);
}

static pare_status read_categories(coco_reader *self, const json_t *list, pare_error *error) {
    annotation_book *book = self->data->book;
    arena *memory = &self->data->memory;
    const size_t count = json_array_size(list);
    const json_t **items = arena_allocate(&self->memory, count, sizeof(json_t *));
    book->own_ids = arena_allocate(memory, count, sizeof *book->own_ids);
    if (items == NULL || book->own_ids == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = json_array_get(list, i);
    }
    qsort(items, count, sizeof(json_t *), compare_ids);

    /* Roboflow lists a first category for the whole set, often under the name of a real one. */
    name_map owners = {0};
    for (size_t i = 0; i < count; i++) {
        name_map_put(&owners, &self->memory, json_text_at(items[i], "name"), &items[i]);
    }
    for (size_t i = 0; i < count; i++) {
        book->own_ids[i] = id_number(items[i], (int64_t)i + 1);
        const char *name = json_text_at(items[i], "name");
        if (*name == '\0' || name_map_get(&owners, name) != &items[i]) {
            name = arena_format(&self->memory, "%s#%" PRId64, name, book->own_ids[i]);
        }
        if (name == NULL) {
            return error_out_of_memory(error);
        }
        int32_t number;
        TRY(annotations_class(self->data, name, &number, error));
        TRY(remember(self, &self->categories, items[i], "category", &book->own_ids[number], error));
    }
    book->has_all_classes = true;
    return count > 0 ? PARE_OK
                     : error_set(error, PARE_BAD_FILE, "'%s' has no categories", self->path);
}

/* Of a whole path from its maker's machine, only the name is of use. */
static const char *image_path(const char *folder, const json_t *item, arena *memory) {
    const char *name = json_text_at(item, "file_name");
    const bool is_whole = name[0] == '/' || (name[0] != '\0' && name[1] == ':');
    while (is_whole && strpbrk(name, "/\\") != NULL) {
        name = strpbrk(name, "/\\") + 1;
    }
    char *path = arena_format(memory, "%s/%s", folder, name);
    for (char *letter = path; letter != NULL && (letter = strchr(letter + 1, '\\')) != NULL;) {
        *letter = letter - path > (ptrdiff_t)strlen(folder) ? '/' : *letter;
    }
    return path;
}

/* The likely folders come first, since splits may use the same names. */
static pare_status list_candidates(coco_reader *self, text_list *folders, pare_error *error) {
    const folder_listing *top = self->data->top;
    char *own = arena_text(&self->memory, self->path);
    TRY(text_list_add(folders, own == NULL ? NULL : dirname(own), &self->memory, error));
    TRY(text_list_add(folders, arena_format(&self->memory, "%s/images", folders->items[0]),
                      &self->memory, error));
    folder_listing inner = {0};
    const char *images = PATH_NAMED(&top->folders, "images");
    TRY(images == NULL ? PARE_OK : folder_list(images, &self->memory, &inner, error));
    const text_list *lists[] = {&top->folders, &inner.folders};
    for (size_t k = 0; k < 2 * ARRAY_COUNT(lists); k++) {
        for (size_t i = 0; i < lists[k % 2]->count; i++) {
            const char *folder = lists[k % 2]->items[i];
            if ((split_in_name(folder) == split_in_name(self->path)) == (k < 2)) {
                TRY(text_list_add(folders, folder, &self->memory, error));
                TRY(text_list_add(folders, arena_format(&self->memory, "%s/images", folder),
                                  &self->memory, error));
            }
        }
    }
    return text_list_add(folders, top->path, &self->memory, error);
}

static pare_status find_folder(coco_reader *self, const json_t *list, const char **out,
                               pare_error *error) {
    text_list folders = {0};
    TRY(list_candidates(self, &folders, error));
    *out = self->data->top->path;
    for (size_t k = 0, most = 0; k < folders.count; k++) {
        size_t found = 0;
        for (size_t i = 0; i < json_array_size(list);
             i += json_array_size(list) / PROBE_COUNT + 1) {
            const char *path = image_path(folders.items[k], json_array_get(list, i), &self->memory);
            found += path != NULL && path_exists(path);
        }
        *out = found > most ? folders.items[k] : *out;
        most = MAX(most, found);
    }
    return PARE_OK;
}

static pare_status read_images(coco_reader *self, const json_t *list, pare_error *error) {
    const char *folder;
    TRY(find_folder(self, list, &folder, error));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        annotation *notes;
        TRY(annotations_add_image(self->data, image_path(folder, item, &self->data->memory),
                                  self->path, &notes, error));
        notes->id = id_number(item, notes->id);
        notes->width = (float)json_number_at(item, "width");
        notes->height = (float)json_number_at(item, "height");
        TRY(remember(self, &self->images, item, "image", notes, error));
    }
    return PARE_OK;
}

static pare_status read_box(coco_reader *self, const json_t *item, size_t index,
                            pare_error *error) {
    char buffer[32];
    annotation *notes =
        name_map_get(&self->images, id_text(json_object_get(item, "image_id"), buffer));
    const int64_t *category =
        name_map_get(&self->categories, id_text(json_object_get(item, "category_id"), buffer));
    const int64_t id = id_number(item, (int64_t)index + 1);
    double edges[4];
    const bool has_box = json_unpack(json_object_get(item, "bbox"), "[F, F, F, F]", &edges[0],
                                     &edges[1], &edges[2], &edges[3]) == 0;
    if (notes == NULL || category == NULL || !has_box) {
        return annotations_report(self->data, error, "'%s', annotation %" PRId64 ": %s", self->path,
                                  id,
                                  notes == NULL      ? "its image_id is no image's"
                                  : category == NULL ? "its category_id is no category's"
                                                     : "its bbox is not four numbers");
    }
    const json_t *crowd = json_object_get(item, "iscrowd");
    const labelled_box box = {(float)edges[0],
                              (float)edges[1],
                              (float)(edges[0] + edges[2]),
                              (float)(edges[1] + edges[3]),
                              (int32_t)(category - self->data->book->own_ids),
                              .area = (float)json_number_at(item, "area"),
                              .is_crowd = json_is_true(crowd) || json_number_value(crowd) != 0};
    return annotations_add_box(self->data, notes, (stored_box){box, .line = id}, error);
}

static pare_status read_tree(coco_reader *self, const json_t *root, pare_error *error) {
    const json_t *boxes = json_object_get(root, "annotations");
    TRY(read_categories(self, json_object_get(root, "categories"), error));
    TRY(read_images(self, json_object_get(root, "images"), error));
    for (size_t i = 0; i < json_array_size(boxes); i++) {
        TRY(cancel_check(error));
        TRY(read_box(self, json_array_get(boxes, i), i, error));
    }
    return PARE_OK;
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    data->book->place_word = "annotation";
    char *text;
    TRY(text_read(source->labels, &text, error));
    drop_polygons(text);
    json_t *root;
    pare_status status = json_parse_file(source->labels, "JSON", text, strlen(text), &root, error);
    free(text);
    coco_reader reader = {.data = data, .path = source->labels};
    status = status == PARE_OK ? read_tree(&reader, root, error) : status;
    arena_release(&reader.memory);
    json_decref(root);
    return status;
}

static const table_format format = {
    ".json", {"\"images\"", "\"annotations\"", "\"categories\""}, SIZE_MAX};

const dataset_layout layout_coco = {
    .name = "COCO",
    .truth = TRUTH_BOXES,
    .tables = &format,
    .find_splits = tables_find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = annotations_read_boxes,
};
