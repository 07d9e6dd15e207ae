/* COCO: one JSON file for each split, with its images, categories and boxes. */
#include "base/cancel.h"
#include "base/file.h"
#include "data/layouts/coco_images.h"
#include "data/layouts/tables.h"
#include "formats/json.h"
#include "formats/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

    /* Sets that were joined may list a class twice, and then it is one. But Roboflow lists a first
     * category for the whole set, often under the name of a real one. That has another
     * supercategory, and keeps its place under a name of its own. */
    name_map owners = {0};
    for (size_t i = 0; i < count; i++) {
        const char *name = class_name_tidy(json_text_at(items[i], "name"), &self->memory);
        if (name == NULL || !name_map_put(&owners, &self->memory, name, &items[i])) {
            return error_out_of_memory(error);
        }
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t id = id_number(items[i], (int64_t)i + 1);
        const char *name = class_name_tidy(json_text_at(items[i], "name"), &self->memory);
        const json_t **owner = name == NULL ? NULL : name_map_get(&owners, name);
        if (owner != NULL &&
            (*name == '\0' || strcmp(json_text_at(*owner, "supercategory"),
                                     json_text_at(items[i], "supercategory")) != 0)) {
            name = arena_format(&self->memory, "%s#%" PRId64, name, id);
        }
        if (name == NULL) {
            return error_out_of_memory(error);
        }
        int32_t number;
        TRY(annotations_class(self->data, name, &number, error));
        book->own_ids[number] = id;
        book->highest_own_id = MAX(book->highest_own_id, id);
        TRY(remember(self, &self->categories, items[i], "category", &book->own_ids[number], error));
    }
    book->has_declared_classes = true;
    return count > 0 ? PARE_OK
                     : error_set(error, PARE_BAD_FILE, "'%s' has no categories", self->path);
}

/* Some tools write numbers as text. */
static bool read_number(const json_t *value, double *out) {
    *out = json_number_value(value);
    return json_is_number(value) ||
           (json_is_string(value) && text_to_number(json_string_value(value), out));
}

/* 0 for what is absent. */
static double number_at(const json_t *item, const char *path) {
    double number;
    return read_number(json_at(item, path), &number) ? number : 0;
}

static pare_status read_images(coco_reader *self, const json_t *list, pare_error *error) {
    text_list paths = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        TRY(text_list_add(&paths, json_text_at(json_array_get(list, i), "file_name"), &self->memory,
                          error));
    }
    TRY(coco_images_locate(self->data, self->path, &paths, error));
    for (size_t i = 0; i < paths.count; i++) {
        const json_t *item = json_array_get(list, i);
        annotation *notes;
        TRY(annotations_add_image(self->data, paths.items[i], self->path, &notes, error));
        notes->id = id_number(item, notes->id);
        notes->width = (float)number_at(item, "width");
        notes->height = (float)number_at(item, "height");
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
    const json_t *numbers = json_object_get(item, "bbox");
    bool has_box = json_array_size(numbers) == ARRAY_COUNT(edges);
    for (size_t i = 0; i < ARRAY_COUNT(edges); i++) {
        has_box &= read_number(json_array_get(numbers, i), &edges[i]);
    }
    if (notes == NULL || category == NULL || !has_box) {
        return annotations_drop(self->data, DROPPED_BOX, error, "'%s', annotation %" PRId64 ": %s",
                                self->path, id,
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
                              .area = (float)number_at(item, "area"),
                              .is_crowd = json_is_true(crowd) || number_at(item, "iscrowd") != 0};
    /* CVAT stores a turned box as it was before the turn. */
    const labelled_box turned = box_turn(box, number_at(item, "attributes.rotation"));
    return annotations_add_box(self->data, notes, (stored_box){turned, .line = id}, error);
}

static pare_status read_tree(coco_reader *self, const json_t *root, pare_error *error) {
    const json_t *boxes = json_object_get(root, "annotations");
    TRY(read_categories(self, json_object_get(root, "categories"), error));
    TRY(read_images(self, json_object_get(root, "images"), error));
    for (size_t i = 0; i < json_array_size(boxes) && !self->data->options.lists_only_images; i++) {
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
    if (status == PARE_OK) {
        status = read_tree(&reader, root, error);
    }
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
