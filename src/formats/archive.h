/* Unpacks tar and zip archives, however they are compressed, and packs tar. */
#ifndef PARE_FORMATS_ARCHIVE_H
#define PARE_FORMATS_ARCHIVE_H

#include "base/error.h"

#include <locale.h>

typedef struct unpacked_size {
    int64_t file_count;
    int64_t bytes;
} unpacked_size;

/* Writes the files into a folder. A link to one of them becomes a hard link; devices and links to
 * anything outside are left out, with a warning. A link to one of its folders is an error, as are a
 * name that would reach outside the folder, and more than byte_limit in all. */
pare_status archive_unpack(const char *path, const char *folder, int64_t byte_limit,
                           unpacked_size *out, pare_error *error);

/* Packs some files of a folder, whose names are ASCII; with gzip, if the path ends in gz. */
pare_status archive_pack(const char *path, const char *folder, const char *const *names,
                         size_t count, pare_error *error);

/* libarchive gives names in the thread's locale, and loses those that it cannot spell. Between
 * these two calls that locale is UTF-8. */
typedef struct archive_locale {
    locale_t own;
    locale_t previous;
} archive_locale;

archive_locale archive_locale_enter(void);
void archive_locale_leave(archive_locale locales);

#endif
