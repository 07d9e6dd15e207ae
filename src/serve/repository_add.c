/* Adds a version to a model's folder. */
#include "base/log.h"
#include "formats/text.h"
#include "models/model_file.h"
#include "models/stored_engine.h"
#include "runtime/engine.h"
#include "serve/labels.h"
#include "serve/repository.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define USUAL_MAX_BATCH_SIZE 64

typedef struct addition {
    deployment *job;
    arena memory;
    json_t *present; /* Empty if there is no configuration yet. */
    json_t *wanted;
    char latest_path[PATH_MAX]; /* Of the latest version's model; empty if there is none. */
    bool drops_labels;          /* The label file is for the earlier versions alone. */
    char staging[PATH_MAX];
} addition;

/* Keeps a file that had other content, which the earlier versions may need. */
static pare_status replace_file(const deployment *job, const char *file, const char *text,
                                pare_error *error) {
    char path[PATH_MAX];
    char kept[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", job->folder, file));
    TRY(path_format(kept, error, "%s.before-%" PRId64, path, job->version));
    if (path_exists(path)) {
        char *present;
        TRY(text_read(path, &present, error));
        const bool is_same = strcmp(present, text) == 0;
        free(present);
        if (is_same) {
            return PARE_OK;
        }
        for (int copy = 2; path_exists(kept); copy++) {
            TRY(path_format(kept, error, "%s.before-%" PRId64 "-%d", path, job->version, copy));
        }
        TRY(file_copy(path, kept, error));
        log_warning("%s changes with this version; the earlier one is kept as '%s'", file, kept);
    }
    return file_write(path, text, strlen(text), error);
}

/* Triton reads line i as class i. */
static pare_status write_labels(const addition *self, FILE *out, pare_error *error) {
    const model *subject = &self->job->ports->declared;
    for (size_t i = 0; i < subject->class_count; i++) {
        char *line = text_to_printable(subject->class_names[i]);
        if (line == NULL) {
            return error_out_of_memory(error);
        }
        fprintf(out, "%s\n", line);
        free(line);
    }
    return PARE_OK;
}

static pare_status write_config(const addition *self, FILE *out, pare_error *error) {
    return triton_config_write(self->wanted, out, error);
}

static pare_status update_file(const addition *self, const char *file,
                               pare_status (*write)(const addition *, FILE *, pare_error *),
                               pare_error *error) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    pare_status status = out == NULL ? error_out_of_memory(error) : write(self, out, error);
    if (out != NULL && fclose(out) != 0 && status == PARE_OK) {
        status = error_out_of_memory(error);
    }
    if (status == PARE_OK) {
        status = replace_file(self->job, file, text, error);
    }
    free(text);
    return status;
}

static const char *label_file_of(const addition *self, const json_t *config) {
    const graph *network = self->job->ports->declared.graph;
    return network->output_count == 0 ? NULL
                                      : triton_config_label_file(config, network->outputs[0]->name);
}

/* Gives the wanted configuration these fields, which end with NULL, as a fresh one has them. */
static void take_fields(addition *self, const json_t *fresh, const char *const *names) {
    for (; *names != NULL; names++) {
        json_object_del(self->wanted, *names);
        json_merge(&self->wanted, json_pack("{s:O*}", *names, json_object_get(fresh, *names)));
    }
}

#define TAKE_FIELDS(self, fresh, ...)                                                              \
    take_fields(self, fresh, (const char *const[]){__VA_ARGS__, NULL})

/* Whether the configuration is for a back end that cannot run an ONNX file. */
static bool names_other_backend(const json_t *config) {
    const char *platform = json_text_at(config, "platform");
    const char *backend = json_text_at(config, "backend");
    return (platform[0] != '\0' && strcmp(platform, "onnxruntime_onnx") != 0) ||
           (backend[0] != '\0' && strcmp(backend, "onnxruntime") != 0);
}

/* Changes only what the model needs. For an engine the platform stays, which earlier versions need.
 */
static void amend_config(addition *self, const json_t *fresh, bool tensors_fit) {
    const deployment *job = self->job;
    const json_t *present = self->present;
    if (!job->is_engine && names_other_backend(present)) {
        TAKE_FIELDS(self, fresh, "platform", "backend", "runtime", "default_model_filename");
    }
    if (json_at(present, "name") != NULL) {
        TAKE_FIELDS(self, fresh, "name");
    }
    const bool changes_batch =
        job->max_batch_size >= 0 &&
        (job->max_batch_size > 0) != (json_integer_at(present, "max_batch_size") > 0);
    if (!tensors_fit || changes_batch || self->drops_labels ||
        (label_file_of(self, fresh) != NULL && label_file_of(self, present) == NULL)) {
        TAKE_FIELDS(self, fresh, "input", "output", "max_batch_size");
    } else if (job->max_batch_size >= 0) {
        TAKE_FIELDS(self, fresh, "max_batch_size");
    }
    if (json_at(fresh, "dynamic_batching") == NULL) {
        TAKE_FIELDS(self, fresh, "dynamic_batching");
    }
}

/* Triton loads a model's latest version, with the one back end that its configuration names. */
static pare_status check_backend(const addition *self, pare_error *error) {
    const bool is_for_triton =
        self->latest_path[0] != '\0' && !file_holds_engine(self->latest_path);
    if (is_for_triton && self->job->is_engine) {
        return error_set(error, PARE_FAILED,
                         "Triton cannot run an engine, so it would stop serving the model");
    }
    if (is_for_triton && names_other_backend(self->present)) {
        return error_set(error, PARE_FAILED,
                         "Triton could no longer load the earlier versions, which are not ONNX");
    }
    return PARE_OK;
}

