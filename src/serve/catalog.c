/* A request holds the version that it began with, so a retired one goes when its last one ends. */
#include "serve/catalog.h"

#include "base/cancel.h"
#include "base/log.h"
#include "models/model_parts.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

/* What is known of a version; or, as version 0, why a whole model is not followed. */
typedef struct entry {
    char name[NAME_MAX + 1];
    int64_t version;
    uint64_t stamp;  /* Of the files at the last attempt. */
    text_list parts; /* Those that belonged to the model then, in `memory`. */
    arena memory;
    served_model *served;
    pare_status status; /* Of the last attempt. */
    pare_error reason;
    bool is_unloaded;
    bool is_wanted; /* During a refresh. */
    struct entry *next;
} entry;

struct catalog {
    const char *path;
    const char *only_name;
    const run_settings *settings;
    bool has_started;

    /* Who changes the entries holds the first throughout, and the second for the change itself. */
    pthread_mutex_t loading;
    pthread_mutex_t lock;
    entry *entries; /* By name, the latest first. */
};

catalog *catalog_create(const char *path, const char *name, const run_settings *settings) {
    catalog *self = malloc(sizeof *self);
    if (self != NULL) {
        *self = (catalog){.path = path, .only_name = name, .settings = settings};
        pthread_mutex_init(&self->loading, NULL);
        pthread_mutex_init(&self->lock, NULL);
    }
    return self;
}

/* Of one model, or with NULL of all. */
static void mark_unwanted(catalog *self, const char *name) {
    for (entry *next = self->entries; next != NULL; next = next->next) {
        next->is_wanted = name != NULL && strcmp(next->name, name) != 0;
    }
}

static void retire_unwanted(catalog *self) {
    for (entry **link = &self->entries; *link != NULL;) {
        entry *next = *link;
        if (next->is_wanted) {
            link = &next->next;
            continue;
        }
        pthread_mutex_lock(&self->lock);
        *link = next->next;
        pthread_mutex_unlock(&self->lock);
        if (next->served != NULL && self->has_started) {
            log_note("%s: retired version %" PRId64, next->name, next->version);
        }
        served_model_drop(next->served);
        arena_release(&next->memory);
        free(next);
    }
}

void catalog_free(catalog *self) {
    if (self != NULL) {
        self->has_started = false;
        mark_unwanted(self, NULL);
        retire_unwanted(self);
        pthread_mutex_destroy(&self->loading);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
}

static entry **find_place(catalog *self, const char *name, int64_t version) {
    entry **link = &self->entries;
    while (*link != NULL && (strcmp((*link)->name, name) < 0 ||
                             (strcmp((*link)->name, name) == 0 && (*link)->version > version))) {
        link = &(*link)->next;
    }
    return link;
}

static entry *find_entry(catalog *self, const char *name, int64_t version) {
    entry *found = *find_place(self, name, version);
    return found != NULL && found->version == version && strcmp(found->name, name) == 0 ? found
                                                                                        : NULL;
}

/* Puts in what an attempt gave. If it gave no model, an earlier one goes on serving. */
static pare_status record(catalog *self, const char *name, entry outcome, pare_error *error) {
    entry *known = find_entry(self, name, outcome.version);
    entry *target = known != NULL ? known : malloc(sizeof *target);
    if (target == NULL) {
        served_model_drop(outcome.served);
        arena_release(&outcome.memory);
        return error_out_of_memory(error);
    }
    entry **link = find_place(self, name, outcome.version);
    served_model *earlier = known == NULL ? NULL : known->served;
    snprintf(outcome.name, sizeof outcome.name, "%s", name);
    outcome.is_wanted = true;
    outcome.next = known != NULL ? known->next : *link;
    outcome.served = outcome.served != NULL ? outcome.served : earlier;
    if (known != NULL) {
        arena_release(&known->memory);
    }
    pthread_mutex_lock(&self->lock);
    *target = outcome;
    *link = target;
    pthread_mutex_unlock(&self->lock);
    served_model_drop(outcome.served != earlier ? earlier : NULL);
    if (outcome.status != PARE_OK && self->has_started) {
        log_warning("%s: %s", name, outcome.reason.message);
    }
    return PARE_OK;
}

/* Changes when the file does. */
static uint64_t stamp_of(const char *path, uint64_t seed) {
    struct stat info = {0};
    stat(path, &info);
    const int64_t facts[] = {(int64_t)info.st_ino, info.st_size, info.st_ctim.tv_sec,
                             info.st_ctim.tv_nsec};
    return XXH3_64bits_withSeed(facts, sizeof facts, seed);
}

/* One look at one model. */
typedef struct refresh_job {
    catalog *owner;
    const char *name;
    bool retries;
    uint64_t config_stamp; /* With its label files. */
    arena memory;
    json_t *config;
    int64_t *versions;
    size_t version_count;
} refresh_job;

static bool is_up_to_date(const refresh_job *job, int64_t version, uint64_t stamp) {
    entry *known = find_entry(job->owner, job->name, version);
    if (known == NULL || known->stamp != stamp || (job->retries && known->status != PARE_OK)) {
        return false;
    }
    known->is_wanted = true;
    return true;
}

/* Every poll asks this, so it reads no file. */
static uint64_t stamp_of_model(const char *path, const text_list *parts, uint64_t seed) {
    uint64_t stamp = stamp_of(path, seed);
    for (size_t i = 0; i < parts->count; i++) {
        stamp = stamp_of(parts->items[i], stamp);
    }
    return stamp;
}

static pare_status refresh_version(const refresh_job *job, const model_source *source,
                                   pare_error *error) {
    const entry *known = find_entry(job->owner, job->name, source->version);
    if (known != NULL &&
        is_up_to_date(job, source->version,
                      stamp_of_model(source->path, &known->parts, job->config_stamp))) {
        return PARE_OK;
    }
    entry outcome = {.version = source->version};
    outcome.status =
        model_list_parts(source->path, &outcome.memory, &outcome.parts, &outcome.reason);
    outcome.stamp = stamp_of_model(source->path, &outcome.parts, job->config_stamp);
    if (outcome.status == PARE_OK) {
        outcome.status =
            served_model_load(source, job->owner->settings, &outcome.served, &outcome.reason);
    }
    if (outcome.status == PARE_CANCELLED) {
        arena_release(&outcome.memory);
        return cancel_check(error);
    }
    TRY(record(job->owner, job->name, outcome, error));
    if (outcome.status == PARE_OK) {
        log_note("%s: loaded version %" PRId64, job->name, source->version);
    }
    /* Loading leaves gaps in the heap, which would otherwise add up to several models' size. */
    malloc_trim(0);
    return PARE_OK;
}

static bool policy_allows(const json_t *config, int64_t version, int64_t served_count) {
    const json_t *listed = json_at(config, "version_policy.specific.versions");
    bool is_listed = false;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        is_listed |= json_number_value(json_array_get(listed, i)) == (double)version;
    }
    return json_at(config, "version_policy.specific") != NULL
               ? is_listed
               : json_at(config, "version_policy.all") != NULL ||
                     served_count <
                         MAX(json_integer_at(config, "version_policy.latest.num_versions"), 1);
}

