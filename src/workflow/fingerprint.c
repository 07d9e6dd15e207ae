/* Hashes options, files and folder listings with XXH3. */
#include "workflow/fingerprint.h"

#include "base/cancel.h"
#include "base/file.h"
#include "data/listing.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define READ_BYTES 65536

typedef struct hasher {
    XXH3_state_t *state;
    const char *ignored;
} hasher;

/* With its terminator, so that "ab", "c" differs from "a", "bc". */
static void hash_text(hasher *hash, const char *text) {
    XXH3_128bits_update(hash->state, text, strlen(text) + 1);
}

static void hash_integer(hasher *hash, int64_t integer) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, integer);
    hash_text(hash, text);
}

static pare_status cannot_read(const char *path, pare_error *error) {
    return error_set(error, PARE_IO_ERROR, "cannot read '%s': %s", path, strerror(errno));
}

static pare_status hash_content(hasher *hash, const char *path, pare_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (stream == NULL) {
        return cannot_read(path, error);
    }
    uint8_t block[READ_BYTES];
    for (size_t size; (size = fread(block, 1, sizeof block, stream)) > 0;) {
        XXH3_128bits_update(hash->state, block, size);
    }
    pare_status status = ferror(stream) ? cannot_read(path, error) : PARE_OK;
    fclose(stream);
    return status;
}

static int compare_entries(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool is_ignored(const hasher *hash, const FTSENT *entry) {
    return entry->fts_name[0] == '.' || strcmp(entry->fts_path, hash->ignored) == 0 ||
           (entry->fts_info != FTS_F && folder_is_run(entry->fts_path));
}

static pare_status hash_listing(hasher *hash, const char *path, pare_error *error) {
    char root[PATH_MAX];
    FTS *walk = NULL;
    if (realpath(path, root) != NULL) {
        walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    }
    if (walk == NULL) {
        return cannot_read(path, error);
    }
    for (FTSENT *entry; !cancel_is_requested() && (entry = fts_read(walk)) != NULL;) {
        if (entry->fts_level > 0 && is_ignored(hash, entry)) {
            fts_set(walk, entry, FTS_SKIP);
            continue;
        }
        hash_text(hash, entry->fts_path + strlen(root));
        if (entry->fts_info == FTS_F) {
            hash_integer(hash, entry->fts_statp->st_size);
            hash_integer(hash, entry->fts_statp->st_mtim.tv_sec);
            hash_integer(hash, entry->fts_statp->st_mtim.tv_nsec);
        }
    }
    fts_close(walk);
    return cancel_check(error);
}

static pare_status hash_path(hasher *hash, const char *path, pare_error *error) {
    struct stat info;
    if (stat(path, &info) != 0 || !(S_ISREG(info.st_mode) || S_ISDIR(info.st_mode))) {
        hash_text(hash, "missing");
        return PARE_OK;
    }
    hash_integer(hash, S_ISDIR(info.st_mode) ? -1 : info.st_size);
    return S_ISDIR(info.st_mode) ? hash_listing(hash, path, error)
                                 : hash_content(hash, path, error);
}

/* Where a file lies stays out of the key, so that a project can be moved. The names of outputs
 * and of listed inputs go in, as they can show in what is written. */
static pare_status hash_item(hasher *hash, const step_option *option, const char *text,
                             pare_error *error) {
    bool is_input = option_is_input(option) && path_exists(text);
    if (option->type == OPTION_OUTPUT || (is_input && option->is_list)) {
        hash_text(hash, basename(text));
    } else if (!is_input) {
        hash_text(hash, text);
    }
    return is_input ? hash_path(hash, text, error) : PARE_OK;
}

static pare_status hash_inputs(hasher *hash, const step_call *call, pare_error *error) {
    const step_def *step = call->step;
    hash_text(hash, step->name);
    hash_integer(hash, step->version);
    hash_integer(hash, step->depends_on_threads ? step_threads(call) : 0);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        const char *const *items;
        size_t count = step_list(call, option->name, &items);
        if (option->is_secret || option->is_outside_key || count == 0) {
            continue;
        }
        hash_text(hash, option->name);
        hash_integer(hash, (int64_t)call->values[i].count);
        for (size_t j = 0; j < count; j++) {
            TRY(hash_item(hash, option, items[j], error));
        }
    }
    return PARE_OK;
}

static pare_status hash_outputs(hasher *hash, const step_call *call, pare_error *error) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0;
             option->type == OPTION_OUTPUT && !option->is_shared && j < call->values[i].count;
             j++) {
            TRY(hash_path(hash, call->values[i].items[j], error));
        }
    }
    return PARE_OK;
}

typedef pare_status call_hasher(hasher *hash, const step_call *call, pare_error *error);

static pare_status digest(call_hasher *feed, const step_call *call, const char *ignored,
                          fingerprint *out, pare_error *error) {
    hasher hash = {XXH3_createState(), ignored};
    if (hash.state == NULL) {
        return error_out_of_memory(error);
    }
    XXH3_128bits_reset(hash.state);
    pare_status status = feed(&hash, call, error);
    XXH128_hash_t sum = XXH3_128bits_digest(hash.state);
    snprintf(out->text, sizeof out->text, "%016" PRIx64 "%016" PRIx64, sum.high64, sum.low64);
    XXH3_freeState(hash.state);
    return status;
}

pare_status fingerprint_inputs(const step_call *call, const char *ignored, fingerprint *out,
                               pare_error *error) {
    return digest(hash_inputs, call, ignored, out, error);
}

pare_status fingerprint_outputs(const step_call *call, fingerprint *out, pare_error *error) {
    return digest(hash_outputs, call, "", out, error);
}
