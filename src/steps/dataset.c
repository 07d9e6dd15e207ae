/* pare dataset pull: downloads and unpacks a data set. */
#include "base/file.h"
#include "data/listing.h"
#include "formats/archive.h"
#include "models/download.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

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

static const step_option options[] = {
    {.name = "action",
     .type = OPTION_CHOICE,
     .choices = NAMES("pull"),
     .is_positional = true,
     .is_required = true,
     .help = "what to do"},
    {.name = "source",
     .type = OPTION_TEXT,
     .is_positional = true,
     .is_required = true,
     .help = "imagenette, imagenette-320, imagenette-160, or the URL of a tar or zip archive"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .file_name = "data",
     .help = "the folder to make"},
    {.name = "mirror",
     .type = OPTION_TEXT,
     .fallback = "https://s3.amazonaws.com/fast-ai-imageclas",
     .help = "where Imagenette's archives lie"},
    {.name = "sha256", .type = OPTION_TEXT, .help = "the hash that the archive must have"},
    {0},
};

static bool is_url(const char *text) {
    return strncasecmp(text, "http://", strlen("http://")) == 0 ||
           strncasecmp(text, "https://", strlen("https://")) == 0;
}

static pare_status find_url(const step_call *call, char url[PATH_MAX], pare_error *error) {
    const char *source = step_text(call, "source");
    const char *mirror = step_text(call, "mirror");
    if (is_url(source)) {
        TRY(step_refuse_unused(call, NAMES("mirror"), "a data set's name, not a URL", error));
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

static pare_status dataset_check(const step_call *call, pare_error *error) {
    const char *hash = step_text(call, "sha256");
    if (hash != NULL && (strlen(hash) != 64 || strspn(hash, "0123456789abcdefABCDEF") != 64)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--sha256 takes 64 hexadecimal digits");
    }
    char url[PATH_MAX];
    return find_url(call, url, error);
}

/* Most archives wrap everything in one folder, which then becomes the output. */
static pare_status move_into_place(const char *unpacked, const char *output, arena *memory,
                                   pare_error *error) {
    folder_listing top;
    TRY(folder_list(unpacked, memory, &top, error));
    const bool is_wrapped = top.folders.count == 1 &&
                            top.images.count + top.other_files.count == 0 &&
                            strcasecmp(basename(top.folders.items[0]), "train") != 0;
    const int descriptor = open(unpacked, O_RDONLY | O_CLOEXEC);
    const bool is_synced = descriptor >= 0 && syncfs(descriptor) == 0;
    if (descriptor >= 0) {
        close(descriptor);
    }
    return is_synced ? path_rename(is_wrapped ? top.folders.items[0] : unpacked, output, error)
                     : error_set(error, PARE_IO_ERROR, "cannot write '%s' to the disk", unpacked);
}

static pare_status pull(step_call *call, const char *output, const char *scratch, json_t **result,
                        pare_error *error) {
    char url[PATH_MAX];
    char archive[PATH_MAX];
    char unpacked[PATH_MAX];
    TRY(find_url(call, url, error));
    TRY(path_format(archive, error, "%s/archive", scratch));
    TRY(path_format(unpacked, error, "%s/unpacked", scratch));
    download_result download;
    TRY(download_file(
        &(download_request){.url = url, .label = "downloading", .byte_limit = DOWNLOAD_BYTE_LIMIT},
        archive, &download, error));
    if (step_given(call, "sha256") &&
        strcasecmp(step_text(call, "sha256"), download.sha256.digits) != 0) {
        return error_set(error, PARE_BAD_FILE, "the archive's SHA-256 is %s, not that of --sha256",
                         download.sha256.digits);
    }
    unpacked_size size;
    TRY(archive_unpack(archive, unpacked,
                       MAX(GROWTH_LIMIT * step_file_bytes(archive), LEAST_UNPACKED_LIMIT), &size,
                       error));
    TRY(move_into_place(unpacked, output, step_memory(call), error));
    *result = json_pack("{s:o, s:I, s:I, s:s}", "output", json_text(output), "files",
                        (json_int_t)size.file_count, "bytes", (json_int_t)size.bytes, "sha256",
                        download.sha256.digits);
    return PARE_OK;
}

static pare_status dataset_run(step_call *call, json_t **result, pare_error *error) {
    char output[PATH_MAX];
    char scratch[PATH_MAX];
    TRY(path_format(output, error, "%s", step_text(call, "output")));
    while (strlen(output) > 1 && path_has_extension(output, "/")) {
        output[strlen(output) - 1] = '\0';
    }
    if (path_exists(output) && rmdir(output) != 0) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists already; remove it, or give another --output", output);
    }
    TRY(path_format(scratch, error, "%s.pull-partial", output));
    TRY(path_remove(scratch, error));
    pare_status status = pull(call, output, scratch, result, error);
    path_remove(scratch, NULL);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot pull the data set");
}

static void dataset_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %lld files, %s\n", json_text_at(result, "output"),
            json_integer_at(result, "files"), bytes_text(json_number_at(result, "bytes")).text);
}

const step_def step_dataset = {
    .name = "dataset",
    .version = 1,
    .summary = "Download and unpack a data set",
    .options = options,
    .check = dataset_check,
    .run = dataset_run,
    .render = dataset_render,
    .result_keys = NAMES("output", "files", "bytes", "sha256"),
    .is_cacheable = true,
};
