/* pare experiment: Blueoil's workflow, as a thin layer over the other steps. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "compiler/library/target.h"
#include "jobs/files/paths.h"
#include "steps/table.h"
#include "workflow/call.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    TRAIN,
    EVALUATE,
    PREDICT,
    EXPORT,
    CONVERT,
    PROFILE,
    LATENCY
};

static experiment_action *const actions[] = {
    experiment_train,   experiment_evaluate, experiment_predict, experiment_export,
    experiment_convert, experiment_profile,  experiment_latency};

static const step_option options[] = {
    {.name = "action",
     .type = OPTION_CHOICE,
     .choices = NAMES("train", "evaluate", "predict", "export", "convert", "profile", "latency"),
     .is_positional = true,
     .is_required = true,
     .help = "what to do"},
    {.name = "config",
     .letter = 'c',
     .type = OPTION_INPUT,
     .help = "Blueoil's short YAML; it is merged over the experiment's, if that exists"},
    {.name = "experiment-id",
     .letter = 'e',
     .type = OPTION_TEXT,
     .help = "the experiment's folder; to train, by default the file's name and the time"},
    {.name = "output-dir",
     .type = OPTION_TEXT,
     .help = "where experiments lie, if not in $OUTPUT_DIR or saved"},
    {.name = "data-dir",
     .type = OPTION_INPUT,
     .help = "where the data's paths start, if not as saved, in $DATA_DIR or dataset"},
    {.name = "network", .type = OPTION_TEXT, .help = "in place of network_name"},
    {.name = "dataset",
     .type = OPTION_INPUT,
     .help = "a data set's folder, in place of both its paths"},
    {.name = "size",
     .type = OPTION_TEXT,
     .help = "in place of image_size, as 128 or as HEIGHTxWIDTH"},
    {.name = "recreate", .type = OPTION_FLAG, .help = "train: delete the experiment first"},
    {.name = "checkpoint",
     .letter = 'p',
     .type = OPTION_TEXT,
     .help = "such as save.ckpt-1000 or 1000, if not the latest"},
    {.name = "input",
     .letter = 'i',
     .type = OPTION_INPUT,
     .help = "predict: an image, or a folder of them"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help = "predict, evaluate: the folder to write to, if not one in the experiment"},
    {.name = "image",
     .type = OPTION_INPUT,
     .help = "export, convert, latency: the picture to run, if not a pattern"},
    {.name = "project-name",
     .type = OPTION_TEXT,
     .fallback = "project",
     .help = "convert: starts the names of the library's files and functions"},
    {.name = "target",
     .type = OPTION_CHOICE,
     .choices = NAMES(TARGET_NAMES),
     .fallback = "native",
     .help = "convert: the CPUs that the library is for"},
    {.name = "bit",
     .letter = 'b',
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 32,
     .fallback = "1",
     .help = "profile: the bits that a quantized weight counts for"},
    {.name = "unquant-layers",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "profile: weights whose name holds this text count as float"},
    {.name = "step-size",
     .letter = 'n',
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 1000000,
     .fallback = "100",
     .help = "latency: the runs to time"},
    {0},
};

/* The options that only some actions have, with a bit for each of those. */
static const struct {
    const char *name;
    unsigned actions;
} own_options[] = {
    {"recreate", 1 << TRAIN},
    {"checkpoint", ~(1U << TRAIN)},
    {"input", 1 << PREDICT},
    {"output", 1 << PREDICT | 1 << EVALUATE},
    {"image", 1 << EXPORT | 1 << CONVERT | 1 << LATENCY},
    {"project-name", 1 << CONVERT},
    {"target", 1 << CONVERT},
    {"bit", 1 << PROFILE},
    {"unquant-layers", 1 << PROFILE},
    {"step-size", 1 << LATENCY},
    {"dataset", 1 << TRAIN | 1 << EVALUATE | 1 << PROFILE | 1 << LATENCY},
};

static pare_status experiment_check(const step_call *call, pare_error *error) {
    const int action = step_choice(call, "action");
    const char *id = step_text(call, "experiment-id");
    for (size_t i = 0; i < ARRAY_COUNT(own_options); i++) {
        if (step_given(call, own_options[i].name) && (own_options[i].actions >> action & 1) == 0) {
            return error_set(error, PARE_INVALID_ARGUMENT, "experiment %s has no --%s",
                             step_text(call, "action"), own_options[i].name);
        }
    }
    if (id != NULL && (id[0] == '\0' || id[0] == '.' || strchr(id, '/') != NULL)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--experiment-id is a folder's name, and no path; --output-dir says where it lies");
    }
    const bool takes_file_alone = action == TRAIN || action >= PROFILE;
    if (id == NULL && !(takes_file_alone && step_given(call, "config"))) {
        return error_set(error, PARE_INVALID_ARGUMENT, "experiment %s needs %s--experiment-id",
                         step_text(call, "action"), takes_file_alone ? "--config or " : "");
    }
    if (action == PREDICT && !step_given(call, "input")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "experiment predict needs --input");
    }
    return id != NULL ? PARE_OK
                      : step_refuse_unused(call, NAMES("checkpoint"), "--experiment-id", error);
}

