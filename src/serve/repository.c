/* Names, versions and files. */
#include "serve/repository.h"

#include "data/listing.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

pare_status repository_check_name(const char *name, pare_error *error) {
    const size_t length = strlen(name);
    bool is_right = length > 0 && length <= NAME_MAX && name[0] != '.' &&
                    u8_check((const uint8_t *)name, length) == NULL;
    for (size_t i = 0; i < length; i++) {
        is_right &= name[i] != '/' && name[i] != '\\' && !iscntrl((unsigned char)name[i]);
    }
    return is_right ? PARE_OK
                    : error_set(error, PARE_INVALID_ARGUMENT,
                                "'%.300s' cannot name a model: that takes up to %d bytes of UTF-8, "
                                "with no dot in front, no slash and no control character",
                                name, NAME_MAX);
}

int64_t repository_version_of(const char *name) {
    const size_t digits = strspn(name, "0123456789");
    return name[0] != '0' && name[digits] == '\0' && digits <= VERSION_DIGIT_LIMIT
               ? strtoll(name, NULL, 10)
               : 0;
}

static int compare_latest_first(const void *a, const void *b) {
    return (*(const int64_t *)a < *(const int64_t *)b) -
           (*(const int64_t *)a > *(const int64_t *)b);
}

pare_status repository_versions(const char *folder, arena *memory, int64_t **versions,
                                size_t *count, pare_error *error) {
    folder_listing listing;
    *count = 0;
    TRY(folder_list(folder, memory, &listing, error));
    *versions = arena_allocate(memory, listing.folders.count + 1, sizeof **versions);
    if (*versions == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < listing.folders.count; i++) {
        (*versions)[*count] = repository_version_of(basename(listing.folders.items[i]));
        *count += (*versions)[*count] != 0;
    }
    qsort(*versions, *count, sizeof **versions, compare_latest_first);
    return PARE_OK;
}

pare_status repository_model_path(const char *folder, int64_t version, const json_t *config,
                                  char path[PATH_MAX], pare_error *error) {
    const char *named = json_text_at(config, "default_model_filename");
    TRY(path_format(path, error, "%s/%" PRId64 "/model.engine", folder, version));
    return path_exists(path) ? PARE_OK
                             : path_format(path, error, "%s/%" PRId64 "/%s", folder, version,
                                           named[0] != '\0' ? named : "model.onnx");
}
