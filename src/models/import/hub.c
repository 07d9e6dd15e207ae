/* The hub's addresses, and the cache. A repository there is laid out as huggingface_hub has it:
 *
 *     models--OWNER--MODEL/refs/main                  holds a commit
 *                         /snapshots/COMMIT/FILE      a link to
 *                         /blobs/TAG                  whose name is its SHA-256, if it is large
 *
 * Files from a mirror that names no commit have no place in that. They lie in pare's own cache, as
 * OWNER/MODEL/REVISION/FILE, each beside a file that holds its SHA-256. */
#include "models/import/hub.h"

#include "base/log.h"
#include "models/download.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define PART_LIMIT 96
#define REVISION_LIMIT 255

/* Where one part of a name ends; NULL if it is unfit for a URL or for a folder's name. */
static const char *skip_part(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length == 0 || length > PART_LIMIT || text[0] == '.' ? NULL : text + length;
}

bool hub_name_is_valid(const char *name) {
    const char *end = skip_part(name);
    end = end != NULL && *end == '/' ? skip_part(end + 1) : NULL;
    if (end != NULL && *end == '@' && strlen(end + 1) <= REVISION_LIMIT) {
        do {
            end = skip_part(end + 1);
        } while (end != NULL && *end == '/');
    }
    return end != NULL && *end == '\0';
}

bool hub_name_is_meant(const char *folder, const char *text) {
    char path[PATH_MAX];
    if (!hub_name_is_valid(text) || path_format(path, NULL, "%s/%s", folder, text) != PARE_OK ||
        path_exists(path)) {
        return false;
    }
    path[strlen(folder) + 1 + strcspn(text, "/")] = '\0';
    bool is_path = path_is_folder(path);
    for (const char *const *extension = NAMES(".onnx", ".engine", ".tlt", ".etlt", ".pb", ".json",
                                              ".safetensors", ".pth", ".pt", ".bin");
         *extension != NULL; extension++) {
        is_path |= path_has_extension(text, *extension);
    }
    return !is_path || strchr(text, '@') != NULL;
}

static bool is_shared(const hub_snapshot *snapshot) {
    return snapshot->commit[0] != '\0';
}

static pare_status cached_path(const hub_snapshot *snapshot, const char *file_name,
                               char path[PATH_MAX], pare_error *error) {
    return is_shared(snapshot) ? path_format(path, error, "%s/snapshots/%s/%s",
                                             snapshot->repository, snapshot->commit, file_name)
                               : path_format(path, error, "%s/%s", snapshot->own_folder, file_name);
}

bool hub_has_cached(const hub_snapshot *snapshot, const char *file_name) {
    char path[PATH_MAX];
    return cached_path(snapshot, file_name, path, NULL) == PARE_OK && path_exists(path);
}

/* A damaged file is removed. */
static bool is_intact(const hub_snapshot *snapshot, const char *path) {
    char stored[PATH_MAX];
    char hash_path[PATH_MAX];
    sha256_text expected = {""};
    if (realpath(path, stored) == NULL) {
        return false;
    }
    if (is_shared(snapshot)) {
        if (!text_is_hash(basename(stored), 64)) {
            return true;
        }
        memcpy(expected.digits, basename(stored), sizeof expected.digits);
    } else if (path_format(hash_path, NULL, "%s.sha256", path) != PARE_OK ||
               file_read_start(hash_path, expected.digits, sizeof expected.digits - 1) == 0) {
        return false;
    }
    sha256_text actual;
    if (file_sha256(stored, &actual, NULL) != PARE_OK) {
        return false;
    }
    if (strcasecmp(actual.digits, expected.digits) != 0) {
        log_warning("the cached '%s' is damaged, so it is downloaded again", path);
        path_remove(stored, NULL);
        return false;
    }
    return true;
}

static const char *advice_for(long http_status) {
    switch (http_status) {
    case 401:
    case 403:
        return "; check the name, and set HF_TOKEN if the model is private or gated";
    case 404:
        return "; check the name, and that the model has this file";
    default:
        return http_status >= 429 ? "; try again later" : "";
    }
}

/* Fills in the request's URL and token. Its label is the file's name. Without a path, it asks
 * only what the file is. */
