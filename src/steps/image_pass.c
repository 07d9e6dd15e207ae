/* The loop that evaluate and predict share. */
#include "steps/image_pass.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "models/image_input.h"
#include "ops/infer.h"
#include "steps/model_input.h"
#include "train/placed_model.h"

#include <string.h>

/* A smaller batch leaves most of a GPU idle. */
#define GPU_BATCH_SIZE 32

static pare_status apply_shapes(void *user, graph *network, pare_error *error) {
    return step_apply_shapes(*(const step_call **)user, network, error);
}

pare_status image_pass_open(image_pass *pass, const step_call *call, pare_error *error) {
    const char *path = step_text(call, "model");
    *pass = (image_pass){
        .path = path, .batch_size = step_integer(call, "batch-size"), .device = step_device(call)};
    TRY(step_require_device(call, error));
    if (!device_is_cpu(pass->device) && !step_given(call, "batch-size")) {
        pass->batch_size = GPU_BATCH_SIZE;
    }
    TRY(step_open_engine(path, apply_shapes, &call, &pass->engine, error));
    const int64_t fixed = graph_fixed_batch_size(pass->engine->model.graph);
    if (step_given(call, "batch-size") && fixed > 0 && fixed != pass->batch_size) {
        log_note("the model fixes its batch size at %lld, so that is used", (long long)fixed);
    }
    TRY(step_describe_engine(call, path, pass->engine, error));
    pass->subject = engine_model(pass->engine);
    TRY(task_of(pass->subject, &pass->task, error));

    /* A raw output need not have a row for each image, and then only a batch of one is clear. */
    if (pass->task == &task_raw && !step_given(call, "batch-size")) {
        pass->batch_size = 1;
    }
    return model_preprocess(pass->subject, path, &pass->preprocess, error);
}

pare_status image_pass_open_baseline(image_pass *pass, const step_call *call, const char *path,
                                     const image_pass *other, pare_error *error) {
    *pass = (image_pass){.path = path, .batch_size = other->batch_size, .device = other->device};
    TRY(step_open_engine(path, NULL, NULL, &pass->engine, error));
    model *subject = &pass->engine->model;
    pass->subject = subject;
    if (other->task == &task_raw || (subject->task == NULL && other->task == &task_classify)) {
        subject->task = other->task->name;
    }
    if (subject->preprocess.channels == 0) {
        TRY(step_describe_engine(call, path, pass->engine, error));
    }
    TRY(task_of(subject, &pass->task, error));
    return model_preprocess(subject, path, &pass->preprocess, error);
}

pare_status image_pass_open_other(image_pass *pass, const char *path, int64_t batch_size,
                                  pare_error *error) {
    *pass = (image_pass){.path = path, .batch_size = batch_size};
    TRY(step_open_engine(path, NULL, NULL, &pass->engine, error));
    pass->subject = engine_model(pass->engine);
    TRY(task_of(pass->subject, &pass->task, error));
    return model_preprocess(pass->subject, path, &pass->preprocess, error);
}

pare_status image_pass_measure(image_pass *pass, const step_call *call, const char *label,
                               const metrics_options *options, task_metrics **out,
                               pare_error *error) {
    TRY(task_metrics_create(pass->subject, pass->data, options, out, error));
    TRY(image_pass_run(pass, call, label, task_metrics_add, *out, error));
    return task_metrics_share(*out, error);
}

bool dataset_labels_fit(const dataset *images, const model *subject) {
    const task_def *task;
    size_t own_count;
    if (images == NULL || task_of(subject, &task, NULL) != PARE_OK ||
        task->truth != dataset_truth(images) || dataset_class_count(images) == 0) {
        return false;
    }
    if (subject->class_count == 0) {
        return task_count_classes(subject, &own_count, NULL) == PARE_OK &&
               own_count == dataset_class_count(images) &&
               (task != &task_classify || (subject->graph->output_count == 1 && own_count > 1));
    }
    return dataset_class_is_among(images, 0, subject->class_names, subject->class_count);
}

