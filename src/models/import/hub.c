/* The hub's addresses, and the cache: each file lies beside another that holds its SHA-256. */
#include "models/import/hub.h"

#include "base/log.h"
#include "models/download.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define PART_LIMIT 96

/* Where one part of a name ends; NULL if it is unfit for a URL or for a folder's name. */
static const char *skip_part(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length == 0 || length > PART_LIMIT || text[0] == '.' ? NULL : text + length;
}

bool hub_name_is_valid(const char *name) {
    const char *end = skip_part(name);
    end = end != NULL && *end == '/' ? skip_part(end + 1) : NULL;
    if (end != NULL && *end == '@') {
        end = skip_part(end + 1);
    }
    return end != NULL && *end == '\0';
}

static pare_status find_cache(char folder[PATH_MAX], pare_error *error) {
    static const struct {
        const char *variable;
        const char *beneath;
    } places[] = {{"HF_HOME", "pare"}, {"XDG_CACHE_HOME", "pare/hub"}, {"HOME", ".cache/pare/hub"}};
    for (size_t i = 0; i < ARRAY_COUNT(places); i++) {
        const char *root = environment_text(places[i].variable);
        if (root != NULL) {
            return path_format(folder, error, "%s/%s", root, places[i].beneath);
        }
    }
    return error_set(error, PARE_FAILED, "there is no folder for the cache; set HF_HOME");
}

static bool is_intact(const char *path, const char *hash_path) {
    uint8_t *recorded;
    size_t size;
    if (!path_exists(path) || file_read(hash_path, &recorded, &size, NULL) != PARE_OK) {
        return false;
    }
    sha256_text actual;
    bool matches =
        file_sha256(path, &actual, NULL) == PARE_OK && strcmp(actual.digits, (char *)recorded) == 0;
    free(recorded);
    if (!matches) {
        log_warning("the cached '%s' is damaged, so it is downloaded again", path);
    }
    return matches;
}

/* A token pasted from a file often ends in a line break, which would corrupt the request. */
static const char *read_token(char *buffer, size_t size) {
    const char *text = environment_text("HF_TOKEN");
    text = text == NULL ? "" : text + strspn(text, " \t\r\n");
    snprintf(buffer, size, "%.*s", (int)strcspn(text, " \t\r\n"), text);
    return buffer[0] == '\0' ? NULL : buffer;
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

static pare_status download(const download_request *request, const char *path,
                            const char *hash_path, pare_error *error) {
    download_result result;
    pare_error cause;
    pare_status status = download_file(request, path, &result, &cause);
    if (status != PARE_OK) {
        return error_set(error, status, "%s%s", cause.message, advice_for(result.http_status));
    }
    return file_write(hash_path, result.sha256.digits, strlen(result.sha256.digits), error);
}

pare_status hub_fetch(const char *name, const char *file_name, int64_t byte_limit,
                      char path[PATH_MAX], pare_error *error) {
    if (!hub_name_is_valid(name)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' is not a name on the hub", name);
    }
    int model_length = (int)strcspn(name, "@");
    const char *revision = name[model_length] == '@' ? name + model_length + 1 : "main";
    char cache[PATH_MAX];
    char hash_path[PATH_MAX];
    TRY(find_cache(cache, error));
    TRY(path_format(path, error, "%s/%.*s/%s/%s", cache, model_length, name, revision, file_name));
    TRY(path_format(hash_path, error, "%s.sha256", path));
    if (is_intact(path, hash_path)) {
        return PARE_OK;
    }

    const char *endpoint = environment_text("HF_ENDPOINT");
    endpoint = endpoint == NULL ? DEFAULT_ENDPOINT : endpoint;
    char url[PATH_MAX];
    TRY(path_format(url, error, "%s%s%.*s/resolve/%s/%s", endpoint,
                    path_has_extension(endpoint, "/") ? "" : "/", model_length, name, revision,
                    file_name));
    char token[8192];
    download_request request = {.url = url,
                                .token = read_token(token, sizeof token),
                                .label = file_name,
                                .byte_limit = byte_limit};
    pare_status status = download(&request, path, hash_path, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot download %s of '%s'", file_name, name);
}
