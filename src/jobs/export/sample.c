/* Writes one run's tensors. Their names may hold anything, so the files are numbered, and the index
 * names them. */
#include "jobs/export/export.h"

#include "base/file.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "jobs/files/output_folder.h"

#define SAMPLE_VERSION 1

typedef struct sample_group {
    const char *key;
    const char *prefix;
    const pare_tensor *(*get)(const pare_context *context, size_t index);
    size_t first;
    size_t count;
} sample_group;

static pare_status write_group(const pare_context *context, sample_group group, const char *folder,
                               json_t **index, pare_error *error) {
    json_t *list = json_array();
    pare_status status = PARE_OK;
    for (size_t i = 0; i < group.count && status == PARE_OK; i++) {
        const pare_tensor *port = group.get(context, group.first + i);
        const tensor content = tensor_of_public(port);
        char path[PATH_MAX];
        char name[64];
        snprintf(name, sizeof name, "%s_%zu.npy", group.prefix, i);
        status = path_format(path, error, "%s/%s", folder, name);
        if (status == PARE_OK) {
            status = npy_write(path, &content, error);
        }
        json_push(&list, json_pack("{s:o, s:s}", "name", json_text(port->name), "file", name));
    }
    json_merge(index, json_pack("{s:o}", group.key, list));
    return status;
}

static pare_status write_files(const observer *observe, const graph *network, const char *folder,
                               json_t **index, pare_error *error) {
    const sample_group groups[] = {
        {"inputs", "input", pare_context_input, 0, network->input_count},
        {"outputs", "output", pare_context_output, 0, network->output_count},
        {"activations", "activation", pare_context_output, observe->first_tap, observe->tap_count}};
    for (size_t i = 0; i < ARRAY_COUNT(groups); i++) {
        TRY(write_group(observe->context, groups[i], folder, index, error));
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/index.json", folder));
    return json_save(*index, path, error);
}

static pare_status write_folder(const export_request *request, const observer *observe,
                                const graph *network, json_t **index, pare_error *error) {
    output_folder folder;
    pare_status status;
    TRY_OR_DONE(output_folder_open(&folder, request->inputs, request->sample_folder, error));
    folder.stale_files = NAMES("activation_*.npy");
    TRY_OR_DONE(write_files(observe, network, folder.draft, index, error));
    TRY_OR_DONE(output_folder_commit(&folder, error));

done:
    output_folder_release(&folder);
    return status;
}

pare_status export_write_sample(const export_request *request, model *subject,
                                const sample_source *source, pare_error *error) {
    graph *network = subject->graph;
    const char **taps = arena_allocate(&network->memory, network->value_count, sizeof *taps);
    TRY(model_infer_typical(subject, error));

    /* What follows from weights and shapes alone is no activation. */
    bool *is_active = arena_allocate(&network->memory, network->value_count, sizeof(bool));
    size_t tap_count = 0;
    for (size_t i = 0; i < network->node_count && is_active != NULL; i++) {
        const graph_node *node = network->nodes[i];
        bool has_data = false;
        for (size_t k = 0; k < node->input_count; k++) {
            const graph_value *input = node->inputs[k];
            has_data |= input != NULL && (input->kind == VALUE_INPUT || is_active[input->index]);
        }
        for (size_t k = 0;
             k < node->output_count && has_data && node->outputs[k]->tensor.data == NULL; k++) {
            is_active[node->outputs[k]->index] = true;
            taps[tap_count++] = node->outputs[k]->name;
        }
    }
    observer observe;
    json_t *index = json_pack("{s:s, s:i}", "format", "pare sample", "version", SAMPLE_VERSION);
    pare_status status;
    TRY_OR_DONE(observer_init(&observe, subject, taps, tap_count, source,
                              request->model.thread_count, error));
    TRY_OR_DONE(observer_run_batch(&observe, 0, error));
    TRY_OR_DONE(write_folder(request, &observe, network, &index, error));

done:
    json_decref(index);
    observer_release(&observe);
    return status;
}
