/* Runs a model over a data set's images, a batch at a time. */
#include "measure/image_pass.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "device/placed_model.h"
#include "ops/infer.h"

void image_pass_release(image_pass *pass) {
    dataset_free(pass->data);
    pare_engine_free(pass->engine);
    *pass = (image_pass){0};
}

static pare_status place_model(const image_pass *pass, placed_model *out, pare_error *error) {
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
    const placement where = {pass->device, .thread_count = pass->thread_count,
                             .input_shapes = &dims, .precision = PRECISION_FP32};
    TRY(placed_model_init(out, pass->engine, &where, error));

    /* A model that was made for another image size may fold the spare pixels into its batch. */
    const shape *found = &out->outputs[0].shape;
    if ((!pass->task->decoder->gives_tensors || count > 1) &&
        (found->rank == 0 || found->dims[0] != count)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "for an input of %s its output is %s, and not one row for each image",
                         shape_text(&dims).text, shape_text(found).text);
    }
    return PARE_OK;
}

static pare_status run_batches(image_pass *pass, const placed_model *placed, loader *source,
                               progress *bar, batch_visitor *visit, void *user, pare_error *error) {
    for (size_t i = 0; i < loader_batch_count(source); i++) {
        const batch *images;
        TRY(cancel_check(error));
        TRY(loader_get(source, 0, i, &images, error));
        if (images->count > 0) {
            TRY(placed_model_run(placed, images->images, error));
            const task_outputs outputs = task_outputs_placed(placed);
            TRY(visit(user, &outputs, images, error));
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

pare_status image_pass_run(image_pass *pass, const char *label, batch_visitor *visit, void *user,
                           pare_error *error) {
    placed_model placed = {0};
    pare_status status = place_model(pass, &placed, error);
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
                              .thread_count = pass->thread_count};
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
