/* pare experiment: Blueoil's workflow, as a thin layer over pare's own jobs. */
#include "compat/blueoil/experiment.h"
#include "compiler/library/target.h"
#include "steps/options.h"
#include "steps/table.h"
#include "workflow/call.h"

#include <string.h>

static const step_option options[] = {
    {.name = "action",
     .type = OPTION_CHOICE,
     .choices = NAMES(EXPERIMENT_ACTION_NAMES),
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
    {"recreate", 1 << EXPERIMENT_TRAIN},
    {"checkpoint", ~(1U << EXPERIMENT_TRAIN)},
    {"input", 1 << EXPERIMENT_PREDICT},
    {"output", 1 << EXPERIMENT_PREDICT | 1 << EXPERIMENT_EVALUATE},
    {"image", 1 << EXPERIMENT_EXPORT | 1 << EXPERIMENT_CONVERT | 1 << EXPERIMENT_LATENCY},
    {"project-name", 1 << EXPERIMENT_CONVERT},
    {"target", 1 << EXPERIMENT_CONVERT},
    {"bit", 1 << EXPERIMENT_PROFILE},
    {"unquant-layers", 1 << EXPERIMENT_PROFILE},
    {"step-size", 1 << EXPERIMENT_LATENCY},
    {"dataset", 1 << EXPERIMENT_TRAIN | 1 << EXPERIMENT_EVALUATE | 1 << EXPERIMENT_PROFILE |
                    1 << EXPERIMENT_LATENCY},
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
    const bool takes_file_alone = action == EXPERIMENT_TRAIN || action >= EXPERIMENT_PROFILE;
    if (id == NULL && !(takes_file_alone && step_given(call, "config"))) {
        return error_set(error, PARE_INVALID_ARGUMENT, "experiment %s needs %s--experiment-id",
                         step_text(call, "action"), takes_file_alone ? "--config or " : "");
    }
    if (action == EXPERIMENT_PREDICT && !step_given(call, "input")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "experiment predict needs --input");
    }
    return id != NULL ? PARE_OK
                      : step_refuse_unused(call, NAMES("checkpoint"), "--experiment-id", error);
}

static pare_status experiment_run(step_call *call, json_t **result, pare_error *error) {
    const experiment_request request = {
        .action = (experiment_action)step_choice(call, "action"),
        .id = step_text(call, "experiment-id"),
        .output_folder = step_text(call, "output-dir"),
        .data_folder = step_text(call, "data-dir"),
        .configuration_path = step_text(call, "config"),
        .network = step_text(call, "network"),
        .dataset_path = step_text(call, "dataset"),
        .size = step_text(call, "size"),
        .checkpoint = step_text(call, "checkpoint"),
        .input_path = step_text(call, "input"),
        .output_path = step_text(call, "output"),
        .image_path = step_text(call, "image"),
        .project_name = step_text(call, "project-name"),
        .target = step_text(call, "target"),
        .weight_bits = step_integer(call, "bit"),
        .float_layers = step_texts(call, "unquant-layers"),
        .run_count = (size_t)step_integer(call, "step-size"),
        .recreates = step_flag(call, "recreate"),
        .thread_count = step_threads(call),
        .thread_option = step_text(call, "threads"),
        .inputs = step_inputs(call),
        .steps = step_peers(call),
    };
    return job_experiment(&request, result, error);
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