/* False too for a file that pare cannot read, such as TensorRT's. */
static bool stores_class_names(const char *path) {
    model subject = {0};
    pare_engine *engine = NULL;
    const bool stores =
        file_holds_engine(path)
            ? stored_engine_load(path, &engine, NULL) == PARE_OK &&
                  engine_model(engine)->class_count > 0
            : model_load(path, &subject, NULL) == PARE_OK && subject.class_count > 0;
    pare_engine_free(engine);
    model_release(&subject);
    return stores;
}

/* All versions share one label file, so each would answer with the names of the latest. */
static pare_status check_class_names(addition *self, pare_error *error) {
    const model *subject = &self->job->ports->declared;
    const char *file = label_file_of(self, self->present);
    if (subject->class_count == 0) {
        self->drops_labels = file != NULL && stores_class_names(self->latest_path);
        return self->drops_labels
                   ? error_set(error, PARE_FAILED,
                               "the model stores no class names, and those of %s are the last "
                               "version's ('pare export --labels' stores some)",
                               file)
                   : PARE_OK;
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", self->job->folder, file != NULL ? file : LABELS_FILE));
    if (!path_exists(path)) {
        return PARE_OK;
    }
    text_list names = {0};
    TRY(label_file_read(path, subject->class_count, &self->memory, &names, error));
    return label_file_agrees(&names, subject)
               ? PARE_OK
               : error_set(error, PARE_FAILED, "the model's class names are not those of %s",
                           basename(path));
}

static pare_status refuse_unless_forced(const deployment *job, pare_status status,
                                        const pare_error *cause, pare_error *error) {
    if (status == PARE_OK || (status == PARE_FAILED && job->is_forced)) {
        return PARE_OK;
    }
    return error_set(error, status, "cannot add to '%s': %s%s", job->folder, cause->message,
                     status == PARE_FAILED
                         ? "; give another --name, or --force if its clients are ready for that"
                         : "");
}

static pare_status choose_config(addition *self, pare_error *error) {
    const deployment *job = self->job;
    pare_error cause;
    const pare_status fit = triton_config_check(self->present, job->ports, &cause);
    TRY(refuse_unless_forced(job, fit, &cause, error));
    TRY(refuse_unless_forced(job, check_backend(self, &cause), &cause, error));
    TRY(refuse_unless_forced(job, check_class_names(self, &cause), &cause, error));
    const int64_t earlier = json_integer_at(self->present, "max_batch_size");
    const int64_t usual = triton_config_allows_batches(self->present) ? USUAL_MAX_BATCH_SIZE : 0;
    json_t *fresh = triton_config_of(job->name, job->ports, job->is_engine,
                                     job->max_batch_size >= 0 ? job->max_batch_size
                                     : earlier > 0            ? earlier
                                                              : usual);
    const bool is_first = json_object_size(self->present) == 0;
    self->wanted = json_deep_copy(is_first || fresh == NULL ? fresh : self->present);
    if (!is_first) {
        amend_config(self, fresh, fit == PARE_OK);
    }
    json_decref(fresh);
    return self->wanted == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status add_version(addition *self, pare_error *error) {
    deployment *job = self->job;
    int64_t *versions;
    size_t count;
    TRY(repository_versions(job->folder, &self->memory, &versions, &count, error));
    job->version = count == 0 ? 1 : versions[0] + 1;
    TRY(triton_config_read(job->folder, &self->present, error));
    if (count > 0) {
        TRY(repository_model_path(job->folder, versions[0], self->present, self->latest_path,
                                  error));
    }
    TRY(choose_config(self, error));

    char folder[PATH_MAX];
    char staged[PATH_MAX];
    TRY(path_format(folder, error, "%s/%" PRId64, job->folder, job->version));
    TRY(job->is_engine
            ? path_format(job->path, error, "%s/model.engine", folder)
            : repository_model_path(job->folder, job->version, self->wanted, job->path, error));
    TRY(path_format(staged, error, "%s/%s", self->staging, basename(job->path)));
    TRY(path_remove(self->staging, error));
    TRY(job->write_model(job->user, staged, error));

    const char *labels = label_file_of(self, self->wanted);
    if (job->ports->declared.class_count > 0) {
        TRY(update_file(self, labels != NULL ? labels : LABELS_FILE, write_labels, error));
    }
    if (!json_equal(self->wanted, self->present)) {
        TRY(update_file(self, CONFIG_FILE, write_config, error));
    }
    if (json_at(self->wanted, "version_policy.specific") != NULL) {
        log_warning("the version_policy of " CONFIG_FILE " says which versions are served");
    }
    return path_rename(self->staging, folder, error);
}

pare_status repository_add(deployment *job, pare_error *error) {
    addition self = {.job = job};
    TRY(path_format(self.staging, error, "%s/.incoming", job->folder));
    TRY(folder_create(job->folder, error));

    /* Deployments of one model take turns. */
    const int lock = open(job->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    pare_status status = PARE_OK;
    if (lock < 0 || flock(lock, LOCK_EX) != 0) {
        status =
            error_set(error, PARE_IO_ERROR, "cannot lock '%s': %s", job->folder, strerror(errno));
    } else {
        status = add_version(&self, error);
        path_remove(self.staging, NULL);
    }
    if (lock >= 0) {
        close(lock);
    }
    json_decref(self.present);
    json_decref(self.wanted);
    arena_release(&self.memory);
    return status;
}
