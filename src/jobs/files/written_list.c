/* Reads and extends the list of the files that pare wrote. */
#include "jobs/files/written_list.h"

#include "base/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MARKED_BYTES 1024

static pare_status add_line(written_list *list, const char *text, char **line, pare_error *error) {
    *line = arena_text(&list->memory, text);
    return *line != NULL && name_map_put(&list->lines, &list->memory, *line, *line)
               ? PARE_OK
               : error_out_of_memory(error);
}

pare_status written_list_read(written_list *list, const char *folder, pare_error *error) {
    *list = (written_list){.folder = folder};
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" WRITTEN_LIST_NAME, folder));
    if (!path_exists(path)) {
        return PARE_OK;
    }
    uint8_t *text;
    size_t size;
    TRY(file_read(path, &text, &size, error));
    pare_status status = PARE_OK;
    for (char *rest = (char *)text, *line; rest != NULL && status == PARE_OK;) {
        status = add_line(list, strsep(&rest, "\n"), &line, error);
    }
    free(text);
    return status;
}

void written_list_release(written_list *list) {
    arena_release(&list->memory);
}

static pare_status line_for(const char *folder, const char *name, fingerprint *out,
                            pare_error *error) {
    char path[PATH_MAX];
    hasher hash;
    hasher_init(&hash);
    hasher_add_text(&hash, name);
    TRY(path_format(path, error, "%s/%s", folder, name));
    TRY(hasher_add_file(&hash, path, error));
    *out = hasher_finish(&hash);
    return PARE_OK;
}

pare_status written_list_has(const written_list *list, const char *name, bool *has,
                             pare_error *error) {
    fingerprint line;
    TRY(line_for(list->folder, name, &line, error));
    *has = name_map_get(&list->lines, line.text) != NULL;
    return PARE_OK;
}

pare_status written_list_add(written_list *list, const char *source, const char *name,
                             pare_error *error) {
    fingerprint wanted;
    TRY(line_for(source, name, &wanted, error));
    if (name_map_get(&list->lines, wanted.text) != NULL) {
        return PARE_OK;
    }
    char *line;
    TRY(add_line(list, wanted.text, &line, error));
    return text_list_add(&list->added, line, &list->memory, error);
}

/* It only appends, so commands that write into one folder at once keep each other's lines. */
pare_status written_list_save(written_list *list, pare_error *error) {
    if (list->added.count == 0) {
        return PARE_OK;
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" WRITTEN_LIST_NAME, list->folder));
    FILE *stream = fopen(path, "ae");
    bool is_written = stream != NULL;
    for (size_t i = 0; i < list->added.count && is_written; i++) {
        is_written = fprintf(stream, "%s\n", list->added.items[i]) > 0 && fflush(stream) == 0;
    }
    if (stream == NULL || fclose(stream) != 0 || !is_written) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(errno));
    }
    list->added = (text_list){0};
    return PARE_OK;
}

pare_status file_check_replaceable(const char *path, const char *mark, const char *option,
                                   pare_error *error) {
    char start[MARKED_BYTES];
    const size_t size = file_read_start(path, start, sizeof start);
    if (size > 0 && memmem(start, size, mark, strlen(mark)) == NULL) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists, and is not known to be pare's; move it away, or give "
                         "another %s",
                         path, option);
    }
    return PARE_OK;
}
