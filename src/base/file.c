/* Files and folders. */
#include "base/file.h"

#include "base/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static pare_status system_error(pare_error *error, const char *action, const char *path) {
    return error_set(error, PARE_IO_ERROR, "cannot %s '%s': %s", action, path, strerror(errno));
}

static pare_status read_descriptor(int descriptor, const char *path, uint8_t **data, size_t *size,
                                   pare_error *error) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) {
        return system_error(error, "read", path);
    }
    if (!S_ISREG(info.st_mode)) {
        return error_set(error, PARE_IO_ERROR, "cannot read '%s': it is %s", path,
                         S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    }
    uint8_t *bytes = malloc((size_t)info.st_size + 1);
    if (bytes == NULL) {
        return error_set(error, PARE_OUT_OF_MEMORY, "cannot read '%s': out of memory", path);
    }
    size_t done = 0;
    while (done < (size_t)info.st_size) {
        ssize_t count = read(descriptor, bytes + done, (size_t)info.st_size - done);
        if (count == 0) {
            break;
        }
        if (count < 0 && errno != EINTR) {
            free(bytes);
            return system_error(error, "read", path);
        }
        done += (size_t)MAX(count, 0);
    }
    bytes[done] = 0;
    *data = bytes;
    *size = done;
    return PARE_OK;
}

pare_status file_read(const char *path, uint8_t **data, size_t *size, pare_error *error) {
    *data = NULL;
    *size = 0;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return system_error(error, "read", path);
    }
    pare_status status = read_descriptor(descriptor, path, data, size, error);
    close(descriptor);
    return status;
}

size_t file_read_start(const char *path, void *start, size_t capacity) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return 0;
    }
    const ssize_t count = pread(descriptor, start, capacity, 0);
    close(descriptor);
    return count < 0 ? 0 : (size_t)count;
}

pare_status file_write(const char *path, const void *data, size_t size, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    if (size > 0) {
        fwrite(data, 1, size, file.stream);
    }
    return atomic_file_commit(&file, error);
}

pare_status path_draft_beside(const char *path, char draft[PATH_MAX], pare_error *error) {
    char folder[PATH_MAX];
    TRY(path_folder_of(path, folder, error));
    TRY(folder_create(folder, error));

    /* Processes in other containers share the folder, and may have the same id. */
    unsigned long long tag;
    if (getrandom(&tag, sizeof tag, 0) != sizeof tag) {
        return system_error(error, "write", path);
    }
    return path_format(draft, error, "%s/.pare-%016llx.partial", folder, tag);
}

void path_take_mode(const char *path, const char *source) {
    struct stat info;
    if (stat(source, &info) != 0 || S_ISDIR(info.st_mode) != path_is_folder(path)) {
        return;
    }
    /* The group's rights were not meant for another group. Some file systems keep no modes, which
     * is no reason to fail. */
    const bool has_same_group = chown(path, (uid_t)-1, info.st_gid) == 0;
    const mode_t mode = info.st_mode & (ACCESSPERMS | S_ISGID);
    const mode_t like_others = (mode & ~(mode_t)S_IRWXG) | (mode & S_IRWXO) << 3;
    chmod(path, has_same_group ? mode : like_others);
}

pare_status atomic_file_open(atomic_file *file, const char *path, pare_error *error) {
    file->stream = NULL;
    TRY(path_format(file->path, error, "%s", path));

    /* Renaming over a device such as /dev/null would replace it. */
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': it is %s", path,
                         S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    }
    TRY(path_draft_beside(path, file->temporary_path, error));
    file->stream = fopen(file->temporary_path, "wbxe");
    if (file->stream == NULL) {
        return system_error(error, "write", path);
    }
    /* What replaces a private file is private from its first byte. */
    path_take_mode(file->temporary_path, path);
    return PARE_OK;
}

pare_status atomic_file_commit(atomic_file *file, pare_error *error) {
    pare_status status = PARE_OK;
    if (fflush(file->stream) != 0 || ferror(file->stream) || fsync(fileno(file->stream)) != 0) {
        status = system_error(error, "write", file->path);
    }
    if (fclose(file->stream) != 0 && status == PARE_OK) {
        status = system_error(error, "write", file->path);
    }
    file->stream = NULL;
    if (status == PARE_OK) {
        status = path_rename(file->temporary_path, file->path, error);
    }
    if (status != PARE_OK) {
        unlink(file->temporary_path);
    }
    return status;
}