static void keep_all(catalog *self, const char *name) {
    for (entry *next = self->entries; next != NULL; next = next->next) {
        next->is_wanted |= strcmp(next->name, name) == 0;
    }
}

static pare_status read_folder(refresh_job *job, const char *folder, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" CONFIG_FILE, folder));
    job->config_stamp = stamp_of(path, 0);
    TRY(repository_versions(folder, &job->memory, &job->versions, &job->version_count, error));
    TRY(triton_config_read(folder, &job->config, error));
    const json_t *outputs = json_object_get(job->config, "output");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const char *file = json_text_at(json_array_get(outputs, i), "label_filename");
        TRY(path_format(path, error, "%s/%s", folder, file));
        job->config_stamp = file[0] == '\0' ? job->config_stamp : stamp_of(path, job->config_stamp);
    }
    bool allows_any = job->version_count == 0;
    for (size_t i = 0; i < job->version_count; i++) {
        allows_any |= policy_allows(job->config, job->versions[i], 0);
    }
    return allows_any ? PARE_OK
                      : error_set(error, PARE_BAD_FILE,
                                  "its version_policy names no version that '%s' has", folder);
}

/* A version that fails does not count, so the one before it serves. */
static pare_status refresh_folder(refresh_job *job, pare_error *error) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(folder, error, "%s/%s", job->owner->path, job->name));
    entry trouble = {0};
    trouble.status = read_folder(job, folder, &trouble.reason);
    trouble.stamp = job->config_stamp;
    if (trouble.status != PARE_OK) {
        keep_all(job->owner, job->name);
        return is_up_to_date(job, 0, trouble.stamp) ? PARE_OK
                                                    : record(job->owner, job->name, trouble, error);
    }
    model_source source = {job->name, 0, path, folder, job->config};
    int64_t served_count = 0;
    for (size_t i = 0; i < job->version_count; i++) {
        source.version = job->versions[i];
        if (policy_allows(job->config, source.version, served_count)) {
            TRY(repository_model_path(folder, source.version, job->config, path, error));
            TRY(refresh_version(job, &source, error));
            served_count += find_entry(job->owner, job->name, source.version)->served != NULL;
        }
    }
    return PARE_OK;
}

static pare_status refresh_model(catalog *self, const char *name, bool retries, pare_error *error) {
    const entry *whole = find_entry(self, name, 0);
    if (whole != NULL && whole->is_unloaded && !retries) {
        keep_all(self, name);
        return PARE_OK;
    }
    refresh_job job = {.owner = self, .name = name, .retries = retries};
    const pare_status status =
        self->only_name != NULL
            ? refresh_version(&job, &(model_source){name, 1, self->path, NULL, NULL}, error)
            : refresh_folder(&job, error);
    json_decref(job.config);
    arena_release(&job.memory);
    return status;
}

