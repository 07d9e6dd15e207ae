/* Kubeflow Pipelines v2: the pipeline, and then its settings for Kubernetes. */
#include "workflow/cluster/cluster.h"

#include "formats/encryption.h"

/* The server takes no other schema. The SDK reads its own version from the second. */
#define SCHEMA_VERSION "2.1.0"
#define SDK_VERSION "kfp-2.13.0"

typedef enum parameter_use {
    DECLARE_FOR_PIPELINE,
    DECLARE_FOR_COMPONENT,
    PASS_TO_TASK,
} parameter_use;

/* The member `key` with the parameters, or no member where there are none. */
static json_t *parameters_member(const cluster_tasks *self, const char *key, parameter_use use) {
    if (json_object_size(self->parameters) == 0) {
        return json_object();
    }
    json_t *all = json_object();
    const char *name;
    json_t *value;
    json_object_foreach(self->parameters, name, value) {
        json_t *entry = use == PASS_TO_TASK ? json_pack("{s:s}", "componentInputParameter", name)
                                            : json_pack("{s:s}", "parameterType", "STRING");
        if (use == DECLARE_FOR_PIPELINE) {
            json_merge(&entry, json_pack("{s:O, s:b}", "defaultValue", value, "isOptional", true));
        }
        json_merge(&all, json_pack("{s:o}", name, entry));
    }
    return json_pack("{s:{s:o}}", key, "parameters", all);
}

static json_t *describe_component(const cluster_tasks *self, const cluster_task *task) {
    json_t *component = json_pack("{s:s+}", "executorLabel", "exec-", task->name);
    json_merge(&component, parameters_member(self, "inputDefinitions", DECLARE_FOR_COMPONENT));
    return component;
}

static json_t *describe_executor(const cluster_tasks *self, const cluster_task *task) {
    const cluster_settings *settings = &self->settings;
    json_t *resources = json_pack("{s:s*, s:s*}", "resourceCpuLimit", settings->cpus,
                                  "resourceMemoryLimit", settings->memory);
    if (task->wants_gpus) {
        json_merge(&resources, json_pack("{s:{s:s, s:s}}", "accelerator", "resourceType",
                                         GPU_RESOURCE, "resourceCount", settings->gpus));
    }
    return json_pack("{s:{s:s, s:[s], s:o, s:o}}", "container", "image", settings->image, "command",
                     "pare", "args",
                     cluster_task_arguments(self, task, "{{$.inputs.parameters['", "']}}"),
                     "resources", resources);
}

/* Kubeflow's cache cannot see the volume. */
static json_t *describe_task(const cluster_tasks *self, const cluster_task *task) {
    json_t *entry = json_pack("{s:{s:s}, s:{s:s+}, s:{s:b}, s:O*}", "taskInfo", "name", task->name,
                              "componentRef", "name", "comp-", task->name, "cachingOptions",
                              "enableCache", false, "dependentTasks",
                              json_array_size(task->dependencies) == 0 ? NULL : task->dependencies);
    json_merge(&entry, parameters_member(self, "inputs", PASS_TO_TASK));
    return entry;
}

/* As the SDK does, it names things in the old way and the new. */
static json_t *describe_platform(const cluster_tasks *self, const cluster_task *task) {
    (void)task;
    const cluster_settings *settings = &self->settings;
    json_t *entry = json_pack("{s:[{s:s, s:s, s:{s:{s:s}}}]}", "pvcMount", "mountPath",
                              settings->mount, "constant", settings->claim, "pvcNameParameter",
                              "runtimeValue", "constant", settings->claim);
    if (settings->key_secret != NULL) {
        json_merge(&entry, json_pack("{s:[{s:s, s:{s:{s:s}}, s:[{s:s, s:s}]}]}", "secretAsEnv",
                                     "secretName", settings->key_secret, "secretNameParameter",
                                     "runtimeValue", "constant", settings->key_secret, "keyToEnv",
                                     "secretKey", KEY_SECRET_ENTRY, "envVar", KEY_VARIABLE));
    }
    return entry;
}

static json_t *by_task(const cluster_tasks *self, const char *prefix,
                       json_t *(*describe)(const cluster_tasks *, const cluster_task *)) {
    json_t *all = json_object();
    for (size_t i = 0; i < self->task_count; i++) {
        json_merge(&all, json_pack("{s+:o}", prefix, self->tasks[i].name,
                                   describe(self, &self->tasks[i])));
    }
    return all;
}

json_t *cluster_kubeflow_v2(const cluster_tasks *self) {
    json_t *root = parameters_member(self, "inputDefinitions", DECLARE_FOR_PIPELINE);
    json_merge(&root, json_pack("{s:{s:o}}", "dag", "tasks", by_task(self, "", describe_task)));
    json_t *pipeline_document =
        json_pack("{s:{s:s}, s:s, s:s, s:o, s:o, s:{s:o}}", "pipelineInfo", "name",
                  self->settings.name, "schemaVersion", SCHEMA_VERSION, "sdkVersion", SDK_VERSION,
                  "root", root, "components", by_task(self, "comp-", describe_component),
                  "deploymentSpec", "executors", by_task(self, "exec-", describe_executor));
    return json_pack("[o, {s:{s:{s:{s:o}}}}]", pipeline_document, "platforms", "kubernetes",
                     "deploymentSpec", "executors", by_task(self, "exec-", describe_platform));
}
