/* Sets a step's earlier outputs aside, and takes them back or drops them. */
#include "workflow/step_folder.h"

#include "base/file.h"
#include "base/name_map.h"
#include "data/folder_files.h"
#include "jobs/files/paths.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define ASIDE_FOLDER "%s/.earlier"

/* The names of the outputs that lie directly in the step's folder. A step that goes on from what
 * it finds in its output looks after that by itself. */
static pare_status list_outputs(const char *folder, step_call *call, text_list *names,
                                pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        const bool is_replaced =
            option->type == OPTION_OUTPUT && !option->is_shared && !call->step->resumes_by_itself;
        for (size_t k = 0; is_replaced && k < call->values[i].count; k++) {
            const char *path;
            char above[PATH_MAX];
            TRY(path_resolve(call->values[i].items[k], &call->memory, &path, error));
            TRY(path_folder_of(path, above, error));
            if (path_exists(path) && path_is_same_file(above, folder)) {
                TRY(text_list_add(names, basename(path), &call->memory, error));
            }
        }
    }
    return PARE_OK;
}

pare_status step_folder_set_aside(const char *folder, step_call *call, pare_error *error) {
    char aside[PATH_MAX];
    text_list names = {0};
    TRY(path_format(aside, error, ASIDE_FOLDER, folder));
    TRY(step_folder_restore(folder, error)); /* What a killed attempt set aside. */
    TRY(list_outputs(folder, call, &names, error));
    const bool writes_folder = call->step->writes_folder != NULL && call->step->writes_folder(call);
    for (size_t i = 0; i < names.count; i++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s/%s", folder, names.items[i]));
        if (writes_folder || path_is_folder(path)) {
            TRY(folder_move_file(folder, names.items[i], aside, error));
        }
    }
    return PARE_OK;
}

static pare_status restore(const char *folder, const char *aside, arena *memory,
                           pare_error *error) {
    folder_listing outputs;
    TRY(folder_list(aside, memory, &outputs, error));
    const text_list *kinds[] = {&outputs.folders, &outputs.other_files};
    for (size_t kind = 0; kind < ARRAY_COUNT(kinds); kind++) {
        for (size_t i = 0; i < kinds[kind]->count; i++) {
            const char *earlier = kinds[kind]->items[i];
            char begun[PATH_MAX];
            TRY(path_format(begun, error, "%s/%s", folder, basename(earlier)));
            TRY(path_remove(begun, error));
            TRY(path_rename(earlier, begun, error));
        }
    }
    rmdir(aside);
    return PARE_OK;
}

pare_status step_folder_restore(const char *folder, pare_error *error) {
    char aside[PATH_MAX];
    TRY(path_format(aside, error, ASIDE_FOLDER, folder));
    arena memory = {0};
    const pare_status status =
        path_exists(aside) ? restore(folder, aside, &memory, error) : PARE_OK;
    arena_release(&memory);
    return status;
}

/* JSON's keys must be UTF-8, which names need not be. NULL when out of memory. */
static const char *key_for(const char *name, arena *memory) {
    json_t *text = json_text(name);
    const char *key = text == NULL ? NULL : arena_text(memory, json_string_value(text));
    json_decref(text);
    return key;
}

static pare_status add_file(json_t *files, const char *name, arena *memory, pare_error *error) {
    const char *key = key_for(name, memory);
    return key != NULL && json_object_set_new(files, key, json_true()) == 0
               ? PARE_OK
               : error_out_of_memory(error);
}

pare_status step_folder_list_files(const char *folder, step_call *call, json_t **files,
                                   pare_error *error) {
    if ((*files = json_object()) == NULL) {
        return error_out_of_memory(error);
    }
    text_list outputs = {0};
    TRY(list_outputs(folder, call, &outputs, error));
    for (size_t i = 0; i < outputs.count; i++) {
        char path[PATH_MAX];
        text_list names = {0};
        TRY(path_format(path, error, "%s/%s", folder, outputs.items[i]));
        if (!path_is_folder(path)) {
            TRY(add_file(*files, outputs.items[i], &call->memory, error));
        }
        TRY(folder_find_files(path, NULL, &call->memory, &names, error));
        for (size_t k = 0; k < names.count; k++) {
            TRY(path_format(path, error, "%s/%s", outputs.items[i], names.items[k]));
            TRY(add_file(*files, path, &call->memory, error));
        }
    }
    return PARE_OK;
}

/* The new file, and each folder on the way to it, gets the mode that the earlier one had. */
static pare_status hand_down_modes(const char *folder, const char *aside, const char *name,
                                   pare_error *error) {
    for (const char *end = name; *end != '\0';) {
        end = strchrnul(end + 1, '/');
        char earlier[PATH_MAX];
        char present[PATH_MAX];
        TRY(path_format(earlier, error, "%s/%.*s", aside, (int)(end - name), name));
        TRY(path_format(present, error, "%s/%.*s", folder, (int)(end - name), name));
        path_take_mode(present, earlier);
    }
    return PARE_OK;
}

pare_status step_folder_drop_earlier(const char *folder, const json_t *earlier_files, arena *memory,
                                     pare_error *error) {
    char aside[PATH_MAX];
    text_list names = {0};
    TRY(path_format(aside, error, ASIDE_FOLDER, folder));
    TRY(folder_find_files(aside, NULL, memory, &names, error));
    text_list foreign = {0};
    for (size_t i = 0; i < names.count; i++) {
        const char *key = key_for(names.items[i], memory);
        TRY(key == NULL ? error_out_of_memory(error) : PARE_OK);
        TRY(hand_down_modes(folder, aside, names.items[i], error));
        if (earlier_files != NULL && json_object_get(earlier_files, key) == NULL) {
            TRY(text_list_add(&foreign, names.items[i], memory, error));
        }
    }
    /* They are linked and not moved, so that the earlier output stays whole until it goes in one
     * rename. */
    for (size_t i = 0; i < foreign.count; i++) {
        char from[PATH_MAX];
        char to[PATH_MAX];
        TRY(path_format(from, error, "%s/%s", aside, foreign.items[i]));
        TRY(path_format(to, error, "%s/%s", folder, foreign.items[i]));
        if (path_exists(to)) {
            return error_set(error, PARE_FAILED,
                             "the step would replace '%s', which it did not write; move it away",
                             to);
        }
        char above[PATH_MAX];
        TRY(path_folder_of(to, above, error));
        TRY(folder_create(above, error));
        if (link(from, to) != 0) {
            return error_set(error, PARE_IO_ERROR, "cannot keep '%s': %s; move it away", to,
                             strerror(errno));
        }
    }
    if (!path_exists(aside)) {
        return PARE_OK;
    }
    char dropped[PATH_MAX];
    TRY(path_draft_beside(aside, dropped, error));
    TRY(path_rename(aside, dropped, error));
    return path_remove(dropped, error);
}

pare_status step_folder_set_left_out(const char *folder, bool is_left_out, pare_error *error) {
    char renamed[PATH_MAX];
    TRY(path_format(renamed, error, "%s" LEFT_OUT_ENDING, folder));
    if (is_left_out) {
        return path_exists(folder) ? path_rename(folder, renamed, error) : PARE_OK;
    }
    return path_exists(renamed) && !path_exists(folder) ? path_rename(renamed, folder, error)
                                                        : PARE_OK;
}
