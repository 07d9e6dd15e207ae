/* Prunes a model, saves it, and says what is left of each layer. */
#include "jobs/prune.h"

#include "jobs/low_bit.h"
#include "jobs/model_input.h"
#include "measure/sample_input.h"
#include "models/image_input.h"
#include "models/model_file.h"
#include "passes/dense.h"
#include "passes/parameters.h"
#include "prune/blocks.h"
#include "prune/taylor.h"
#include "tasks/task.h"

typedef struct labelled_input {
    labelled_batches batches;
    dataset *images;
} labelled_input;

/* Within a batch, the images' gradients cancel; small ones keep more of them. */
#define BATCH_SIZE 8

/* For an inferred model. Release it whatever happens. */
static pare_status labelled_input_init(labelled_input *data, const sample_request *request,
                                       const model *subject, pare_error *error) {
    const char *folder = request->path;
    *data = (labelled_input){0};
    if (!path_may_be_dataset(folder)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the loss needs labels, which '%s' lacks; give a data set's folder",
                         folder);
    }
    const task_def *task;
    TRY(task_of(subject, &task, error));
    TRY(task_require_objective(task, "the loss", error));
    const dataset_options listing = {.split = SPLIT_TRAIN,
                                     .truth = task->truth,
                                     .class_names = subject->class_names,
                                     .class_count = subject->class_count,
                                     .is_strict = request->is_strict,
                                     .is_quiet = true};
    size_t score_count;
    TRY(dataset_open(folder, &listing, &data->images, error));
    TRY(task_count_classes(subject, &score_count, error));
    if (score_count != dataset_class_count(data->images)) {
        return error_set(error, PARE_FAILED,
                         "it gives %zu scores, but '%s' has %zu classes; train it on this data "
                         "first, or give --labels",
                         score_count, folder, dataset_class_count(data->images));
    }
    labelled_batches *batches = &data->batches;
    TRY(model_preprocess(subject, request->name, &batches->preprocess, error));
    const loader_options options = {.preprocess = batches->preprocess,
                                    .batch_size = BATCH_SIZE,
                                    .shuffle = true,
                                    .fill_batches = true,
                                    .is_on_demand = true,
                                    .limit = request->limit,
                                    .thread_count = request->thread_count};
    TRY(loader_create(data->images, &options, &batches->source, error));
    batches->batch_size = BATCH_SIZE;
    batches->count = loader_batch_count(batches->source);
    return PARE_OK;
}

static void labelled_input_release(labelled_input *data) {
    loader_free(data->batches.source);
    dataset_free(data->images);
}

static json_t *describe_groups(const prune_report *report) {
    json_t *groups = json_array();
    for (size_t i = 0; i < report->map.group_count; i++) {
        const channel_group *group = report->map.groups[i];
        json_t *names = json_array();
        for (size_t k = 0; k < group->layer_count; k++) {
            json_push(&names, json_text(group->layers[k]->name));
        }
        json_push(&groups,
                  json_pack("{s:o, s:I, s:I, s:o}", "layers", names, "filters_before",
                            (json_int_t)group->width, "filters", (json_int_t)report->kept_widths[i],
                            "whole_because", json_text(group->whole_because)));
    }
    return groups;
}

static pare_status remove_channels(const prune_request *request, model *subject,
                                   const sample_source *data, json_t **details, pare_error *error) {
    prune_options settings = request->channels;
    prune_report report = {0};
    labelled_input labelled = {0};
    settings.data = data;
    settings.labelled = &labelled.batches;
    pare_status status;
    if (settings.importance.kind == IMPORTANCE_TAYLOR) {
        TRY_OR_DONE(labelled_input_init(&labelled, &request->samples, subject, error));
    }
    TRY_OR_DONE(prune_channels(subject, &settings, &report, error));
    *details = json_pack("{s:o}", "groups", describe_groups(&report));

done:
    labelled_input_release(&labelled);
    arena_release(&report.map.memory);
    return status;
}

static pare_status zero_weights(const prune_request *request, model *subject,
                                const sample_source *data, json_t **details, pare_error *error) {
    sparsify_options settings = request->weights;
    settings.data = data;
    TRY(sparsify(subject, &settings, error));
    json_t *layers = json_array();
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        const graph_size size = node_measure(node);
        if (size.weights > 0) {
            json_push(&layers,
                      json_pack("{s:o, s:I, s:f}", "name", json_text(node->name), "weights",
                                (json_int_t)size.weights, "sparsity", graph_size_sparsity(size)));
        }
    }
    *details = json_pack("{s:o}", "layers", layers);
    return PARE_OK;
}

static pare_status prune_model(const prune_request *request, model *subject, sample_input *data,
                               json_t **result, pare_error *error) {
    TRY(model_refuse_low_bit(subject, request->model.path, error));
    const sample_source *source = request->samples.path != NULL ? &data->source : NULL;
    if (source != NULL) {
        TRY(sample_input_open(data, &request->samples, subject, error));
    }
    TRY(pass_expose_parameters(subject, error));
    TRY(pass_make_dense_layers_plain(subject, error));
    const graph_size before = graph_measure(subject->graph);
    const text_span blocks = request->dropped_blocks;
    TRY(blocks.count == 0 ? PARE_OK
                          : blocks_drop(subject->graph, blocks.items, blocks.count, error));
    if (request->goal == PRUNE_WEIGHTS) {
        TRY(zero_weights(request, subject, source, result, error));
    } else if (request->goal == PRUNE_CHANNELS) {
        TRY(remove_channels(request, subject, source, result, error));
    } else {
        *result = json_pack("{s:[]}", "groups");
    }
    const graph_size after = graph_measure(subject->graph);
    json_merge(result,
               json_pack("{s:o, s:I, s:I, s:I, s:I, s:f}", "output",
                         json_text(request->output_path), "params_before",
                         (json_int_t)before.parameters, "params", (json_int_t)after.parameters,
                         "macs_before", (json_int_t)before.macs, "macs", (json_int_t)after.macs,
                         "sparsity", graph_size_sparsity(after)));
    return PARE_OK;
}

pare_status job_prune(const prune_request *request, json_t **result, pare_error *error) {
    model subject;
    TRY(model_open(&request->model, &subject, error));
    sample_input data = {0};
    json_t *figures = NULL;
    pare_status status = prune_model(request, &subject, &data, &figures, error);
    sample_input_release(&data);
    if (status == PARE_OK) {
        status = model_save(&subject, request->output_path, error);
    } else {
        status = error_prepend(error, status, "cannot prune '%s'", request->model.path);
    }
    *result = status == PARE_OK ? json_incref(figures) : NULL;
    json_decref(figures);
    model_release(&subject);
    return status;
}
