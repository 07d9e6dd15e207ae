/* Checks that a saved search is the one that the command describes. */
#include "workflow/saved_search.h"

#include "base/file.h"
#include "jobs/files/input_files.h"
#include "workflow/run_folder.h"

#include <string.h>

/* Early searches stored fewer fingerprints. For what they lack, the files' times must vouch. */
static pare_status check_times(const saved_search *kind, pare_error *error) {
    for (size_t i = 0; i < kind->inputs.count; i++) {
        bool is_newer;
        TRY(input_is_newer(kind->inputs.items[i], kind->path, &is_newer, error));
        if (is_newer) {
            return error_set(error, PARE_FAILED,
                             "'%s' was modified after the search in '%s'; give another folder, or "
                             "--recreate to drop it; if nothing has changed, touch that file",
                             kind->inputs.items[i], kind->path);
        }
    }
    return PARE_OK;
}

static pare_status check_state(saved_search *kind, json_t *identity, const json_t *state,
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
        const json_t *saved = json_object_get(json_at(state, "identity"), name);
        if (json_equal(value, saved)) {
            continue;
        }
        kind->was_migrated = true;
        const bool has_outline =
            json_is_string(value) && json_is_string(saved) &&
            fingerprint_has_outline(json_string_value(value), json_string_value(saved));
        if (saved != NULL && !has_outline) {
            return error_set(
                error, PARE_FAILED,
                "the search in '%s' had another %s; give another folder, or --recreate to drop it",
                kind->path, name);
        }
    }
    return kind->was_migrated ? check_times(kind, error) : PARE_OK;
}

/* A search would replace that pipeline's result and report. */
static pare_status refuse_pipeline_folder(const saved_search *kind, pare_error *error) {
    char folder[PATH_MAX];
    char resolved[PATH_MAX];
    TRY(path_folder_of(kind->path, folder, error));
    TRY(path_format(resolved, error, "%s/" RUN_RESOLVED_NAME, folder));
    if (path_exists(resolved)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' is a pipeline's run folder; give a new or empty one", folder);
    }
    return PARE_OK;
}

static pare_status open_state(saved_search *kind, json_t *identity, bool recreates,
                              bool may_replace, json_t **out, pare_error *error) {
    if (!path_exists(kind->path)) {
        TRY(refuse_pipeline_folder(kind, error));
    } else if (!recreates) {
        TRY(json_read(kind->path, "the state of a search", out, error));
        const pare_status status = check_state(kind, identity, *out, error);
        if (status == PARE_OK) {
            return json_object_set(*out, "identity", identity) == 0 ? PARE_OK
                                                                    : error_out_of_memory(error);
        }
        if (status != PARE_FAILED || !may_replace) {
            return status;
        }
        json_decref(*out);
    }
    kind->was_migrated = false;
    *out = json_pack("{s:s, s:i, s:O, s:[]}", "format", kind->format, "version", kind->version,
                     "identity", identity, kind->list_key);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status saved_search_open(saved_search *kind, json_t *identity, bool recreates,
                              bool may_replace, json_t **out, pare_error *error) {
    *out = NULL;
    const pare_status status = open_state(kind, identity, recreates, may_replace, out, error);
    json_decref(identity);
    return status;
}
