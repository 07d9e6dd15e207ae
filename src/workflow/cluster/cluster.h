/* A pipeline as work for Kubernetes. Each task is `pare run --only STEP` on one shared volume, with
 * the pipeline's text as an argument; so a step is skipped, resumed and left out there as here. */
#ifndef PARE_WORKFLOW_CLUSTER_CLUSTER_H
#define PARE_WORKFLOW_CLUSTER_CLUSTER_H

#include "workflow/pipeline.h"

#define CLUSTER_VOLUME "workspace"
#define GPU_RESOURCE "nvidia.com/gpu"

/* The entry of the secret that holds the key. */
#define KEY_SECRET_ENTRY "key"

typedef struct cluster_settings {
    const char *name;
    const char *image;
    const char *mount;      /* Where the volume is, in place of the pipeline file's folder. */
    const char *run_folder; /* In a container. */
    const char *claim;      /* Or NULL, with a host_path. */
    const char *host_path;
    const char *key_secret; /* May be NULL, as may the next two. */
    const char *cpus;
    const char *memory;
    const char *gpus;       /* For each step that is marked below. */
    const bool *wants_gpus; /* By the steps' places in the file. */
} cluster_settings;

#define CLUSTER_FORMAT_NAMES "v2", "v1", "mpijob"

typedef enum cluster_format {
    CLUSTER_V2,
    CLUSTER_V1,
    CLUSTER_MPI_JOB
} cluster_format;

typedef struct cluster_request {
    pipeline_source source;    /* Its path, table and overrides. */
    cluster_settings settings; /* All but run_folder and wants_gpus. Without a name, the file's. */
    cluster_format format;
    text_span gpu_steps;  /* Without any, those that train get the GPUs. */
    const char *mpi_step; /* For an MPIJob; NULL for the first that trains. */
    int worker_count;
    const char *output_path; /* NULL for a file beside the pipeline's. */
    text_span inputs;        /* The paths that such a file must not replace. */
} cluster_request;

/* *result becomes a new object. */
pare_status cluster_export(const cluster_request *request, json_t **result, pare_error *error);

/* Accepts NULL. */
bool cluster_path_is_archive(const char *path);

typedef struct cluster_task {
    const char *name;          /* One that Kubernetes takes. */
    const pipeline_step *step; /* NULL for the last, which collects the results. */
    json_t *dependencies;      /* Names. */
    bool wants_gpus;
} cluster_task;

typedef struct cluster_tasks {
    cluster_settings settings;
    arena memory;
    const char *text;
    json_t *parameters; /* Those that a run may set, with their defaults. */
    cluster_task *tasks;
    size_t task_count;
} cluster_tasks;

/* Release it whether or not this succeeds. */
pare_status cluster_tasks_init(cluster_tasks *self, const pipeline *flow,
                               const cluster_settings *settings, pare_error *error);
void cluster_tasks_release(cluster_tasks *self);

/* Fails for text in which Kubernetes or Argo would replace something. */
pare_status cluster_check_literal(const char *what, const char *text, pare_error *error);

/* Small letters, digits and dashes, from a letter. NULL when out of memory. */
const char *cluster_name_of(const char *text, arena *memory);

/* The rest give new values, or NULL when out of memory. */

/* pare's arguments. A parameter's value is its name between the two texts; with none, its default.
 */
json_t *cluster_task_arguments(const cluster_tasks *self, const cluster_task *task,
                               const char *before, const char *after);

/* Kubernetes's own forms: a container without its command, and a pod's volumes. */
json_t *cluster_container(const cluster_tasks *self, const cluster_task *task);
json_t *cluster_volumes(const cluster_tasks *self);

/* Each is an array of YAML documents. */
json_t *cluster_kubeflow_v2(const cluster_tasks *self);
json_t *cluster_argo_workflow(const cluster_tasks *self);
json_t *cluster_mpi_job(const cluster_tasks *self, const cluster_task *task, int worker_count);

#endif
