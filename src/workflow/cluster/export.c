/* Checks that a pipeline can run on a cluster, and writes it in one of the cluster's formats. */
#include "base/file.h"
#include "base/log.h"
#include "formats/archive.h"
#include "formats/yaml_write.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "workflow/cluster/cluster.h"

#include <string.h>

/* Kubeflow looks for this name in an archive. */
#define PACKED_NAME "pipeline.yaml"

bool cluster_path_is_archive(const char *path) {
    return path != NULL &&
           (path_has_extension(path, ".tar.gz") || path_has_extension(path, ".tgz"));
}

static bool trains(const pipeline_step *step) {
    return strcmp(step->def->name, "train") == 0;
}

static pare_status choose_gpu_steps(const cluster_request *request, const pipeline *flow,
                                    bool *wants_gpus, pare_error *error) {
    const size_t count = request->gpu_steps.count;
    for (size_t i = 0; i < count; i++) {
        pipeline_step *step;
        TRY(pipeline_find_step(flow, request->gpu_steps.items[i], &step, error));
        wants_gpus[step - flow->steps] = true;
    }
    bool has_any = count > 0 || request->settings.gpus == NULL;
    for (size_t i = 0; i < flow->step_count && count == 0 && request->settings.gpus != NULL; i++) {
        const step_option *device;
        wants_gpus[i] = trains(&flow->steps[i]);
        has_any |= wants_gpus[i];
        if (wants_gpus[i] &&
            step_find_option(flow->steps[i].def, "device", "", &device, NULL) == PARE_OK &&
            pipeline_setting_of(&flow->steps[i], device)->value_count == 0) {
            log_warning("step '%s' gets a GPU, but trains on the CPU unless it has 'device: cuda'",
                        flow->steps[i].name);
        }
    }
    return has_any ? PARE_OK
                   : error_set(error, PARE_INVALID_ARGUMENT,
                               "no step trains; name those that get --gpus with --gpu-step");
}

/* An input off the volume may be in the image, but an output there would end with its pod. */
static pare_status check_paths_outside(pipeline *flow, pare_error *error) {
    for (const pipeline_step *step = flow->steps; step < flow->steps + flow->step_count; step++) {
        const step_option *option;
        for (size_t i = 0; (option = step_option_at(step->def, i)) != NULL; i++) {
            for (size_t k = 0; k < step->settings[i].value_count &&
                               (option_is_input(option) || option->type == OPTION_OUTPUT);
                 k++) {
                const value_piece *value = step->settings[i].values[k];
                const char *path = flow->folder;
                TRY(value->source == NULL && value->text[0] == '/'
                        ? path_resolve(value->text, &flow->memory, &path, error)
                        : PARE_OK);
                if (!path_is_within(path, flow->folder) && option->type == OPTION_OUTPUT) {
                    return error_set(error, PARE_FAILED,
                                     "step '%s' writes '%s', which would be lost with its pod; "
                                     "give a path on the volume at '%s'",
                                     step->name, path, flow->folder);
                }
                if (!path_is_within(path, flow->folder)) {
                    log_warning("step '%s' uses '%s', which is not on the volume at '%s'",
                                step->name, path, flow->folder);
                }
            }
        }
    }
    return PARE_OK;
}

static pare_status make_mpi_job(const cluster_request *request, const pipeline *flow,
                                const cluster_tasks *cluster, json_t **out, pare_error *error) {
    pipeline_step *wanted = NULL;
    TRY(request->mpi_step != NULL ? pipeline_find_step(flow, request->mpi_step, &wanted, error)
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
    *out = cluster_mpi_job(cluster, task, request->worker_count);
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
    return cluster_path_is_archive(path) ? save_packed(documents, path, error)
                                         : yaml_save_documents(documents, path, error);
}

static pare_status write_workflow(const cluster_request *request, const pipeline *flow,
                                  const cluster_tasks *cluster, const char *output,
                                  pare_error *error) {
    json_t *documents = NULL;
    if (request->format == CLUSTER_MPI_JOB) {
        TRY(make_mpi_job(request, flow, cluster, &documents, error));
    } else {
        documents =
            (request->format == CLUSTER_V2 ? cluster_kubeflow_v2 : cluster_argo_workflow)(cluster);
    }
    const pare_status status =
        request->output_path != NULL
            ? save_workflow(documents, output, error)
            : output_file_write(request->inputs, output, save_workflow, documents, error);
    json_decref(documents);
    return status;
}

pare_status cluster_export(const cluster_request *request, json_t **result, pare_error *error) {
    const char *format = NAMES(CLUSTER_FORMAT_NAMES)[request->format];
    const char *path = request->source.path;
    char stem[PATH_MAX];
    TRY(path_format(stem, error, "%.*s", path_stem_length(path), path));

    arena memory = {0};
    pipeline flow = {0};
    cluster_tasks cluster = {0};
    bool wants_gpus[PIPELINE_STEP_LIMIT] = {0};
    const char *output = request->output_path != NULL
                             ? request->output_path
                             : arena_format(&memory, "%s.%s.yaml", stem, format);
    cluster_settings settings = request->settings;
    settings.name =
        cluster_name_of(settings.name != NULL ? settings.name : basename(stem), &memory);
    settings.run_folder = settings.name == NULL
                              ? NULL
                              : arena_format(&memory, "%s/%s.run", settings.mount, settings.name);
    settings.wants_gpus = wants_gpus;
    pipeline_source source = request->source;
    source.run_folder = settings.run_folder;
    source.folder = settings.mount;
    source.is_for_elsewhere = true;

    pare_status status;
    TRY_OR_DONE(memory.failed ? error_out_of_memory(error) : pipeline_load(&source, &flow, error));
    TRY_OR_DONE(check_paths_outside(&flow, error));
    TRY_OR_DONE(choose_gpu_steps(request, &flow, wants_gpus, error));
    TRY_OR_DONE(cluster_tasks_init(&cluster, &flow, &settings, error));
    TRY_OR_DONE(write_workflow(request, &flow, &cluster, output, error));
    *result =
        json_pack("{s:o, s:s, s:s, s:s, s:s}", "output", json_text(output), "format", format,
                  "name", settings.name, "mount", settings.mount, "workdir", settings.run_folder);

done:
    cluster_tasks_release(&cluster);
    pipeline_release(&flow);
    arena_release(&memory);
    return status;
}
