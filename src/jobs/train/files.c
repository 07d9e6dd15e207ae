/* Locks a training run's files, and keeps those of the run before it. */
#include "jobs/train/files.h"

#include "base/log.h"
#include "data/folder_files.h"
#include "ranks/ranks.h"
#include "recipe/document.h"
#include "train/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define RECIPE_NAME "recipe.yaml"

enum {
    CHECKPOINT,
    SNAPSHOTS,
    LOGS
};

/* Anything else in these folders is the user's. */
static const struct {
    const char *name;
    const char *patterns[4];
} folders[] = {
    [CHECKPOINT] = {"checkpoint",
                    {CHECKPOINT_MODEL_NAME, CHECKPOINT_OPTIMIZER_NAME, CHECKPOINT_STATE_NAME}},
    [SNAPSHOTS] = {"snapshots", {"step-*[0-9].onnx"}},
    [LOGS] = {"logs", {RUN_LOG_TABLE_NAME, RUN_LOG_EVENTS_NAME, RECIPE_NAME}},
};

static pare_status name_folder(const char *prefix, size_t kind, char path[PATH_MAX],
                               pare_error *error) {
    return path_format(path, error, "%s%s", prefix, folders[kind].name);
}

/* Two runs would mix their files in one checkpoint. NFS cannot lock a folder, and goes without. */
static pare_status lock_logs(train_files *self, pare_error *error) {
    char path[PATH_MAX];
    TRY(name_folder(self->beside, LOGS, path, error));
    if (self->lock < 0) {
        self->lock = open(path, O_RDONLY | O_CLOEXEC);
    }
    if (self->lock >= 0 && flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return error_set(error, PARE_FAILED,
                         "another run is training '%s'; wait for it, or give another output",
                         self->output);
    }
    return PARE_OK;
}

pare_status train_files_open(train_files *self, const train_request *request, pare_error *error) {
    *self = (train_files){.output = request->output_path, .lock = -1};
    TRY(path_format(self->beside, error, "%s.", self->output));
    TRY(path_format(self->aside, error, "%s.earlier/", self->output));
    if (!rank_is_lead() || request->is_dry_run) {
        return PARE_OK;
    }
    return lock_logs(self, error);
}

void train_files_release(train_files *self) {
    if (self->lock >= 0) {
        close(self->lock);
    }
}

/* The folder comes along with its mode, which may be what keeps its files private. */
static pare_status copy_files(const char *from, const char *to, size_t kind, pare_error *error) {
    char source_folder[PATH_MAX];
    char target_folder[PATH_MAX];
    TRY(name_folder(from, kind, source_folder, error));
    TRY(name_folder(to, kind, target_folder, error));
    arena memory = {0};
    text_list names = {0};
    pare_status status =
        folder_find_files(source_folder, folders[kind].patterns, &memory, &names, error);
    if (status == PARE_OK && names.count > 0) {
        status = folder_create(target_folder, error);
        path_take_mode(target_folder, source_folder);
    }
    for (size_t i = 0; i < names.count && status == PARE_OK; i++) {
        const char *source = arena_format(&memory, "%s/%s", source_folder, names.items[i]);
        const char *target = arena_format(&memory, "%s/%s", target_folder, names.items[i]);
        status = memory.failed ? error_out_of_memory(error) : file_copy(source, target, error);
    }
    arena_release(&memory);
    return status;
}

/* The copy appears under its name only when it is whole. */
static pare_status set_aside(train_files *self, pare_error *error) {
    char draft[PATH_MAX];
    char prefix[PATH_MAX];
    TRY(path_draft_beside(self->output, draft, error));
    TRY(path_format(prefix, error, "%s/", draft));
    pare_status status = PARE_OK;
    for (size_t kind = 0; kind < ARRAY_COUNT(folders) && status == PARE_OK; kind++) {
        status = copy_files(self->beside, prefix, kind, error);
    }
    if (status == PARE_OK && path_exists(draft)) {
        status = path_rename(draft, self->aside, error);
        self->has_set_aside = status == PARE_OK;
    }
    path_remove(draft, NULL);
    return status;
}

static struct stat checkpoint_facts(const train_files *self) {
    char path[PATH_MAX];
    struct stat info = {0};
    if (name_folder(self->beside, CHECKPOINT, path, NULL) == PARE_OK) {
        stat(path, &info);
    }
    return info;
}

/* The checkpoint stays until the new run's first one replaces it. */
static pare_status start_afresh(train_files *self, const train_job *job, pare_error *error) {
    /* A copy that is there already is of the last run that wrote the output. */
    if (!path_exists(self->aside)) {
        TRY(set_aside(self, error));
    }
    self->earlier_checkpoint = checkpoint_facts(self);
    TRY(snapshots_clear(job->snapshots.folder, error));
    if (job->recipe.document == NULL) {
        return folder_remove_file(job->log.folder, RECIPE_NAME, error);
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" RECIPE_NAME, job->log.folder));
    return document_write(job->recipe.document, path, error);
}

pare_status train_files_begin(train_files *self, const train_job *job, pare_error *error) {
    if (!rank_is_lead()) {
        return PARE_OK;
    }
    TRY(folder_create(job->log.folder, error));
    TRY(lock_logs(self, error));
    return job->resumed == NULL ? start_afresh(self, job, error) : PARE_OK;
}

static pare_status drop_aside(const train_files *self, pare_error *error) {
    for (size_t kind = 0; kind < ARRAY_COUNT(folders); kind++) {
        char path[PATH_MAX];
        TRY(name_folder(self->aside, kind, path, error));
        TRY(folder_remove_matching(path, folders[kind].patterns, error));
        rmdir(path);
    }
    rmdir(self->aside);
    return PARE_OK;
}

static pare_status put_back(const train_files *self, pare_error *error) {
    char path[PATH_MAX];
    TRY(name_folder(self->beside, SNAPSHOTS, path, error));
    TRY(snapshots_clear(path, error));
    TRY(copy_files(self->aside, self->beside, SNAPSHOTS, error));
    TRY(copy_files(self->aside, self->beside, LOGS, error));
    return drop_aside(self, error);
}

pare_status train_files_end(train_files *self, pare_status status, pare_error *error) {
    if (!rank_is_lead()) {
        return status;
    }
    if (status == PARE_OK) {
        return drop_aside(self, error);
    }
    const struct stat now = checkpoint_facts(self);
    const bool has_saved = now.st_ctim.tv_sec != self->earlier_checkpoint.st_ctim.tv_sec ||
                           now.st_ctim.tv_nsec != self->earlier_checkpoint.st_ctim.tv_nsec;
    if (self->has_set_aside && !has_saved) {
        put_back(self, NULL);
    }
    if (path_exists(self->aside)) {
        log_note("the earlier run's checkpoint, snapshots and logs are in '%s'", self->aside);
    }
    return status;
}
