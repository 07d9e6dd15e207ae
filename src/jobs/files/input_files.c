/* Walks the files of an input. */
#include "jobs/files/input_files.h"

#include "base/cancel.h"
#include "base/file.h"
#include "data/dataset.h"
#include "models/model_parts.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* What is larger than this, and is no text, is an archive or an array of images. */
#define BULK_BYTES ((int64_t)64 << 20)

pare_status input_list_parts(const char *path, arena *memory, text_list *parts, pare_error *error) {
    return path_is_folder(path) || path_is_yaml(path)
               ? dataset_outside_paths(path, memory, parts, error)
               : model_list_parts(path, memory, parts, error);
}

/* `name` is the entry's path from where the walk began. Setting *is_done ends the walk. */
typedef pare_status entry_visitor(void *user, const FTSENT *entry, const char *name, bool *is_done,
                                  pare_error *error);

static int compare_entries(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool is_ignored(const FTSENT *entry, const text_list *ignored) {
    for (size_t i = 0; ignored != NULL && i < ignored->count; i++) {
        const size_t length = strlen(ignored->items[i]);
        if (strncmp(entry->fts_path, ignored->items[i], length) == 0 &&
            (entry->fts_path[length] == '\0' || entry->fts_path[length] == '.')) {
            return true;
        }
    }
    return entry->fts_name[0] == '.' ||
           (entry->fts_info != FTS_F && folder_is_run(entry->fts_path));
}

/* Visits the regular files at and beneath a path, in the order of their names. */
static pare_status walk_files(const char *path, const text_list *ignored, entry_visitor *visit,
                              void *user, pare_error *error) {
    char root[PATH_MAX];
    FTS *walk = NULL;
    if (realpath(path, root) != NULL) {
        walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    }
    if (walk == NULL) {
        return error_set(error, PARE_IO_ERROR, "cannot read '%s': %s", path, strerror(errno));
    }
    pare_status status = PARE_OK;
    bool is_done = false;
    for (FTSENT *entry; status == PARE_OK && !is_done && (entry = fts_read(walk)) != NULL;) {
        if (entry->fts_level > 0 && is_ignored(entry, ignored)) {
            fts_set(walk, entry, FTS_SKIP);
        } else if (entry->fts_info == FTS_F) {
            status = visit(user, entry, entry->fts_path + strlen(root), &is_done, error);
        }
        if (status == PARE_OK) {
            status = cancel_check(error);
        }
    }
    fts_close(walk);
    return status;
}

typedef struct folder_hashing {
    hasher *hash;
    const char *folder_name;
    int64_t bytes;
    int64_t file_count;
    bool is_large;
} folder_hashing;

static pare_status measure_file(void *user, const FTSENT *entry, const char *name, bool *is_done,
                                pare_error *error) {
    (void)name;
    (void)error;
    folder_hashing *job = user;
    job->bytes += entry->fts_statp->st_size;
    job->file_count++;
    job->is_large = job->bytes > SMALL_DATA_BYTES || job->file_count > SMALL_DATA_FILE_COUNT;
    *is_done = job->is_large;
    return PARE_OK;
}

static bool has_any_extension(const char *name, const char *const *extensions) {
    bool has = false;
    for (; *extensions != NULL; extensions++) {
        has |= path_has_extension(name, *extensions);
    }
    return has;
}

/* Data sets keep their masks in lossless pictures, under names that say what they are. */
static bool may_hold_labels(const folder_hashing *job, const char *name, int64_t size) {
    if (has_any_extension(name, NAMES(".jpg", ".jpeg", ".heic", ".avif", ".jp2", ".mp4", ".avi"))) {
        return false;
    }
    if (!has_any_extension(
            name, NAMES(".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"))) {
        return size <= BULK_BYTES ||
               has_any_extension(name, NAMES(".json", ".csv", ".xml", ".txt"));
    }
    bool is_mask = false;
    for (const char *const *word = NAMES("mask", "label", "annot", "seg", "gt"); *word != NULL;
         word++) {
        is_mask |= strcasestr(name, *word) != NULL || strcasestr(job->folder_name, *word) != NULL;
    }
    return is_mask;
}

static pare_status hash_file(void *user, const FTSENT *entry, const char *name, bool *is_done,
                             pare_error *error) {
    const folder_hashing *job = user;
    const struct stat *info = entry->fts_statp;
    *is_done = false;
    hasher_add_text(job->hash, name);
    if (!job->is_large || may_hold_labels(job, name, info->st_size)) {
        /* A file that cannot be read is for the step to skip or to refuse. */
        const pare_status status = hasher_add_file(job->hash, entry->fts_path, error);
        if (status != PARE_IO_ERROR) {
            return status;
        }
    }
    hasher_add_integer(job->hash, info->st_size);
    hasher_add_integer(job->hash, info->st_mtim.tv_sec);
    hasher_add_integer(job->hash, info->st_mtim.tv_nsec);
    return PARE_OK;
}

/* `folder_name` is looked at only to tell whether a folder holds masks. */
static pare_status add_named_path(hasher *hash, const char *path, const char *folder_name,
                                  const text_list *ignored, pare_error *error) {
    if (!path_is_folder(path)) {
        return hasher_add_file(hash, path, error);
    }
    folder_hashing job = {.hash = hash, .folder_name = folder_name};
    hasher_add_text(hash, "folder");
    TRY(walk_files(path, ignored, measure_file, &job, error));
    return walk_files(path, ignored, hash_file, &job, error);
}

pare_status hasher_add_path(hasher *hash, const char *path, const text_list *ignored,
                            pare_error *error) {
    return add_named_path(hash, path, "", ignored, error);
}

pare_status hasher_add_input(hasher *hash, const char *path, const text_list *ignored,
                             pare_error *error) {
    TRY(hasher_add_path(hash, path, ignored, error));
    arena memory = {0};
    text_list parts = {0};
    pare_status status = input_list_parts(path, &memory, &parts, error);
    for (size_t i = 0; i < parts.count && status == PARE_OK; i++) {
        const char *part = parts.items[i];
        if (path_exists(part)) {
            hasher_add_integer(hash, (int64_t)i);
            status = add_named_path(hash, part, basename(part), ignored, error);
        }
    }
    arena_release(&memory);
    return status;
}

typedef struct time_search {
    struct timespec limit;
    bool has_found;
} time_search;

static pare_status compare_time(void *user, const FTSENT *entry, const char *name, bool *is_done,
                                pare_error *error) {
    (void)name;
    (void)error;
    time_search *search = user;
    const struct timespec time = entry->fts_statp->st_mtim;
    search->has_found |= time.tv_sec == search->limit.tv_sec ? time.tv_nsec > search->limit.tv_nsec
                                                             : time.tv_sec > search->limit.tv_sec;
    *is_done = search->has_found;
    return PARE_OK;
}

pare_status input_is_newer(const char *path, const char *other, bool *is_newer, pare_error *error) {
    struct stat info = {0};
    stat(other, &info);
    time_search search = {.limit = info.st_mtim};
    arena memory = {0};
    text_list paths = {0};
    pare_status status = text_list_add(&paths, path, &memory, error);
    if (status == PARE_OK) {
        status = input_list_parts(path, &memory, &paths, error);
    }
    for (size_t i = 0; i < paths.count && status == PARE_OK; i++) {
        if (path_exists(paths.items[i])) {
            status = walk_files(paths.items[i], NULL, compare_time, &search, error);
        }
    }
    arena_release(&memory);
    *is_newer = search.has_found;
    return status;
}
