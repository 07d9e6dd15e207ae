/* Reads the hub's variables, in huggingface_hub's order. */
#include "models/import/hub_settings.h"

#include "models/download.h"

#include <string.h>
#include <strings.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"

/* A list of these ends with {0}. */
typedef struct place {
    const char *variable;
    const char *beneath;
} place;

/* clang-format off */
#define BENEATH_HF_HOME(name) \
    {"HF_HOME", name}, {"XDG_CACHE_HOME", "/huggingface" name}, {"HOME", "/.cache/huggingface" name}
/* clang-format on */

static const place shared_caches[] = {
    {"HF_HUB_CACHE", ""}, {"HUGGINGFACE_HUB_CACHE", ""}, BENEATH_HF_HOME("/hub"), {0}};
static const place token_files[] = {{"HF_TOKEN_PATH", ""}, BENEATH_HF_HOME("/token"), {0}};
static const place own_caches[] = {{"HF_HOME", "/pare"},
                                   {"XDG_CACHE_HOME", "/pare/hub"},
                                   {"HOME", "/.cache/pare/hub"},
                                   {"HF_HUB_CACHE", "/.pare"},
                                   {0}};

/* The first whose variable is set. A "~" is left unexpanded by Dockerfiles and .env files. */
static pare_status find_place(const place *places, char path[PATH_MAX], pare_error *error) {
    for (; places->variable != NULL; places++) {
        const char *root = environment_text(places->variable);
        if (root == NULL) {
            continue;
        }
        const bool is_in_home = root[0] == '~' && (root[1] == '/' || root[1] == '\0');
        const char *home = is_in_home ? environment_text("HOME") : "";
        if (home == NULL) {
            return error_set(error, PARE_FAILED, "%s starts with ~, but HOME is not set",
                             places->variable);
        }
        return path_format(path, error, "%s%s%s", home, root + is_in_home, places->beneath);
    }
    return error_set(error, PARE_FAILED, "there is no folder for the cache; set HF_HOME");
}

static bool is_switched_on(const char *variable) {
    const char *text = environment_text(variable);
    bool is_on = false;
    for (const char *const *word = NAMES("1", "on", "yes", "true"); *word != NULL; word++) {
        is_on |= text != NULL && strcasecmp(text, *word) == 0;
    }
    return is_on;
}

/* A token often ends in a line break, which would corrupt the request. */
static void read_token(hub_settings *out) {
    char stored[sizeof out->token] = "";
    char path[PATH_MAX];
    const char *text = environment_text("HF_TOKEN");
    text = text != NULL ? text : environment_text("HUGGING_FACE_HUB_TOKEN");
    if (text == NULL && find_place(token_files, path, NULL) == PARE_OK) {
        file_read_start(path, stored, sizeof stored - 1);
    }
    text = text != NULL ? text : stored;
    text += strspn(text, " \t\r\n");
    snprintf(out->token, sizeof out->token, "%.*s", (int)strcspn(text, " \t\r\n"), text);
}

pare_status hub_settings_read(hub_settings *out, pare_error *error) {
    const char *endpoint = environment_text("HF_ENDPOINT");
    *out = (hub_settings){.endpoint = endpoint != NULL ? endpoint : DEFAULT_ENDPOINT,
                          .is_offline = is_switched_on("HF_HUB_OFFLINE") ||
                                        is_switched_on("TRANSFORMERS_OFFLINE")};
    if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        read_token(out);
    }
    TRY(find_place(shared_caches, out->shared_cache, error));
    return find_place(own_caches, out->own_cache, error);
}
