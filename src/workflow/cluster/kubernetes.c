/* The forms that are Kubernetes objects: Kubeflow v1's Argo workflow, and the MPIJob. */
#include "workflow/cluster/cluster.h"

#include "formats/encryption.h"

#include <stdlib.h>

json_t *cluster_container(const cluster_tasks *self, const cluster_task *task) {
    const cluster_settings *settings = &self->settings;
    json_t *container = json_pack("{s:s, s:s, s:[{s:s, s:s}]}", "image", settings->image,
                                  "workingDir", settings->mount, "volumeMounts", "name",
                                  CLUSTER_VOLUME, "mountPath", settings->mount);
    if (settings->key_secret != NULL) {
        json_merge(&container, json_pack("{s:[{s:s, s:{s:{s:s, s:s}}}]}", "env", "name",
                                         KEY_VARIABLE, "valueFrom", "secretKeyRef", "name",
                                         settings->key_secret, "key", KEY_SECRET_ENTRY));
    }
    if (task != NULL && (settings->cpus != NULL || settings->memory != NULL || task->wants_gpus)) {
        json_merge(&container, json_pack("{s:{s:{s:s*, s:s*, s:s*}}}", "resources", "limits", "cpu",
                                         settings->cpus, "memory", settings->memory, GPU_RESOURCE,
                                         task->wants_gpus ? settings->gpus : NULL));
    }
    return container;
}

json_t *cluster_volumes(const cluster_tasks *self) {
    const cluster_settings *settings = &self->settings;
    return settings->claim != NULL
               ? json_pack("[{s:s, s:{s:s}}]", "name", CLUSTER_VOLUME, "persistentVolumeClaim",
                           "claimName", settings->claim)
               : json_pack("[{s:s, s:{s:s}}]", "name", CLUSTER_VOLUME, "hostPath", "path",
                           settings->host_path);
}

/* What Kubeflow's pages show of the pipeline, as JSON in a string. */
static json_t *describe_inputs(const cluster_tasks *self) {
    json_t *inputs = json_array();
    const char *name;
    json_t *value;
    json_object_foreach(self->parameters, name, value) {
        json_push(&inputs, json_pack("{s:s, s:s, s:O, s:b}", "name", name, "type", "String",
                                     "default", value, "optional", true));
    }
    json_t *description = json_pack("{s:s, s:o}", "name", self->settings.name, "inputs", inputs);
    char *text = description == NULL ? NULL : json_write(description, 0);
    json_t *string = text == NULL ? NULL : json_string(text);
    free(text);
    json_decref(description);
    return string;
}

static json_t *argo_template(const cluster_tasks *self, const cluster_task *task) {
    json_t *container = cluster_container(self, task);
    json_merge(&container,
               json_pack("{s:[s], s:o}", "command", "pare", "args",
                         cluster_task_arguments(self, task, "{{workflow.parameters.", "}}")));

    /* Kubeflow's cache cannot see the volume. */
    return json_pack("{s:s, s:{s:{s:s}, s:{s:s}}, s:o}", "name", task->name, "metadata", "labels",
                     "pipelines.kubeflow.org/enable_caching", "false", "annotations",
                     "pipelines.kubeflow.org/max_cache_staleness", "P0D", "container", container);
}

json_t *cluster_argo_workflow(const cluster_tasks *self) {
    json_t *parameters = json_array();
    const char *name;
    json_t *value;
    json_object_foreach(self->parameters, name, value) {
        json_push(&parameters, json_pack("{s:s, s:O}", "name", name, "value", value));
    }
    json_t *tasks = json_array();
    for (const cluster_task *task = self->tasks; task < self->tasks + self->task_count; task++) {
        json_push(&tasks,
                  json_pack("{s:s, s:s, s:O*}", "name", task->name, "template", task->name,
                            "dependencies",
                            json_array_size(task->dependencies) == 0 ? NULL : task->dependencies));
    }
    json_t *templates = json_pack("[{s:s, s:{s:o}}]", "name", "main", "dag", "tasks", tasks);
    for (size_t i = 0; i < self->task_count; i++) {
        json_push(&templates, argo_template(self, &self->tasks[i]));
    }
    json_t *metadata =
        json_pack("{s:o, s:{s:o}}", "generateName", json_sprintf("%s-", self->settings.name),
                  "annotations", "pipelines.kubeflow.org/pipeline_spec", describe_inputs(self));
    json_t *specification =
        json_pack("{s:s, s:s, s:{s:o}, s:o, s:o}", "entrypoint", "main", "serviceAccountName",
                  "pipeline-runner", "arguments", "parameters", parameters, "volumes",
                  cluster_volumes(self), "templates", templates);
    return json_pack("[{s:s, s:s, s:o, s:o}]", "apiVersion", "argoproj.io/v1alpha1", "kind",
                     "Workflow", "metadata", metadata, "spec", specification);
}

/* Takes over the container. */
static json_t *replicas(const cluster_tasks *self, int count, const char *name, json_t *container) {
    json_merge(&container, json_pack("{s:s}", "name", name));
    return json_pack("{s:i, s:{s:{s:[o], s:o}}}", "replicas", count, "template", "spec",
                     "containers", container, "volumes", cluster_volumes(self));
}

/* A worker without a command runs sshd, which passes on none of its pod's environment. */
json_t *cluster_mpi_job(const cluster_tasks *self, const cluster_task *task, int worker_count) {
    json_t *command = json_pack("[s, s, s, o, s, s]", "mpirun", "--allow-run-as-root", "-n",
                                json_sprintf("%d", worker_count), "--bind-to", "none");
    if (self->settings.key_secret != NULL) {
        json_push(&command, json_string("-x"));
        json_push(&command, json_string(KEY_VARIABLE));
    }
    json_push(&command, json_string("pare"));
    json_t *launcher = cluster_container(self, NULL);
    json_merge(&launcher, json_pack("{s:o, s:o}", "command", command, "args",
                                    cluster_task_arguments(self, task, NULL, NULL)));
    json_t *specification =
        json_pack("{s:i, s:s, s:{s:s}, s:{s:o, s:o}}", "slotsPerWorker", 1,
                  "launcherCreationPolicy", "WaitForWorkersReady", "runPolicy", "cleanPodPolicy",
                  "Running", "mpiReplicaSpecs", "Launcher", replicas(self, 1, "launcher", launcher),
                  "Worker", replicas(self, worker_count, "worker", cluster_container(self, task)));
    return json_pack("[{s:s, s:s, s:{s:s}, s:o}]", "apiVersion", "kubeflow.org/v2beta1", "kind",
                     "MPIJob", "metadata", "name", self->settings.name, "spec", specification);
}