static pare_status download(const hub_snapshot *snapshot, const char *revision,
                            download_request request, const char *path, download_result *result,
                            pare_error *error) {
    *result = (download_result){0};
    const hub_settings *settings = &snapshot->settings;
    if (settings->is_offline) {
        return error_set(error, PARE_IO_ERROR,
                         "%s of '%s' is not in the cache, and HF_HUB_OFFLINE forbids a download",
                         request.label, snapshot->name);
    }
    char escaped[3 * REVISION_LIMIT + 1];
    char *end = escaped;
    for (; *revision != '\0'; revision++) {
        end = *revision == '/' ? mempcpy(end, "%2F", 3) : mempcpy(end, revision, 1);
    }
    *end = '\0';
    char url[PATH_MAX];
    TRY(path_format(url, error, "%s%s%.*s/resolve/%s/%s", settings->endpoint,
                    path_has_extension(settings->endpoint, "/") ? "" : "/", snapshot->model_length,
                    snapshot->name, escaped, request.label));
    request.url = url;
    request.token = settings->token[0] == '\0' ? NULL : settings->token;
    pare_error cause;
    const pare_status status = path == NULL ? download_ask_identity(&request, result, &cause)
                                            : download_file(&request, path, result, &cause);
    return status == PARE_OK
               ? PARE_OK
               : error_set(error, status, "cannot download %s of '%s': %s%s", request.label,
                           snapshot->name, cause.message, advice_for(result->http_status));
}

/* Where the file system has no links, the snapshot holds a copy. */
static pare_status link_blob(const char *blob, const char *path, pare_error *error) {
    char draft[PATH_MAX];
    char target[PATH_MAX];
    TRY(path_draft_beside(path, draft, error));
    TRY(path_format(target, error, "../../blobs/%s", basename(blob)));
    if (symlink(target, draft) != 0) {
        return file_copy(blob, path, error);
    }
    if (rename(draft, path) != 0) {
        const int cause = errno;
        unlink(draft);
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(cause));
    }
    return PARE_OK;
}

typedef pare_status file_mover(const char *from, const char *to, pare_error *error);

/* Puts a downloaded file into the cache, at `path`. */
static pare_status store(const hub_snapshot *snapshot, const char *downloaded,
                         const download_result *result, file_mover *move, const char *path,
                         pare_error *error) {
    const char *sha256 = result->sha256.digits;
    char other[PATH_MAX];
    if (!is_shared(snapshot)) {
        TRY(move(downloaded, path, error));
        TRY(path_format(other, error, "%s.sha256", path));
        return file_write(other, sha256, strlen(sha256), error);
    }
    TRY(path_format(other, error, "%s/blobs/%s", snapshot->repository,
                    result->tag[0] != '\0' ? result->tag : sha256));
    TRY(move(downloaded, other, error));
    return link_blob(other, path, error);
}

/* Another commit may have brought the same bytes. *is_linked says whether the path then has them.
 */
static pare_status link_known_blob(const hub_snapshot *snapshot, const char *tag, const char *path,
                                   bool *is_linked, pare_error *error) {
    char blob[PATH_MAX];
    TRY(path_format(blob, error, "%s/blobs/%s", snapshot->repository, tag));
    *is_linked = tag[0] != '\0' && is_intact(snapshot, blob);
    return *is_linked ? link_blob(blob, path, error) : PARE_OK;
}

static pare_status download_to_cache(const hub_snapshot *snapshot, download_request request,
                                     const char *path, download_result *result, pare_error *error) {
    const char *revision = is_shared(snapshot) ? snapshot->commit : snapshot->revision;
    char resume_path[PATH_MAX];
    download_result identity;
    if (is_shared(snapshot)) {
        TRY(download(snapshot, revision, request, NULL, result, error));
        identity = *result;
        bool is_linked;
        TRY(link_known_blob(snapshot, identity.tag, path, &is_linked, error));
        if (is_linked) {
            return PARE_OK;
        }
        TRY(path_format(resume_path, error, "%s/blobs/%s-%s.incomplete", snapshot->repository,
                        snapshot->commit, request.label));
        request.resume_path = resume_path;
        request.tag = identity.tag;
    }
    char draft[PATH_MAX];
    TRY(path_draft_beside(is_shared(snapshot) ? resume_path : path, draft, error));
    TRY(download(snapshot, revision, request, draft, result, error));
    const pare_status status = store(snapshot, draft, result, path_rename, path, error);
    path_remove(draft, NULL);
    return status;
}

pare_status hub_fetch(const hub_snapshot *snapshot, const char *file_name, int64_t byte_limit,
                      char path[PATH_MAX], bool *is_absent, pare_error *error) {
    *is_absent = false;
    const char *end = skip_part(file_name);
    if (end == NULL || *end != '\0') {
        return error_set(error, PARE_BAD_FILE, "'%.200s' is no plain name of a file", file_name);
    }
    TRY(cached_path(snapshot, file_name, path, error));
    if (is_intact(snapshot, path)) {
        return PARE_OK;
    }
    const download_request request = {
        .label = file_name, .byte_limit = byte_limit, .is_patient = true};
    download_result result = {0};
    const pare_status status = download_to_cache(snapshot, request, path, &result, error);
    *is_absent = result.http_status == 404 || snapshot->settings.is_offline;
    return status;
}

