/* The order of the classes. */
#include "compat/tao/tao.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

static pare_status place_names(json_t *map, const char *path, arena *memory, text_list *names,
                               pare_error *error) {
    const size_t count = json_object_size(map);
    *names = (text_list){arena_allocate(memory, count, sizeof *names->items), count};
    size_t placed_count = 0;
    const char *name;
    json_t *number;
    json_object_foreach(map, name, number) {
        const size_t index = json_is_integer(number) ? (size_t)json_integer_value(number) : count;
        if (names->items != NULL && index < count && names->items[index] == NULL) {
            names->items[index] = arena_text(memory, name);
            placed_count++;
        }
    }
    TRY(memory->failed ? error_out_of_memory(error) : PARE_OK);
    return count > 0 && placed_count == count
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE,
                           "'%s' must give each class a number of its own, from 0: {\"cat\": 0, "
                           "\"dog\": 1}",
                           path);
}

pare_status classmap_read(const char *path, arena *memory, text_list *names, pare_error *error) {
    json_t *map;
    TRY(json_read(path, "a class map", &map, error));
    const pare_status status = place_names(map, path, memory, names, error);
    json_decref(map);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

pare_status classes_of(const char *folder, const char *classmap, arena *memory, text_list *names,
                       pare_error *error) {
    if (classmap != NULL) {
        return classmap_read(classmap, memory, names, error);
    }
    dataset *data;
    TRY(dataset_open(folder,
                     &(dataset_options){.split = SPLIT_ALL, .truth = TRUTH_LABEL, .is_quiet = true},
                     &data, error));
    pare_status status = PARE_OK;
    for (size_t i = 0; i < dataset_class_count(data) && status == PARE_OK; i++) {
        status =
            text_list_add(names, arena_text(memory, dataset_class_names(data)[i]), memory, error);
    }
    dataset_free(data);
    if (status == PARE_OK) {
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    }
    return status;
}

pare_status classes_save(const text_list *names, const char *path, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    for (size_t i = 0; i < names->count; i++) {
        fprintf(file.stream, "%s\n", names->items[i]);
    }
    return atomic_file_commit(&file, error);
}