static pare_status refresh_repository(catalog *self, arena *memory, pare_error *error) {
    folder_listing listing;
    TRY(folder_list(self->path, memory, &listing, error));
    for (size_t i = 0; i < listing.folders.count; i++) {
        const char *name = basename(listing.folders.items[i]);
        if (repository_check_name(name, NULL) == PARE_OK) {
            TRY(refresh_model(self, name, false, error));
        }
    }
    return PARE_OK;
}

pare_status catalog_refresh(catalog *self, pare_error *error) {
    arena memory = {0};
    pthread_mutex_lock(&self->loading);
    mark_unwanted(self, NULL);
    const pare_status status = self->only_name != NULL
                                   ? refresh_model(self, self->only_name, false, error)
                                   : refresh_repository(self, &memory, error);
    if (status == PARE_OK) {
        retire_unwanted(self);
    }
    pthread_mutex_unlock(&self->loading);
    arena_release(&memory);
    return status;
}

pare_status catalog_start(catalog *self, pare_error *error) {
    TRY(catalog_refresh(self, error));
    self->has_started = true;
    bool serves = false;
    for (const entry *next = self->entries; next != NULL; next = next->next) {
        serves |= next->served != NULL;
    }
    for (const entry *next = self->entries; next != NULL; next = next->next) {
        if (!serves && next->next == NULL) {
            return error_set(error, next->status, "%s", next->reason.message);
        }
        if (next->status != PARE_OK) {
            log_warning("%s: %s", next->name, next->reason.message);
        }
    }
    if (self->entries == NULL) {
        log_warning("'%s' holds no NAME/VERSION/model.onnx yet; `pare deploy` adds one",
                    self->path);
    }
    return PARE_OK;
}

static pare_status check_known(const catalog *self, const char *name, pare_error *error) {
    char folder[PATH_MAX];
    TRY(repository_check_name(name, error));
    TRY(path_format(folder, error, "%s/%s", self->path, name));
    return (self->only_name != NULL ? strcmp(name, self->only_name) == 0 : path_is_folder(folder))
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "there is no model '%s'", name);
}

/* The first trouble that the model has. */
static pare_status check_loaded(catalog *self, const char *name, pare_error *error) {
    bool has_version = false;
    for (const entry *next = self->entries; next != NULL; next = next->next) {
        if (strcmp(next->name, name) == 0 && next->status != PARE_OK) {
            return error_set(error, PARE_BAD_FILE, "%s", next->reason.message);
        }
        has_version |= strcmp(next->name, name) == 0;
    }
    return has_version ? PARE_OK
                       : error_set(error, PARE_BAD_FILE, "'%s' has no version to serve", name);
}

pare_status catalog_load(catalog *self, const char *name, pare_error *error) {
    TRY(check_known(self, name, error));
    pthread_mutex_lock(&self->loading);
    mark_unwanted(self, name);
    pare_status status = refresh_model(self, name, true, error);
    if (status == PARE_OK) {
        retire_unwanted(self);
        status = check_loaded(self, name, error);
    }
    pthread_mutex_unlock(&self->loading);
    return status;
}

pare_status catalog_unload(catalog *self, const char *name, pare_error *error) {
    TRY(check_known(self, name, error));
    pthread_mutex_lock(&self->loading);
    mark_unwanted(self, name);
    const pare_status status =
        record(self, name, (entry){.reason = {"unloaded"}, .is_unloaded = true}, error);
    if (status == PARE_OK) {
        retire_unwanted(self);
    }
    pthread_mutex_unlock(&self->loading);
    return status;
}

static entry *find_served(catalog *self, const char *name, int64_t version) {
    entry *next = self->entries;
    while (next != NULL && (next->served == NULL || strcmp(next->name, name) != 0 ||
                            (version != 0 && next->version != version))) {
        next = next->next;
    }
    return next;
}

served_model *catalog_find(catalog *self, const char *name, int64_t version) {
    pthread_mutex_lock(&self->lock);
    const entry *found = find_served(self, name, version);
    served_model *held = found == NULL ? NULL : served_model_hold(found->served);
    pthread_mutex_unlock(&self->lock);
    return held;
}

void catalog_visit(catalog *self, catalog_visitor *visit, void *user) {
    pthread_mutex_lock(&self->lock);
    for (const entry *next = self->entries; next != NULL; next = next->next) {
        visit(user, next->name, next->version, next->served, next->reason.message);
    }
    pthread_mutex_unlock(&self->lock);
}

bool catalog_is_ready(catalog *self) {
    bool is_ready = true;
    pthread_mutex_lock(&self->lock);
    for (const entry *next = self->entries; next != NULL; next = next->next) {
        is_ready &= next->is_unloaded || find_served(self, next->name, 0) != NULL;
    }
    pthread_mutex_unlock(&self->lock);
    return is_ready;
}
