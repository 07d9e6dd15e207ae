/* Lists, moves and removes the files of a folder. */
#include "data/folder_files.h"

#include "base/file.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <string.h>
#include <unistd.h>

static bool matches_any(const char *name, const char *const *patterns) {
    bool matches = false;
    for (; *patterns != NULL; patterns++) {
        matches |= fnmatch(*patterns, name, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
    }
    return matches;
}

pare_status folder_find_files(const char *folder, const char *const *patterns, arena *memory,
                              text_list *names, pare_error *error) {
    if (!path_is_folder(folder)) {
        return PARE_OK;
    }
    char root[PATH_MAX];
    TRY(path_format(root, error, "%s/.", folder));
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (walk == NULL) {
        return error_set(error, PARE_IO_ERROR, "cannot read '%s': %s", folder, strerror(errno));
    }
    pare_status status = PARE_OK;
    for (const FTSENT *entry; status == PARE_OK && (entry = fts_read(walk)) != NULL;) {
        if (entry->fts_errno != 0) {
            errno = entry->fts_errno;
            break;
        }
        if (entry->fts_info == FTS_D || entry->fts_info == FTS_DP) {
            continue;
        }
        const char *name = entry->fts_path + strlen(root) + 1;
        if (patterns == NULL || matches_any(name, patterns)) {
            status = text_list_add(names, arena_text(memory, name), memory, error);
        }
    }
    /* At the true end of a walk, errno is 0. */
    if (status == PARE_OK && errno != 0) {
        status = error_set(error, PARE_IO_ERROR, "cannot read '%s': %s", folder, strerror(errno));
    }
    fts_close(walk);
    return status;
}

pare_status folder_remove_file(const char *folder, const char *name, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", folder, name));
    if (unlink(path) != 0 && errno != ENOENT) {
        return error_set(error, PARE_IO_ERROR, "cannot remove '%s': %s", path, strerror(errno));
    }
    for (char *slash; (slash = strrchr(path, '/')) > path + strlen(folder);) {
        *slash = '\0';
        rmdir(path); /* It fails on one that still holds something. */
    }
    return PARE_OK;
}

pare_status folder_remove_matching(const char *folder, const char *const *patterns,
                                   pare_error *error) {
    arena memory = {0};
    text_list names = {0};
    pare_status status = folder_find_files(folder, patterns, &memory, &names, error);
    for (size_t i = 0; i < names.count && status == PARE_OK; i++) {
        status = folder_remove_file(folder, names.items[i], error);
    }
    arena_release(&memory);
    return status;
}

pare_status folder_move_file(const char *from, const char *name, const char *to,
                             pare_error *error) {
    char source[PATH_MAX];
    char target[PATH_MAX];
    TRY(path_format(source, error, "%s/%s", from, name));
    TRY(path_format(target, error, "%s/%.*s", to, (int)(basename(name) - name), name));
    TRY(folder_create(target, error));
    TRY(path_format(target, error, "%s/%s", to, name));
    return path_rename(source, target, error);
}