void atomic_file_abandon(atomic_file *file) {
    if (file->stream != NULL) {
        fclose(file->stream);
        file->stream = NULL;
        unlink(file->temporary_path);
    }
}

pare_status path_format(char path[PATH_MAX], pare_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX) {
        return error_set(error, PARE_IO_ERROR, "the path '%.80s...' is too long", path);
    }
    return PARE_OK;
}

pare_status path_folder_of(const char *path, char folder[PATH_MAX], pare_error *error) {
    char copy[PATH_MAX];
    TRY(path_format(copy, error, "%s", path));
    return path_format(folder, error, "%s", dirname(copy));
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool path_is_same_file(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_has_extension(const char *path, const char *extension) {
    size_t length = strlen(path);
    size_t extension_length = strlen(extension);
    return length >= extension_length &&
           strcasecmp(path + length - extension_length, extension) == 0;
}

int path_stem_length(const char *path) {
    const char *dot = strrchr(path, '.');
    return (int)(dot == NULL || strchr(dot, '/') != NULL ? strlen(path) : (size_t)(dot - path));
}

pare_status path_rename(const char *from, const char *to, pare_error *error) {
    char copy[PATH_MAX];
    TRY(path_format(copy, error, "%s", to));
    path_take_mode(from, to);
    if (rename(from, to) != 0) {
        return system_error(error, "write", to);
    }
    /* Some file systems cannot sync a folder; the rename has happened either way. */
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return PARE_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

pare_status path_remove(const char *path, pare_error *error) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT) {
        return system_error(error, "remove", path);
    }
    return PARE_OK;
}

pare_status file_copy(const char *from, const char *to, pare_error *error) {
    mapped_file source;
    TRY(mapped_file_open(from, &source, error));
    atomic_file file;
    pare_status status = atomic_file_open(&file, to, error);
    if (status == PARE_OK) {
        struct stat info;
        if (!path_exists(to) && stat(from, &info) == 0) {
            fchmod(fileno(file.stream), info.st_mode & ACCESSPERMS);
        }
        if (source.size > 0) {
            fwrite(source.data, 1, source.size, file.stream);
        }
        status = atomic_file_commit(&file, error);
    }
    mapped_file_release(&source);
    return status;
}

pare_status folder_create(const char *path, pare_error *error) {
    char prefix[PATH_MAX];
    TRY(path_format(prefix, error, "%s", path));
    size_t length = strlen(prefix);
    for (size_t end = MIN(1, length); end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0') {
            continue;
        }
        prefix[end] = '\0';
        if (mkdir(prefix, 0777) != 0) {
            int cause = errno;
            if (!path_is_folder(prefix)) {
                errno = cause;
                return system_error(error, "create the folder", prefix);
            }
        }
        prefix[end] = path[end];
    }
    return PARE_OK;
}

pare_status folder_copy(const char *from, const char *to, pare_error *error) {
    FTS *walk = fts_open((char *[]){(char *)from, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (walk == NULL) {
        return system_error(error, "read", from);
    }
    pare_status status = PARE_OK;
    for (const FTSENT *entry; status == PARE_OK && (entry = fts_read(walk)) != NULL;) {
        char path[PATH_MAX];
        status = path_format(path, error, "%s%s", to, entry->fts_path + strlen(from));
        if (status == PARE_OK && entry->fts_info == FTS_F) {
            status = file_copy(entry->fts_path, path, error);
        } else if (status == PARE_OK && entry->fts_info == FTS_D) {
            status = folder_create(path, error);
        } else if (status == PARE_OK && (entry->fts_errno != 0 || entry->fts_info == FTS_SLNONE)) {
            errno = entry->fts_errno != 0 ? entry->fts_errno : ENOENT;
            status = system_error(error, "read", entry->fts_path);
        }
    }
    fts_close(walk);
    return status;
}

pare_status folder_create_temporary(char path[PATH_MAX], pare_error *error) {
    const char *root = getenv("TMPDIR");
    TRY(path_format(path, error, "%s/pare-XXXXXX", root == NULL || *root == '\0' ? "/tmp" : root));
    return mkdtemp(path) == NULL ? system_error(error, "make", path) : PARE_OK;
}

int64_t path_file_bytes(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : 0;
}
