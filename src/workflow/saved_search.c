/* Checks that a saved search is the one that the command describes. */
#include "workflow/saved_search.h"

#include "base/file.h"

#include <string.h>

static pare_status check_state(const saved_search *kind, json_t *identity, const json_t *state,
                               pare_error *error) {
    if (json_integer_at(state, "version") > kind->version) {
        return error_set(error, PARE_NEWER_VERSION, "a newer pare wrote '%s'; upgrade pare",
                         kind->path);
    }
    if (strcmp(json_text_at(state, "format"), kind->format) != 0 ||
        !json_is_array(json_at(state, kind->list_key))) {
        return error_set(error, PARE_BAD_FILE, "'%s' is not from `%s`; --recreate starts again",
                         kind->path, kind->format);
    }
    const char *name;
    json_t *value;
    json_object_foreach(identity, name, value) {
        if (!json_equal(value, json_object_get(json_at(state, "identity"), name))) {
            return error_set(
                error, PARE_FAILED,
                "the search in '%s' had another %s; give another folder, or --recreate to drop it",
                kind->path, name);
        }
    }
    return PARE_OK;
}

pare_status saved_search_open(const saved_search *kind, json_t *identity, bool recreates,
                              json_t **out, pare_error *error) {
    if (recreates || !path_exists(kind->path)) {
        *out = json_pack("{s:s, s:i, s:o, s:[]}", "format", kind->format, "version", kind->version,
                         "identity", identity, kind->list_key);
        return *out == NULL ? error_out_of_memory(error) : PARE_OK;
    }
    *out = NULL;
    pare_status status = json_read(kind->path, "the state of a search", out, error);
    status = status == PARE_OK ? check_state(kind, identity, *out, error) : status;
    json_decref(identity);
    return status;
}
