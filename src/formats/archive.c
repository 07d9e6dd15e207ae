/* Archives, through libarchive. */
#include "formats/archive.h"

#include "base/arena.h"
#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mapped_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_BYTES 65536

/* The most links on the way from one link to its file. */
#define LINK_DEPTH_LIMIT 8

typedef struct archived_link {
    const char *name; /* NULL once it is made. */
    const char *target_path;
} archived_link;

typedef struct unpacker {
    struct archive *reader;
    const char *folder;
    int64_t byte_limit;
    unpacked_size *size;
    size_t skipped_count;
    arena memory;
    archived_link *links;
    size_t link_count;
} unpacker;

static pare_status read_error(const unpacker *job, pare_error *error) {
    const char *cause = archive_error_string(job->reader);
    return error_set(error, PARE_BAD_FILE, "it is cut off, or no tar or zip archive (%s)",
                     cause == NULL ? "no cause given" : cause);
}

static bool stays_inside(const char *name) {
    bool is_inside = name[0] != '/';
    for (const char *part = name; *part != '\0'; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        is_inside &= length != 2 || strncmp(part, "..", 2) != 0;
        part += length;
    }
    return is_inside;
}

static pare_status copy_contents(unpacker *job, FILE *stream, pare_error *error) {
    char block[BLOCK_BYTES];
    for (;;) {
        TRY(cancel_check(error));
        const la_ssize_t size = archive_read_data(job->reader, block, sizeof block);
        if (size <= 0) {
            return size == 0 ? PARE_OK : read_error(job, error);
        }
        job->size->bytes += size;
        if (job->size->bytes > job->byte_limit) {
            return error_set(error, PARE_UNSUPPORTED, "it unpacks to more than %lld bytes",
                             (long long)job->byte_limit);
        }
        if (fwrite(block, (size_t)size, 1, stream) != 1) {
            return PARE_OK; /* The stream holds the error. */
        }
    }
}

static pare_status create_folder_of(char *path, pare_error *error) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    const pare_status status = folder_create(path, error);
    *slash = '/';
    return status;
}

/* Links are made last, so that nothing is ever written through one. */
static pare_status note_link(unpacker *job, struct archive_entry *entry, char *path,
                             pare_error *error) {
    TRY(create_folder_of(path, error));
    job->links = arena_grow(&job->memory, job->links, job->link_count, sizeof *job->links);
    if (job->links == NULL) {
        return error_out_of_memory(error);
    }
    /* A hard link's target counts from the archive's top, and a symbolic one's from the link. */
    const char *hard = archive_entry_hardlink(entry);
    const int folder_length =
        hard != NULL ? (int)strlen(job->folder) : (int)(strrchr(path, '/') - path);
    job->links[job->link_count++] =
        (archived_link){arena_text(&job->memory, archive_entry_pathname(entry)),
                        arena_format(&job->memory, "%.*s/%s", folder_length, path,
                                     hard != NULL ? hard : archive_entry_symlink(entry))};
    return job->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* A link to a file of the archive becomes another name of that file. Others stay unmade. */
static pare_status make_link(unpacker *job, archived_link *item, const char *top,
                             pare_error *error) {
    char target[PATH_MAX];
    char path[PATH_MAX];
    if (item->name == NULL || realpath(item->target_path, target) == NULL ||
        strncmp(target, top, strlen(top)) != 0 || target[strlen(top)] != '/') {
        return PARE_OK;
    }
    if (path_is_folder(target)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' in it is a link to a folder; unpack the archive with tar or unzip",
                         item->name);
    }
    TRY(path_format(path, error, "%s/%s", job->folder, item->name));
    if (link(target, path) != 0 && errno != EEXIST) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(errno));
    }
    item->name = NULL;
    job->size->file_count++;
    job->skipped_count--;
    return PARE_OK;
}

static pare_status make_links(unpacker *job, pare_error *error) {
    char top[PATH_MAX];
    if (job->link_count > 0 && realpath(job->folder, top) == NULL) {
        return error_set(error, PARE_IO_ERROR, "cannot find '%s': %s", job->folder,
                         strerror(errno));
    }
    job->skipped_count += job->link_count;
    for (int depth = 0; depth < LINK_DEPTH_LIMIT; depth++) {
        for (size_t i = 0; i < job->link_count; i++) {
            TRY(make_link(job, &job->links[i], top, error));
        }
    }
    return PARE_OK;
}

