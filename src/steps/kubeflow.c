/* pare kubeflow: a pipeline file becomes a workflow for a cluster. */
#include "base/file.h"
#include "base/log.h"
#include "formats/archive.h"
#include "formats/yaml_write.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "steps/table.h"
#include "workflow/cluster/cluster.h"

#include <string.h>
#include <unistr.h>

/* Kubeflow looks for this name in an archive. */
#define PACKED_NAME "pipeline.yaml"

enum {
    V2,
    V1,
    MPI_JOB
};

static const step_option options[] = {
    {.name = "pipeline",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .help = "a pipeline file"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help = "a .yaml or .tar.gz file to write, if not NAME.FORMAT.yaml beside NAME.yaml"},
    {.name = "format",
     .type = OPTION_CHOICE,
     .choices = NAMES("v2", "v1", "mpijob"),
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

static bool is_archive(const char *path) {
    return path != NULL &&
           (path_has_extension(path, ".tar.gz") || path_has_extension(path, ".tgz"));
}

static pare_status kubeflow_check(const step_call *call, pare_error *error) {
    const int format = step_choice(call, "format");
    TRY(format == MPI_JOB
            ? PARE_OK
            : step_refuse_unused(call, NAMES("step", "workers"), "--format mpijob", error));
    TRY(format != V2
            ? PARE_OK
            : step_refuse_unused(call, NAMES("host-path"),
                                 "--format v1 or mpijob, as v2 mounts only claims", error));
    TRY(step_given(call, "gpus") ? PARE_OK
                                 : step_refuse_unused(call, NAMES("gpu-step"), "--gpus", error));
    if (step_given(call, "host-path") && step_given(call, "claim")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --claim or --host-path");
    }
    if (format == MPI_JOB && is_archive(step_text(call, "output"))) {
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

static bool trains(const pipeline_step *step) {
    return strcmp(step->def->name, "train") == 0;
}

static pare_status choose_gpu_steps(const step_call *call, const pipeline *plan, bool *wants_gpus,
                                    pare_error *error) {
    const char *const *names;
    const size_t count = step_list(call, "gpu-step", &names);
    for (size_t i = 0; i < count; i++) {
        pipeline_step *step;
        TRY(pipeline_find_step(plan, names[i], &step, error));
        wants_gpus[step - plan->steps] = true;
    }
    bool has_any = count > 0 || !step_given(call, "gpus");
    for (size_t i = 0; i < plan->step_count && count == 0 && step_given(call, "gpus"); i++) {
        const step_option *device;
        wants_gpus[i] = trains(&plan->steps[i]);
        has_any |= wants_gpus[i];
        if (wants_gpus[i] &&
            step_find_option(plan->steps[i].def, "device", "", &device, NULL) == PARE_OK &&
            pipeline_setting_of(&plan->steps[i], device)->value_count == 0) {
            log_warning("step '%s' gets a GPU, but trains on the CPU unless it has 'device: cuda'",
                        plan->steps[i].name);
        }
    }
    return has_any ? PARE_OK
                   : error_set(error, PARE_INVALID_ARGUMENT,
                               "no step trains; name those that get --gpus with --gpu-step");
}

/* An input off the volume may be in the image, but an output there would end with its pod. */
static pare_status check_paths_outside(pipeline *plan, pare_error *error) {
    for (const pipeline_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const step_option *option;
        for (size_t i = 0; (option = step_option_at(step->def, i)) != NULL; i++) {
            for (size_t k = 0; k < step->settings[i].value_count &&
                               (option_is_input(option) || option->type == OPTION_OUTPUT);
                 k++) {
                const value_piece *value = step->settings[i].values[k];
                const char *path = plan->folder;
                TRY(value->source == NULL && value->text[0] == '/'
                        ? path_resolve(value->text, &plan->memory, &path, error)
                        : PARE_OK);
                if (!path_is_within(path, plan->folder) && option->type == OPTION_OUTPUT) {
                    return error_set(error, PARE_FAILED,
                                     "step '%s' writes '%s', which would be lost with its pod; "
                                     "give a path on the volume at '%s'",
                                     step->name, path, plan->folder);
                }
                if (!path_is_within(path, plan->folder)) {
                    log_warning("step '%s' uses '%s', which is not on the volume at '%s'",
                                step->name, path, plan->folder);
                }
            }
        }
    }
    return PARE_OK;
}

static pare_status make_mpi_job(const step_call *call, const pipeline *plan,
                                const cluster_plan *cluster, json_t **out, pare_error *error) {
    pipeline_step *wanted = NULL;
    TRY(step_given(call, "step") ? pipeline_find_step(plan, step_text(call, "step"), &wanted, error)
                                 : PARE_OK);
    const cluster_task *task = cluster->tasks;
    while (task->step != NULL && (wanted == NULL ? !trains(task->step) : task->step != wanted)) {
        task++;
    }
    if (task->step == NULL || task->step->def->ranks == RANKS_UNUSED) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "an MPIJob needs a step that trains or evaluates");
    }
    for (size_t i = 0; i < task->step->need_count; i++) {
        log_note("step '%s' must have run on the volume before the job starts",
                 task->step->needs[i]->name);
    }
    *out = cluster_mpi_job(cluster, task, (int)step_integer(call, "workers"));
    return PARE_OK;
}

static pare_status save_packed(const json_t *documents, const char *output, pare_error *error) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    TRY(folder_create_temporary(folder, error));
    pare_status status;
    TRY_OR_DONE(path_format(path, error, "%s/" PACKED_NAME, folder));
    TRY_OR_DONE(yaml_save_documents(documents, path, error));
    TRY_OR_DONE(archive_pack(output, folder, NAMES(PACKED_NAME), 1, error));

done:
    path_remove(folder, NULL);
    return status;
}

static pare_status save_workflow(const void *documents, const char *path, pare_error *error) {
    return is_archive(path) ? save_packed(documents, path, error)
                            : yaml_save_documents(documents, path, error);
}

static pare_status write_workflow(const step_call *call, const pipeline *plan,
                                  const cluster_plan *cluster, const char *output,
                                  pare_error *error) {
    const int format = step_choice(call, "format");
    json_t *documents = format == V2   ? cluster_kubeflow_v2(cluster)
                        : format == V1 ? cluster_argo_workflow(cluster)
                                       : NULL;
    TRY(format == MPI_JOB ? make_mpi_job(call, plan, cluster, &documents, error) : PARE_OK);
    const pare_status status =
        step_given(call, "output")
            ? save_workflow(documents, output, error)
            : output_file_write(step_inputs(call), output, save_workflow, documents, error);
    json_decref(documents);
    return status;
}

static pare_status export_pipeline(step_call *call, pipeline *plan, cluster_plan *cluster,
                                   json_t **result, pare_error *error) {
    arena *memory = step_memory(call);
    const char *path = step_text(call, "pipeline");
    const char *stem = arena_format(memory, "%.*s", path_stem_length(path), path);
    TRY(stem == NULL ? error_out_of_memory(error) : PARE_OK);
    const char *output = step_given(call, "output")
                             ? step_text(call, "output")
                             : arena_format(memory, "%s.%s.yaml", stem, step_text(call, "format"));
    cluster_settings settings = {
        .name = cluster_name_of(step_given(call, "name") ? step_text(call, "name") : basename(stem),
                                memory),
        .image = step_text(call, "image"),
        .mount = step_text(call, "mount"),
        .claim = step_given(call, "host-path") ? NULL : step_text(call, "claim"),
        .host_path = step_text(call, "host-path"),
        .key_secret = step_text(call, "key-secret"),
        .cpus = step_text(call, "cpus"),
        .memory = step_text(call, "memory"),
        .gpus = step_text(call, "gpus")};
    settings.run_folder = settings.name == NULL
                              ? NULL
                              : arena_format(memory, "%s/%s.run", settings.mount, settings.name);
    bool *wants_gpus = arena_allocate(memory, PIPELINE_STEP_LIMIT, sizeof(bool));
    settings.wants_gpus = wants_gpus;
    TRY(memory->failed ? error_out_of_memory(error) : PARE_OK);

    pipeline_source source = {.path = path,
                              .run_folder = settings.run_folder,
                              .table = step_table,
                              .folder = settings.mount,
                              .is_for_elsewhere = true};
    source.override_count = step_list(call, "set", &source.overrides);
    TRY(pipeline_load(&source, plan, error));
    TRY(check_paths_outside(plan, error));
    TRY(choose_gpu_steps(call, plan, wants_gpus, error));
    TRY(cluster_plan_init(cluster, plan, &settings, error));
    TRY(write_workflow(call, plan, cluster, output, error));
    *result = json_pack("{s:o, s:s, s:s, s:s, s:s}", "output", json_text(output), "format",
                        step_text(call, "format"), "name", settings.name, "mount", settings.mount,
                        "workdir", settings.run_folder);
    return PARE_OK;
}

static pare_status kubeflow_run(step_call *call, json_t **result, pare_error *error) {
    pipeline plan = {0};
    cluster_plan cluster = {0};
    const pare_status status = export_pipeline(call, &plan, &cluster, result, error);
    cluster_plan_release(&cluster);
    pipeline_release(&plan);
    return status;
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
