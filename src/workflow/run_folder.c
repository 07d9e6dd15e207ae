/* A run folder's mark and lock. */
#include "workflow/run_folder.h"

#include "base/file.h"
#include "data/listing.h"
#include "formats/json.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* Hidden files are the lock, what a killed writer left, and the desktop's. */
static bool holds_visible_files(const char *path) {
    DIR *folder = opendir(path);
    bool found = false;
    for (struct dirent *entry; folder != NULL && !found && (entry = readdir(folder)) != NULL;) {
        found = entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0;
    }
    if (folder != NULL) {
        closedir(folder);
    }
    return found;
}

static pare_status check_mark(const char *folder, const char *mark_path, pare_error *error) {
    json_t *mark;
    TRY(json_read_record(mark_path, &mark, error));
    long long version = json_integer_at(mark, "version");
    json_decref(mark);
    if (version > RUN_FOLDER_VERSION) {
        return error_set(error, PARE_NEWER_VERSION,
                         "the run folder '%s' has version %lld, and this release reads up to %d; "
                         "upgrade pare, or give another folder",
                         folder, version, RUN_FOLDER_VERSION);
    }
    if (version < 1) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' is damaged; remove the run folder, or give another folder",
                         mark_path);
    }
    return PARE_OK;
}

static pare_status write_mark(const char *folder, const char *mark_path, pare_error *error) {
    TRY(folder_create(folder, error));
    json_t *mark = json_pack("{s:i}", "version", RUN_FOLDER_VERSION);
    pare_status status = json_save(mark, mark_path, error);
    json_decref(mark);
    return status;
}

static pare_status take_lock(const char *folder, const char *name, int mode, int *lock,
                             pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/.lock%s%s", folder, *name == '\0' ? "" : "-", name));
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock >= 0 && flock(*lock, mode | LOCK_NB) == 0) {
        return PARE_OK;
    }
    int cause = errno;
    if (*lock >= 0) {
        close(*lock);
    }
    if (cause == EWOULDBLOCK) {
        return error_set(error, PARE_FAILED,
                         "another run is using '%s'; wait for it, or give another folder", folder);
    }
    return error_set(error, PARE_IO_ERROR, "cannot lock '%s': %s", path, strerror(cause));
}

pare_status run_folder_check(const char *path, pare_error *error) {
    char mark_path[PATH_MAX];
    TRY(path_format(mark_path, error, "%s/" RUN_FOLDER_MARK, path));
    return check_mark(path, mark_path, error);
}

static pare_status claim(const char *path, pare_error *error) {
    char mark_path[PATH_MAX];
    TRY(path_format(mark_path, error, "%s/" RUN_FOLDER_MARK, path));
    /* In this order, a mark that another run writes meanwhile is not taken for a user's file. */
    bool holds_files = holds_visible_files(path);
    if (path_exists(mark_path)) {
        TRY(check_mark(path, mark_path, error));
    } else if (holds_files) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' holds other files and is no run folder; give a new or empty one",
                         path);
    } else {
        TRY(write_mark(path, mark_path, error));
    }
    return PARE_OK;
}

pare_status run_folder_open(const char *path, int *lock, pare_error *error) {
    TRY(claim(path, error));
    return take_lock(path, "", LOCK_EX, lock, error);
}

pare_status run_folder_open_step(const char *path, const char *step, int locks[2],
                                 pare_error *error) {
    TRY(claim(path, error));
    TRY(take_lock(path, "", LOCK_SH, &locks[0], error));
    const pare_status status = take_lock(path, step, LOCK_EX, &locks[1], error);
    if (status != PARE_OK) {
        close(locks[0]);
    }
    return status;
}