/* For a server that names the commit only along with a file, or not at all. */
static pare_status download_config(hub_snapshot *snapshot, download_request request,
                                   download_result *result, pare_error *error) {
    char folder[PATH_MAX];
    char downloaded[PATH_MAX];
    char path[PATH_MAX];
    TRY(folder_create_temporary(folder, error));
    pare_status status;
    TRY_OR_DONE(path_format(downloaded, error, "%s/" HUB_CONFIG_NAME, folder));
    TRY_OR_DONE(download(snapshot, snapshot->revision, request, downloaded, result, error));

    /* An answer without a commit, where the hub once named one, may be a proxy's login page. */
    if (result->commit[0] != '\0' || !is_shared(snapshot)) {
        memcpy(snapshot->commit, result->commit, sizeof snapshot->commit);
        TRY_OR_DONE(cached_path(snapshot, HUB_CONFIG_NAME, path, error));
        if (!is_shared(snapshot) || !path_exists(path)) {
            TRY_OR_DONE(store(snapshot, downloaded, result, file_copy, path, error));
        }
    }

done:
    path_remove(folder, NULL);
    return status;
}

/* Writes only what has changed, as a cache may be read-only. */
static pare_status ask_for_commit(hub_snapshot *snapshot, const char *ref_path, pare_error *error) {
    const bool is_cached = hub_has_cached(snapshot, HUB_CONFIG_NAME);
    const download_request request = {
        .label = HUB_CONFIG_NAME, .byte_limit = HUB_CONFIG_BYTE_LIMIT, .is_patient = !is_cached};
    char known[sizeof snapshot->commit];
    memcpy(known, snapshot->commit, sizeof known);
    download_result result;
    pare_status status = download(snapshot, snapshot->revision, request, NULL, &result, error);
    if (status == PARE_OK && result.commit[0] == '\0') {
        status = download_config(snapshot, request, &result, error);
    }
    if (status == PARE_IO_ERROR && is_cached && result.http_status != 404) {
        log_note("the hub does not answer for '%s', so the cached version is used", snapshot->name);
        memcpy(snapshot->commit, known, sizeof known);
        return PARE_OK;
    }
    if (status != PARE_OK || result.commit[0] == '\0' || strcmp(result.commit, known) == 0) {
        return status;
    }
    memcpy(snapshot->commit, result.commit, sizeof snapshot->commit);
    return file_write(ref_path, snapshot->commit, strlen(snapshot->commit), error);
}

static pare_status find_commit(hub_snapshot *snapshot, pare_error *error) {
    /* Without a commit nothing tells a newer version, so what is cached stays in use. */
    if (hub_has_cached(snapshot, HUB_WEIGHTS_NAME) && hub_has_cached(snapshot, HUB_CONFIG_NAME)) {
        return PARE_OK;
    }
    if (text_is_hash(snapshot->revision, 40)) {
        memcpy(snapshot->commit, snapshot->revision, sizeof snapshot->commit);
        return PARE_OK;
    }
    char ref_path[PATH_MAX];
    TRY(path_format(ref_path, error, "%s/refs/%s", snapshot->repository, snapshot->revision));
    file_read_start(ref_path, snapshot->commit, sizeof snapshot->commit - 1);
    if (!text_is_hash(snapshot->commit, 40)) {
        snapshot->commit[0] = '\0';
    }
    return snapshot->settings.is_offline && hub_has_cached(snapshot, HUB_CONFIG_NAME)
               ? PARE_OK
               : ask_for_commit(snapshot, ref_path, error);
}

static pare_status set_own_folder(hub_snapshot *snapshot, const char *version, pare_error *error) {
    return path_format(snapshot->own_folder, error, "%s/%.*s/%s", snapshot->settings.own_cache,
                       snapshot->model_length, snapshot->name, version);
}

pare_status hub_open(const char *name, hub_snapshot *out, pare_error *error) {
    if (!hub_name_is_valid(name)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' is not a name on the hub", name);
    }
    const int owner_length = (int)strcspn(name, "/");
    const int model_length = (int)strcspn(name, "@");
    *out = (hub_snapshot){.name = name,
                          .model_length = model_length,
                          .revision = name[model_length] == '@' ? name + model_length + 1 : "main"};
    TRY(hub_settings_read(&out->settings, error));
    TRY(path_format(out->repository, error, "%s/models--%.*s--%.*s", out->settings.shared_cache,
                    owner_length, name, model_length - owner_length - 1, name + owner_length + 1));
    TRY(set_own_folder(out, out->revision, error));
    TRY(find_commit(out, error));
    return is_shared(out) ? set_own_folder(out, out->commit, error) : PARE_OK;
}
