/* Downloads and unpacks a data set. */
#include "base/file.h"
#include "data/listing.h"
#include "formats/archive.h"
#include "jobs/dataset/dataset.h"
#include "models/download.h"

#include <string.h>
#include <strings.h>

#define DOWNLOAD_BYTE_LIMIT ((int64_t)1 << 40)

/* Images hardly shrink, so an archive that grows by more than this is not a data set. */
#define GROWTH_LIMIT 200
#define LEAST_UNPACKED_LIMIT ((int64_t)1 << 30)

static const struct {
    const char *name;
    const char *file_name;
} known[] = {{"imagenette", "imagenette2.tgz"},
             {"imagenette-320", "imagenette2-320.tgz"},
             {"imagenette-160", "imagenette2-160.tgz"}};

static bool is_url(const char *text) {
    return strncasecmp(text, "http://", strlen("http://")) == 0 ||
           strncasecmp(text, "https://", strlen("https://")) == 0;
}

static pare_status find_url(const dataset_request *request, char url[PATH_MAX], pare_error *error) {
    const char *source = request->source;
    const char *mirror = request->mirror == NULL ? DEFAULT_MIRROR : request->mirror;
    if (is_url(source)) {
        TRY(refuse_if_set(request->mirror != NULL, "mirror", "a data set's name, not a URL",
                          error));
        return path_format(url, error, "%s", source);
    }
    for (size_t i = 0; i < ARRAY_COUNT(known); i++) {
        if (strcasecmp(known[i].name, source) == 0) {
            return path_format(url, error, "%s%s%s", mirror,
                               path_has_extension(mirror, "/") ? "" : "/", known[i].file_name);
        }
    }
    return error_set(
        error, PARE_INVALID_ARGUMENT,
        "'%s' is neither an http or https URL nor imagenette, imagenette-320 or imagenette-160",
        source);
}

pare_status dataset_pull_check(const dataset_request *request, pare_error *error) {
    const char *hash = request->sha256;
    if (hash != NULL && (strlen(hash) != 64 || strspn(hash, "0123456789abcdefABCDEF") != 64)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--sha256 takes 64 hexadecimal digits");
    }
    char url[PATH_MAX];
    return find_url(request, url, error);
}

/* Most archives wrap everything in one folder, which then becomes the output. */
static pare_status unwrap(const char *unpacked, const char *scratch, arena *memory,
                          pare_error *error) {
    folder_listing top;
    char made[PATH_MAX];
    TRY(folder_list(unpacked, memory, &top, error));
    TRY(path_format(made, error, "%s/" MADE_FOLDER, scratch));
    const bool is_wrapped = top.folders.count == 1 &&
                            top.images.count + top.other_files.count == 0 &&
                            strcasecmp(basename(top.folders.items[0]), "train") != 0;
    return path_rename(is_wrapped ? top.folders.items[0] : unpacked, made, error);
}

pare_status dataset_pull(const dataset_request *request, const char *scratch, arena *memory,
                         json_t **result, pare_error *error) {
    char url[PATH_MAX];
    char archive[PATH_MAX];
    char unpacked[PATH_MAX];
    TRY(find_url(request, url, error));
    TRY(path_format(archive, error, "%s/archive", scratch));
    TRY(path_format(unpacked, error, "%s/unpacked", scratch));
    download_result download;
    TRY(download_file(
        &(download_request){.url = url, .label = "downloading", .byte_limit = DOWNLOAD_BYTE_LIMIT},
        archive, &download, error));
    if (request->sha256 != NULL && strcasecmp(request->sha256, download.sha256.digits) != 0) {
        return error_set(error, PARE_BAD_FILE, "the archive's SHA-256 is %s, not that of --sha256",
                         download.sha256.digits);
    }
    unpacked_size size;
    TRY(archive_unpack(archive, unpacked,
                       MAX(GROWTH_LIMIT * path_file_bytes(archive), LEAST_UNPACKED_LIMIT), &size,
                       error));
    TRY(unwrap(unpacked, scratch, memory, error));
    *result = json_pack("{s:I, s:I, s:s}", "files", (json_int_t)size.file_count, "bytes",
                        (json_int_t)size.bytes, "sha256", download.sha256.digits);
    return PARE_OK;
}
