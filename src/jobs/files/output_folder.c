/* Moves a draft's files into their folder. */
#include "jobs/files/output_folder.h"

#include "base/file.h"
#include "data/folder_files.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

pare_status output_folder_open(output_folder *self, text_span inputs, const char *path,
                               pare_error *error) {
    *self = (output_folder){
        .cure = "give another output", .is_new = !path_exists(path), .inputs.inputs = inputs};
    char inside[PATH_MAX];
    TRY(path_format(self->path, error, "%s", path));
    TRY(path_format(inside, error, "%s/" WRITTEN_LIST_NAME, path));
    TRY(path_draft_beside(inside, self->draft, error));
    TRY(folder_create(self->draft, error));
    chmod(self->draft, S_IRWXU); /* Its files may be about to replace private ones. */
    return written_list_read(&self->written, self->path, error);
}

void output_folder_release(output_folder *self) {
    if (self->draft[0] != '\0') {
        path_remove(self->draft, NULL);
    }
    if (self->is_new) {
        rmdir(self->path); /* It is empty only after a failure. */
    }
    input_guard_release(&self->inputs);
    written_list_release(&self->written);
}

/* Pictures inside an input folder are read as inputs, whoever wrote them. */
static pare_status check_not_input(output_folder *self, const char *path, pare_error *error) {
    const char *input;
    TRY(input_guard_check(&self->inputs, path, &input, error));
    if (input != NULL && path_has_extension(path, ".png")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' would be overwritten, and lies in the input '%s'; %s", path, input,
                         self->cure);
    }
    return PARE_OK;
}

/* The new file joins the list first, so that one with the same content is no obstacle. */
pare_status output_folder_check(output_folder *self, const char *name, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", self->path, name));
    TRY(written_list_add(&self->written, self->draft, name, error));
    /* A link that leads nowhere may stand for a file that is still to be fetched. */
    if (lstat(path, &(struct stat){0}) != 0) {
        return PARE_OK;
    }
    TRY(check_not_input(self, path, error));
    bool is_written;
    TRY(written_list_has(&self->written, name, &is_written, error));
    if (!is_written && (!self->replaces_any || path_is_folder(path))) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists, and is not as pare wrote it; move it away, or %s", path,
                         self->cure);
    }
    return PARE_OK;
}

static pare_status remove_stale_files(output_folder *self, const text_list *fresh, arena *memory,
                                      pare_error *error) {
    name_map is_fresh = {0};
    for (size_t i = 0; i < fresh->count; i++) {
        if (!name_map_put(&is_fresh, memory, fresh->items[i], self)) {
            return error_out_of_memory(error);
        }
    }
    text_list names = {0};
    TRY(folder_find_files(self->path, self->stale_files, memory, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        bool is_stale = false;
        if (name_map_get(&is_fresh, names.items[i]) == NULL) {
            TRY(written_list_has(&self->written, names.items[i], &is_stale, error));
        }
        if (is_stale) {
            char path[PATH_MAX];
            TRY(path_format(path, error, "%s/%s", self->path, names.items[i]));
            is_stale = check_not_input(self, path, NULL) == PARE_OK;
        }
        TRY(is_stale ? folder_remove_file(self->path, names.items[i], error) : PARE_OK);
    }
    return PARE_OK;
}

static pare_status commit(output_folder *self, arena *memory, pare_error *error) {
    text_list names = {0};
    TRY(folder_remove_file(self->draft, WRITTEN_LIST_NAME, error)); /* One that was copied. */
    TRY(folder_find_files(self->draft, NULL, memory, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        TRY(output_folder_check(self, names.items[i], error));
    }
    /* The list goes first, so that after a kill it has all that is in place. */
    TRY(written_list_save(&self->written, error));
    for (size_t i = 0; i < names.count; i++) {
        TRY(folder_move_file(self->draft, names.items[i], self->path, error));
    }
    self->is_new = false;
    return self->stale_files == NULL ? PARE_OK : remove_stale_files(self, &names, memory, error);
}

pare_status output_folder_commit(output_folder *self, pare_error *error) {
    arena memory = {0};
    const pare_status status = commit(self, &memory, error);
    arena_release(&memory);
    return status;
}

pare_status output_file_write(text_span inputs, const char *path, file_writer *write,
                              const void *user, pare_error *error) {
    char place[PATH_MAX];
    TRY(path_folder_of(path, place, error));
    output_folder folder;
    pare_status status;
    TRY_OR_DONE(output_folder_open(&folder, inputs, place, error));
    TRY_OR_DONE(path_format(place, error, "%s/%s", folder.draft, basename(path)));
    TRY_OR_DONE(write(user, place, error));
    TRY_OR_DONE(output_folder_commit(&folder, error));

done:
    output_folder_release(&folder);
    return status;
}
