/* Finds annotation files by their content. */
#include "data/layouts/tables.h"

#include "base/file.h"
#include "base/mapped_file.h"

#include <string.h>
#include <strings.h>

static bool is_table(const char *path, const table_format *format) {
    mapped_file file = {0};
    bool has_marks = mapped_file_open(path, &file, NULL) == PARE_OK && file.size > 0;
    /* People retype a table's headings, in any case. */
    char start[1024] = "";
    if (has_marks) {
        memcpy(start, file.data, MIN(file.size, sizeof start - 1));
    }
    for (size_t i = 0; i < ARRAY_COUNT(format->marks) && has_marks && format->marks[i] != NULL;
         i++) {
        has_marks = strcasestr(start, format->marks[i]) != NULL ||
                    memmem(file.data, MIN(file.size, format->searched_bytes), format->marks[i],
                           strlen(format->marks[i])) != NULL;
    }
    mapped_file_release(&file);
    return has_marks;
}

/* COCO's files of keypoints have the boxes of people only, so any other file is preferred. */
static bool is_second_choice(const char *path) {
    return strcasestr(basename(path), "keypoints") != NULL;
}

typedef struct table_search {
    dataset *data;
    split_source *sources;
    text_list others[SPLIT_COUNT]; /* Files with the right extension and the wrong content. */
} table_search;

static pare_status offer(table_search *self, const char *path, int split, pare_error *error) {
    const table_format *format = self->data->layout->tables;
    const char *rival = self->sources[split].labels;
    if (!path_has_extension(path, format->extension) ||
        (rival != NULL && is_second_choice(path) && !is_second_choice(rival))) {
        return PARE_OK;
    }
    if (!is_table(path, format)) {
        return text_list_add(&self->others[split], path, &self->data->memory, error);
    }
    if (rival != NULL && is_second_choice(rival) == is_second_choice(path)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' and '%s' both annotate the %s split; move one of them away", rival,
                         path, dataset_split_name(split));
    }
    self->sources[split] = (split_source){self->data->top->path, path, NULL};
    return PARE_OK;
}

static pare_status search(table_search *self, const folder_listing *folder, int usual_split,
                          pare_error *error) {
    folder_listing inner = {0};
    const char *inner_path = PATH_NAMED(&folder->folders, "annotations", "labels");
    if (inner_path != NULL) {
        TRY(folder_list(inner_path, &self->data->memory, &inner, error));
    }
    const text_list *lists[] = {&folder->other_files, &inner.other_files};
    for (size_t k = 0; k < ARRAY_COUNT(lists); k++) {
        for (size_t i = 0; i < lists[k]->count; i++) {
            const int split = split_in_name(lists[k]->items[i]);
            TRY(offer(self, lists[k]->items[i], split == SPLIT_COUNT ? usual_split : split, error));
        }
    }
    return PARE_OK;
}

/* A damaged file must not just take its split away. That of test may well have no annotations. */
static pare_status refuse_damaged(const table_search *self, int split, int sound_split,
                                  pare_error *error) {
    const char *sound = self->sources[sound_split].labels;
    const text_list *others = &self->others[split];
    for (size_t i = 0; i < others->count && sound != NULL; i++) {
        if (self->sources[split].labels == NULL && names_differ_in_split(others->items[i], sound)) {
            const char *const *marks = self->data->layout->tables->marks;
            return error_set(error, PARE_BAD_FILE,
                             "'%s' lacks one of %s, %s and %s, which '%s' has; mend it, or move it "
                             "away",
                             others->items[i], marks[0], marks[1], marks[2], sound);
        }
    }
    return PARE_OK;
}

pare_status tables_find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    table_search found = {.data = data, .sources = sources};
    TRY(search(&found, top, split_of_name(basename(top->path)) % SPLIT_COUNT, error));
    bool is_at_top[SPLIT_COUNT];
    for (int split = 0; split < SPLIT_COUNT; split++) {
        is_at_top[split] = sources[split].images != NULL;
    }
    for (size_t i = 0; i < top->folders.count; i++) {
        const int split = split_in_name(top->folders.items[i]);
        if (split != SPLIT_COUNT && !is_at_top[split]) {
            folder_listing own;
            TRY(folder_list(top->folders.items[i], &data->memory, &own, error));
            TRY(search(&found, &own, split, error));
        }
    }
    TRY(refuse_damaged(&found, SPLIT_TRAIN, SPLIT_VAL, error));
    return refuse_damaged(&found, SPLIT_VAL, SPLIT_TRAIN, error);
}