static pare_status write_entry(unpacker *job, struct archive_entry *entry, pare_error *error) {
    const char *name = archive_entry_pathname(entry);
    if (name == NULL || !stays_inside(name)) {
        return error_set(error, PARE_BAD_FILE, "the name '%s' in it reaches outside its folder",
                         name == NULL ? "" : name);
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", job->folder, name));
    if (archive_entry_filetype(entry) == AE_IFDIR) {
        return folder_create(path, error);
    }
    if (archive_entry_hardlink(entry) != NULL || archive_entry_symlink(entry) != NULL) {
        return note_link(job, entry, path, error);
    }
    if (archive_entry_filetype(entry) != AE_IFREG) {
        job->skipped_count++;
        return PARE_OK;
    }
    TRY(create_folder_of(path, error));
    FILE *stream = fopen(path, "wbe");
    pare_status status = stream == NULL ? PARE_OK : copy_contents(job, stream, error);
    if (stream == NULL || (ferror(stream) | fclose(stream)) != 0) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(errno));
    }
    job->size->file_count++;
    return status;
}

static pare_status unpack(unpacker *job, const char *path, progress *bar, pare_error *error) {
    archive_read_support_filter_gzip(job->reader);
    archive_read_support_filter_bzip2(job->reader);
    archive_read_support_filter_xz(job->reader);
    archive_read_support_filter_zstd(job->reader);
    archive_read_support_format_tar(job->reader);
    archive_read_support_format_zip(job->reader);
    if (archive_read_open_filename(job->reader, path, BLOCK_BYTES) != ARCHIVE_OK) {
        return read_error(job, error);
    }
    struct archive_entry *entry;
    for (int outcome; (outcome = archive_read_next_header(job->reader, &entry)) != ARCHIVE_EOF;) {
        TRY(outcome < ARCHIVE_WARN ? read_error(job, error) : write_entry(job, entry, error));
        progress_update(bar, job->size->file_count, NULL);
    }
    TRY(make_links(job, error));
    if (job->skipped_count > 0) {
        log_warning("%zu devices, or links to what the archive does not hold, are left out",
                    job->skipped_count);
    }
    return job->size->file_count > 0 ? PARE_OK
                                     : error_set(error, PARE_BAD_FILE, "it holds no files");
}

pare_status archive_unpack(const char *path, const char *folder, int64_t byte_limit,
                           unpacked_size *out, pare_error *error) {
    *out = (unpacked_size){0};
    unpacker job = {
        .reader = archive_read_new(), .folder = folder, .byte_limit = byte_limit, .size = out};
    if (job.reader == NULL) {
        return error_out_of_memory(error);
    }
    const archive_locale names = archive_locale_enter();
    progress bar;
    progress_start(&bar, "unpacking", 0, 0);
    pare_status status = unpack(&job, path, &bar, error);
    progress_finish(&bar);
    archive_read_free(job.reader);
    arena_release(&job.memory);
    archive_locale_leave(names);
    return status;
}

static pare_status pack_file(struct archive *writer, const char *folder, const char *name,
                             pare_error *error) {
    char path[PATH_MAX];
    mapped_file content;
    TRY(path_format(path, error, "%s/%s", folder, name));
    TRY(mapped_file_open(path, &content, error));
    struct archive_entry *entry = archive_entry_new();
    bool is_written = entry != NULL;
    if (is_written) {
        archive_entry_set_pathname(entry, name);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_size(entry, (la_int64_t)content.size);
        archive_entry_set_mtime(entry, time(NULL), 0);
        is_written =
            archive_write_header(writer, entry) == ARCHIVE_OK &&
            archive_write_data(writer, content.data, content.size) == (la_ssize_t)content.size;
    }
    archive_entry_free(entry);
    mapped_file_release(&content);
    return is_written
               ? PARE_OK
               : error_set(error, PARE_IO_ERROR, "cannot pack '%s': %s", path, strerror(errno));
}

pare_status archive_pack(const char *path, const char *folder, const char *const *names,
                         size_t count, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    struct archive *writer = archive_write_new();
    pare_status status =
        writer != NULL && archive_write_set_format_pax_restricted(writer) == ARCHIVE_OK &&
                (!path_has_extension(path, "gz") ||
                 (archive_write_add_filter_gzip(writer) == ARCHIVE_OK &&
                  archive_write_set_bytes_in_last_block(writer, 1) == ARCHIVE_OK)) &&
                archive_write_open_FILE(writer, file.stream) == ARCHIVE_OK
            ? PARE_OK
            : error_out_of_memory(error);
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        status = pack_file(writer, folder, names[i], error);
    }
    archive_write_free(writer); /* A failure of its last write shows in the stream. */
    if (status == PARE_OK) {
        status = atomic_file_commit(&file, error);
    }
    atomic_file_abandon(&file);
    return status;
}

archive_locale archive_locale_enter(void) {
    const locale_t own = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    return (archive_locale){own, uselocale(own)};
}

void archive_locale_leave(archive_locale locales) {
    uselocale(locales.previous);
    if (locales.own != NULL) {
        freelocale(locales.own);
    }
}
