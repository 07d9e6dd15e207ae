/* Finds annotation files by their content. */
#include "data/layouts/tables.h"

#include "base/file.h"
#include "base/mapped_file.h"

#include <string.h>
#include <strings.h>

static bool is_table(const char *path, const table_format *format) {
    mapped_file file = {0};
    bool has_marks = path_has_extension(path, format->extension) &&
                     mapped_file_open(path, &file, NULL) == PARE_OK && file.size > 0;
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

static pare_status search(dataset *data, const folder_listing *folder, int usual_split,
                          const table_format *format, split_source sources[SPLIT_COUNT],
                          pare_error *error) {
    folder_listing inner = {0};
    const char *inner_path = PATH_NAMED(&folder->folders, "annotations", "labels");
    TRY(inner_path == NULL ? PARE_OK : folder_list(inner_path, &data->memory, &inner, error));
    const text_list *lists[] = {&folder->other_files, &inner.other_files};
    for (size_t k = 0; k < ARRAY_COUNT(lists); k++) {
        for (size_t i = 0; i < lists[k]->count; i++) {
            const char *path = lists[k]->items[i];
            const int split =
                split_in_name(path) == SPLIT_COUNT ? usual_split : split_in_name(path);
            const char *rival = sources[split].labels;
            if ((rival != NULL && is_second_choice(path) && !is_second_choice(rival)) ||
                !is_table(path, format)) {
                continue;
            }
            if (rival != NULL && is_second_choice(rival) == is_second_choice(path)) {
                return error_set(error, PARE_BAD_FILE,
                                 "'%s' and '%s' both annotate the %s split; move one of them away",
                                 sources[split].labels, path, dataset_split_name(split));
            }
            sources[split] = (split_source){data->top->path, path, NULL};
        }
    }
    return PARE_OK;
}

pare_status tables_find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    const table_format *format = data->layout->tables;
    TRY(search(data, top, split_of_name(basename(top->path)) % SPLIT_COUNT, format, sources,
               error));
    bool is_at_top[SPLIT_COUNT];
    for (int split = 0; split < SPLIT_COUNT; split++) {
        is_at_top[split] = sources[split].images != NULL;
    }
    for (size_t i = 0; i < top->folders.count; i++) {
        const int split = split_in_name(top->folders.items[i]);
        if (split != SPLIT_COUNT && !is_at_top[split]) {
            folder_listing own;
            TRY(folder_list(top->folders.items[i], &data->memory, &own, error));
            TRY(search(data, &own, split, format, sources, error));
        }
    }
    return PARE_OK;
}
