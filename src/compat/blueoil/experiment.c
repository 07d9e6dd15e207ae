/* Opens an experiment's folder and configuration, and runs an action on it. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "jobs/files/paths.h"
#include "models/model_file.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *folder_of(const char *given, const char *variable, const char *fallback) {
    const char *set = getenv(variable);
    return given != NULL ? given : set != NULL && set[0] != '\0' ? set : fallback;
}

static const char *choose_id(const experiment *self) {
    if (self->request->id != NULL || self->request->action != EXPERIMENT_TRAIN) {
        return self->request->id != NULL ? self->request->id
                                         : NAMES(EXPERIMENT_ACTION_NAMES)[self->request->action];
    }
    const char *name = basename(self->request->configuration_path);
    const char *dot = strrchr(name, '.');
    char stamp[16];
    strftime(stamp, sizeof stamp, "%Y%m%d%H%M%S",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return arena_format(self->memory, "%.*s_%s",
                        (int)(dot == NULL ? strlen(name) : (size_t)(dot - name)), name, stamp);
}

static pare_status set_path(const experiment *self, const char *key, const char *path,
                            pare_error *error) {
    TRY(path_resolve(path, self->memory, &path, error));
    return json_object_set_new(self->settings, key, json_string(path)) == 0
               ? PARE_OK
               : error_set(error, PARE_FAILED, "the path '%s' is not UTF-8", path);
}

static pare_status set_size(const experiment *self, const char *text, pare_error *error) {
    char *end;
    const long height = strtol(text, &end, 10);
    const long width = *end == 'x' || *end == 'X' ? strtol(end + 1, &end, 10) : height;
    if (*end != '\0' || MIN(width, height) < 1 || MAX(width, height) > 8192) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--size is like 128 or 96x128, up to 8192, not '%s'", text);
    }
    return json_object_set_new(self->settings, "common.image_size",
                               json_pack("[i, i]", (int)height, (int)width)) == 0
               ? PARE_OK
               : error_out_of_memory(error);
}

static pare_status apply_options(experiment *self, pare_error *error) {
    const experiment_request *request = self->request;
    TRY(request->configuration_path != NULL
            ? configuration_merge_file(self->settings, request->configuration_path, error)
            : PARE_OK);
    TRY(request->size != NULL ? set_size(self, request->size, error) : PARE_OK);
    if (request->network != NULL) {
        json_object_set_new(self->settings, "network_name", json_text(request->network));
    }
    if (request->dataset_path != NULL) {
        json_object_del(self->settings, "dataset.test_path");
        json_object_del(self->settings, "dataset.format");
        TRY(set_path(self, "dataset.train_path", request->dataset_path, error));
    }
    const char *stored = setting_text(self->settings, "dataset.data_dir");
    TRY(set_path(self, "dataset.data_dir",
                 stored != NULL && request->data_folder == NULL
                     ? stored
                     : folder_of(request->data_folder, "DATA_DIR", "dataset"),
                 error));
    return configuration_complete(self->settings, &self->network, error);
}

static pare_status open_experiment(experiment *self, pare_error *error) {
    const experiment_request *request = self->request;
    self->id = choose_id(self);
    self->folder = arena_format(self->memory, "%s/%s",
                                folder_of(request->output_folder, "OUTPUT_DIR", "saved"), self->id);
    const char *path = arena_format(self->memory, "%s/" CONFIGURATION_NAME, self->folder);
    if (self->memory->failed || self->settings == NULL) {
        return error_out_of_memory(error);
    }
    const bool starts_anew = request->action == EXPERIMENT_TRAIN &&
                             request->configuration_path != NULL &&
                             (request->recreates || !path_exists(path));
    if (request->id != NULL && !starts_anew) {
        if (!path_exists(path)) {
            return error_set(
                error, PARE_IO_ERROR,
                "there is no experiment at '%s'; check --experiment-id and --output-dir",
                self->folder);
        }
        TRY(configuration_merge_file(self->settings, path, error));
        self->saved = json_deep_copy(self->settings);
    }
    return apply_options(self, error);
}

const char *experiment_data_path(const experiment *self, const char *key) {
    const char *path = setting_text(self->settings, key);
    return path == NULL || path[0] == '/'
               ? path
               : arena_format(self->memory, "%s/%s",
                              setting_text(self->settings, "dataset.data_dir"), path);
}

pare_status experiment_model_file(experiment *self, model_request *out, pare_error *error) {
    if (self->model_path == NULL) {
        self->model_path = arena_format(self->memory, "%s/." CHECKPOINT_NAME "-%d.onnx",
                                        self->folder, self->step, (int)getpid());
        TRY(self->model_path == NULL ? error_out_of_memory(error)
                                     : model_save(&self->subject, self->model_path, error));
    }
    *out = (model_request){self->model_path, .thread_count = self->request->thread_count};
    return PARE_OK;
}

json_t *experiment_name_model(const experiment *self, json_t *result) {
    json_merge(&result, json_pack("{s:o}", "model", json_sprintf(CHECKPOINT_NAME, self->step)));
    return result;
}

pare_status job_experiment(const experiment_request *request, json_t **result, pare_error *error) {
    static experiment_work *const actions[] = {
        experiment_train,   experiment_evaluate, experiment_predict, experiment_export,
        experiment_convert, experiment_profile,  experiment_latency};
    arena memory = {0};
    experiment self = {request, &memory, .settings = json_object()};
    pare_status status;
    TRY_OR_DONE(open_experiment(&self, error));
    TRY_OR_DONE(request->action == EXPERIMENT_TRAIN ? PARE_OK
                                                    : experiment_make_model(&self, error));
    TRY_OR_DONE(actions[request->action](&self, result, error));
    json_merge(result,
               json_pack("{s:s, s:o, s:o, s:o}", "action",
                         NAMES(EXPERIMENT_ACTION_NAMES)[request->action], "experiment_id",
                         json_text(self.id), "folder", json_text(self.folder), "checkpoint",
                         self.step > 0 ? json_sprintf(CHECKPOINT_NAME, self.step) : json_null()));

done:
    if (self.model_path != NULL) {
        path_remove(self.model_path, NULL);
    }
    model_release(&self.subject);
    json_decref(self.settings);
    json_decref(self.saved);
    arena_release(&memory);
    return status;
}
