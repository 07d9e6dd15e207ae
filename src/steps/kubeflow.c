/* pare kubeflow: a pipeline file becomes a workflow for a cluster. */
#include "workflow/cluster/cluster.h"

#include <string.h>
#include <unistr.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT("pipeline", OPTION_INPUT, "a pipeline file"),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help = "a .yaml or .tar.gz file to write, if not NAME.FORMAT.yaml beside NAME.yaml"},
    {.name = "format",
     .type = OPTION_CHOICE,
     .choices = NAMES(CLUSTER_FORMAT_NAMES),
     .fallback = "v2",
     .help = "a pipeline for Kubeflow v2, an Argo workflow for v1, or an MPIJob for one step"},
    {.name = "name",
     .type = OPTION_TEXT,
     .help = "what the cluster calls it, if not the file's name"},
    {.name = "image",
     .type = OPTION_TEXT,
     .fallback = "pare:latest",
     .help = "the container image"},
    {.name = "claim",
     .type = OPTION_TEXT,
     .fallback = "workspace",
     .help = "the persistent volume claim that holds the inputs and gets the run"},
    {.name = "host-path",
     .type = OPTION_TEXT,
     .help = "a folder of the node, in place of a claim; not for v2"},
    {.name = "mount",
     .type = OPTION_TEXT,
     .fallback = "/mnt/workspace",
     .help = "where the volume is in a container; relative paths start there"},
    {.name = "set",
     .type = OPTION_TEXT,
     .is_list = true,
     .is_secret = true,
     .help = "parameter=value or step.option=value, in place of the file's"},
    {.name = "key-secret",
     .type = OPTION_TEXT,
     .help = "the Kubernetes secret whose entry '" KEY_SECRET_ENTRY "' opens .tlt and .etlt files"},
    {.name = "cpus", .type = OPTION_INTEGER, .min = 1, .max = 1024, .help = "cores for each task"},
    {.name = "memory", .type = OPTION_TEXT, .help = "for each task, such as 8Gi"},
    {.name = "gpus",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 1024,
     .help = "GPUs to request for each training step"},
    {.name = "gpu-step",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "a step to request them for, in place of those"},
    {.name = "step",
     .type = OPTION_TEXT,
     .help = "for an MPIJob: the step to run, if not the first that trains"},
    {.name = "workers",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 4096,
     .fallback = "2",
     .help = "for an MPIJob: its pods, each with one rank"},
    {0},
};

static pare_status kubeflow_check(const step_call *call, pare_error *error) {
    const int format = step_choice(call, "format");
    TRY(format == CLUSTER_MPI_JOB
            ? PARE_OK
            : step_refuse_unused(call, NAMES("step", "workers"), "--format mpijob", error));
    TRY(format != CLUSTER_V2
            ? PARE_OK
            : step_refuse_unused(call, NAMES("host-path"),
                                 "--format v1 or mpijob, as v2 mounts only claims", error));
    TRY(step_given(call, "gpus") ? PARE_OK
                                 : step_refuse_unused(call, NAMES("gpu-step"), "--gpus", error));
    if (step_given(call, "host-path") && step_given(call, "claim")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --claim or --host-path");
    }
    if (format == CLUSTER_MPI_JOB && cluster_path_is_archive(step_text(call, "output"))) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "kubectl takes an MPIJob as YAML, not in an archive");
    }
    for (const char *const *name =
             NAMES("--image", "--claim", "--host-path", "--mount", "--key-secret", "--memory");
         *name != NULL; name++) {
        const char *text = step_text(call, *name + strlen("--"));
        const bool is_path = strcmp(*name, "--mount") == 0 || strcmp(*name, "--host-path") == 0;
        if (text != NULL && (*text == '\0' || (is_path && *text != '/') ||
                             u8_check((const uint8_t *)text, strlen(text)) != NULL)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "%s takes %s in UTF-8, not '%s'", *name,
                             is_path ? "an absolute path" : "a name", text);
        }
        TRY(text == NULL ? PARE_OK : cluster_check_literal(*name, text, error));
    }
    return PARE_OK;
}

static pare_status kubeflow_run(step_call *call, json_t **result, pare_error *error) {
    cluster_request request = {
        .source = {.path = step_text(call, "pipeline"), .table = step_peers(call)},
        .settings = {.name = step_text(call, "name"),
                     .image = step_text(call, "image"),
                     .mount = step_text(call, "mount"),
                     .claim = step_given(call, "host-path") ? NULL : step_text(call, "claim"),
                     .host_path = step_text(call, "host-path"),
                     .key_secret = step_text(call, "key-secret"),
                     .cpus = step_text(call, "cpus"),
                     .memory = step_text(call, "memory"),
                     .gpus = step_text(call, "gpus")},
        .format = (cluster_format)step_choice(call, "format"),
        .mpi_step = step_text(call, "step"),
        .worker_count = (int)step_integer(call, "workers"),
        .output_path = step_text(call, "output"),
        .inputs = step_inputs(call)};
    request.source.override_count = step_list(call, "set", &request.source.overrides);
    request.gpu_steps.count = step_list(call, "gpu-step", &request.gpu_steps.items);
    return cluster_export(&request, result, error);
}

static void kubeflow_render(const json_t *result, FILE *out) {
    fprintf(out,
            "Wrote %s. Put the inputs on the volume, which is mounted at %s; the run goes to %s\n",
            json_text_at(result, "output"), json_text_at(result, "mount"),
            json_text_at(result, "workdir"));
}

const step_def step_kubeflow = {
    .name = "kubeflow",
    .version = 1,
    .summary = "Write a pipeline as a Kubeflow workflow, or one of its steps as an MPIJob",
    .example = "pipeline.yaml --image pare:1 --claim data",
    .options = options,
    .check = kubeflow_check,
    .run = kubeflow_run,
    .render = kubeflow_render,
    .is_command_only = true,
};