void image_pass_release(image_pass *pass) {
    dataset_free(pass->data);
    pare_engine_free(pass->engine);
    *pass = (image_pass){0};
}

static pare_status place_model(const image_pass *pass, const step_call *call, placed_model *out,
                               pare_error *error) {
    const graph *network = pass->subject->graph;
    if (network->input_count != 1 || network->inputs[0]->tensor.type != PARE_FLOAT32) {
        return error_set(error, PARE_UNSUPPORTED, "it does not take one batch of float32 images");
    }
    const preprocess_spec *spec = &pass->preprocess;
    const int64_t fixed = graph_fixed_batch_size(network);
    const int64_t count =
        fixed > 0 ? fixed : MIN(pass->batch_size, (int64_t)dataset_count(pass->data));
    shape dims = spec->is_channels_last ? SHAPE(count, spec->height, spec->width, spec->channels)
                                        : SHAPE(count, spec->channels, spec->height, spec->width);
    const placement where = {pass->device, .thread_count = step_threads(call),
                             .input_shapes = &dims, .precision = PRECISION_FP32};
    TRY(placed_model_init(out, pass->engine, &where, error));

    /* A model that was made for another image size may fold the spare pixels into its batch. */
    const shape *found = &out->outputs[0].shape;
    if ((pass->task != &task_raw || count > 1) && (found->rank == 0 || found->dims[0] != count)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "for an input of %s its output is %s, and not one row for each image",
                         shape_text(&dims).text, shape_text(found).text);
    }
    return PARE_OK;
}

static pare_status run_batch(const placed_model *placed, const batch *images, batch_visitor *visit,
                             void *user, pare_error *error) {
    TRY(placed_model_run(placed, images->images, error));
    const task_outputs outputs = placed_model_outputs(placed);
    return visit(user, &outputs, images, error);
}

static pare_status run_batches(image_pass *pass, const placed_model *placed, loader *source,
                               progress *bar, batch_visitor *visit, void *user, pare_error *error) {
    for (size_t i = 0; i < loader_batch_count(source); i++) {
        const batch *images;
        TRY(cancel_check(error));
        TRY(loader_get(source, 0, i, &images, error));
        if (images->count > 0) {
            TRY(run_batch(placed, images, visit, user, error));
        }
        pass->image_count += images->count;
        progress_update(bar, (int64_t)i + 1, NULL);
    }
    int64_t image_count = (int64_t)pass->image_count;
    TRY(ranks_reduce(&image_count, 1, SUM_INTEGERS, error));
    TRY(dataset_share_broken(pass->data, error));
    if (image_count == 0) {
        char name[PATH_MAX];
        dataset_sample_name(pass->data, 0, name, sizeof name);
        return error_set(error, PARE_BAD_FILE, "'%s' is not a readable image%s", name,
                         dataset_count(pass->data) > 1 ? ", and nor is any of the others" : "");
    }
    return PARE_OK;
}

pare_status image_pass_run(image_pass *pass, const step_call *call, const char *label,
                           batch_visitor *visit, void *user, pare_error *error) {
    placed_model placed = {0};
    pare_status status = place_model(pass, call, &placed, error);
    if (status != PARE_OK) {
        placed_model_release(&placed);
        return error_prepend(error, status, "cannot run '%s'", pass->path);
    }
    loader_options options = {.preprocess = pass->preprocess,
                              .batch_size =
                                  (size_t)placed.inputs[0].shape.dims[0] * (size_t)rank_count(),
                              .shard_count = rank_count(),
                              .shard_index = rank_index(),
                              .limit = pass->limit,
                              .thread_count = step_threads(call)};
    loader *source = NULL;
    status = loader_create(pass->data, &options, &source, error);
    if (status == PARE_OK) {
        progress bar;
        progress_start(&bar, label, 0, (int64_t)loader_batch_count(source));
        status = run_batches(pass, &placed, source, &bar, visit, user, error);
        progress_finish(&bar);
    }
    loader_free(source);
    placed_model_release(&placed);
    return status;
}