static const char *folder_option(const step_call *call, const char *name, const char *variable,
                                 const char *fallback) {
    const char *set = getenv(variable);
    return step_given(call, name)          ? step_text(call, name)
           : set != NULL && set[0] != '\0' ? set
                                           : fallback;
}

static const char *choose_id(const experiment *self) {
    if (step_given(self->call, "experiment-id") || step_choice(self->call, "action") != TRAIN) {
        return step_given(self->call, "experiment-id") ? step_text(self->call, "experiment-id")
                                                       : step_text(self->call, "action");
    }
    const char *name = basename(step_text(self->call, "config"));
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
    const step_call *call = self->call;
    TRY(step_given(call, "config")
            ? configuration_merge_file(self->settings, step_text(call, "config"), error)
            : PARE_OK);
    TRY(step_given(call, "size") ? set_size(self, step_text(call, "size"), error) : PARE_OK);
    if (step_given(call, "network")) {
        json_object_set_new(self->settings, "network_name", json_text(step_text(call, "network")));
    }
    if (step_given(call, "dataset")) {
        json_object_del(self->settings, "dataset.test_path");
        json_object_del(self->settings, "dataset.format");
        TRY(set_path(self, "dataset.train_path", step_text(call, "dataset"), error));
    }
    const char *stored = setting_text(self->settings, "dataset.data_dir");
    TRY(set_path(self, "dataset.data_dir",
                 stored != NULL && !step_given(call, "data-dir")
                     ? stored
                     : folder_option(call, "data-dir", "DATA_DIR", "dataset"),
                 error));
    return configuration_complete(self->settings, &self->network, error);
}

static pare_status open_experiment(experiment *self, pare_error *error) {
    const step_call *call = self->call;
    self->id = choose_id(self);
    self->folder = arena_format(self->memory, "%s/%s",
                                folder_option(call, "output-dir", "OUTPUT_DIR", "saved"), self->id);
    const char *path = arena_format(self->memory, "%s/" CONFIGURATION_NAME, self->folder);
    if (self->memory->failed || self->settings == NULL) {
        return error_out_of_memory(error);
    }
    const bool starts_anew = step_choice(call, "action") == TRAIN && step_given(call, "config") &&
                             (step_flag(call, "recreate") || !path_exists(path));
    if (step_given(call, "experiment-id") && !starts_anew) {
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

static pare_status experiment_run(step_call *call, json_t **result, pare_error *error) {
    const int action = step_choice(call, "action");
    experiment self = {.call = call, .memory = step_memory(call), .settings = json_object()};
    pare_status status = open_experiment(&self, error);
    status = status == PARE_OK && action != TRAIN ? experiment_make_model(&self, error) : status;
    if (status == PARE_OK) {
        status = actions[action](&self, result, error);
    }
    if (status == PARE_OK) {
        json_merge(
            result,
            json_pack("{s:s, s:o, s:o, s:o}", "action", step_text(call, "action"), "experiment_id",
                      json_text(self.id), "folder", json_text(self.folder), "checkpoint",
                      self.step > 0 ? json_sprintf(CHECKPOINT_NAME, self.step) : json_null()));
    }
    model_release(&self.subject);
    json_decref(self.settings);
    json_decref(self.saved);
    return status;
}

static void experiment_render(const json_t *result, FILE *out) {
    const char *action = json_text_at(result, "action");
    const step_def *step;
    if (strcmp(action, "profile") == 0) {
        experiment_render_profile(result, out);
    } else if (strcmp(action, "latency") == 0) {
        experiment_render_latency(result, out);
    } else if (json_at(result, "result") != NULL &&
               step_find(step_table, action, "command", &step, NULL) == PARE_OK) {
        step->render(json_at(result, "result"), out);
    }
    if (json_at(result, "output") != NULL) {
        fprintf(out, "Wrote %s\n", json_text_at(result, "output"));
    }
    if (strcmp(action, "train") == 0) {
        fprintf(out, "The experiment's id is %s\n", json_text_at(result, "experiment_id"));
    }
}

const step_def step_experiment = {
    .name = "experiment",
    .version = 1,
    .summary = "Train, export and measure a low-bit network from Blueoil's configuration",
    .example = "train -c config.yaml",
    .options = options,
    .check = experiment_check,
    .run = experiment_run,
    .render = experiment_render,
    .is_command_only = true,
    .ranks = RANKS_WITHIN,
};
