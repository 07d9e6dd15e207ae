/* Runs a model over a data set's images, a batch at a time. */
#include "measure/image_pass.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "device/placed_model.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/feed.h"

void image_pass_release(image_pass *pass) {
    dataset_free(pass->data);
    pare_engine_free(pass->engine);
    *pass = (image_pass){0};
}

static int64_t batch_size_of(const image_pass *pass) {
    const graph *network = pass->subject->graph;
    const int64_t fixed = graph_fixed_batch_size(network);
    if (fixed > 0) {
        return fixed;
    }
    /* Exporters write suppression out for so many images as they traced, whatever they declare. */
    bool runs_alone = preprocess_follows_image(&pass->preprocess);
    for (size_t i = 0; i < network->node_count; i++) {
        runs_alone |= network->nodes[i]->op->has_varying_length;
    }
    return runs_alone ? 1 : MIN(pass->batch_size, (int64_t)dataset_count(pass->data));
}

/* For images of this size. */
static pare_status place_model(const image_pass *pass, int width, int height, placed_model *out,
                               pare_error *error) {
    if (!feed_takes_one_tensor(pass->subject->graph)) {
        return error_set(error, PARE_UNSUPPORTED, "it does not take one batch of images");
    }
    preprocess_spec sized = pass->preprocess;
    sized.width = width;
    sized.height = height;
    const int64_t count = batch_size_of(pass);
    const shape dims = feed_batch_shape(&sized, count);
    const placement where = {pass->device, .thread_count = pass->thread_count,
                             .precision = PRECISION_FP32};
    TRY(placed_model_resize(out, pass->engine, &where, &dims, error));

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

static pare_status run_batch(const image_pass *pass, placed_model *placed, const batch *images,
                             pare_error *error) {
    if (!preprocess_follows_image(&pass->preprocess)) {
        return placed_model_run(placed, images->images, error);
    }
    const pare_status status = place_model(pass, images->width, images->height, placed, error);
    if (status != PARE_OK) {
        char name[PATH_MAX];
        dataset_sample_name(pass->data, images->indices[0], name, sizeof name);
        return error_prepend(error, status, "cannot run '%s' on '%s'", pass->path, name);
    }
    const tensor *input = &placed->inputs[0];
    feed_floats(input, 0, images->images, (size_t)shape_product(&input->shape, 1, 4));
    return placed_model_run(placed, NULL, error);
}

static pare_status run_batches(image_pass *pass, placed_model *placed, loader *source,
                               progress *bar, batch_visitor *visit, void *user, pare_error *error) {
    for (size_t i = 0; i < loader_batch_count(source); i++) {
        const batch *images;
        TRY(cancel_check(error));
        TRY(loader_get(source, 0, i, &images, error));
        if (images->count > 0) {
            TRY(run_batch(pass, placed, images, error));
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
    const preprocess_spec *spec = &pass->preprocess;
    const bool follows_images = preprocess_follows_image(spec);

    /* Decoders read the geometry from the model, whose size --shape may have fixed. */
    if (!follows_images && preprocess_follows_image(&pass->engine->model.preprocess)) {
        pass->engine->model.preprocess = *spec;
    }
    pare_status status =
        follows_images ? PARE_OK : place_model(pass, spec->width, spec->height, &placed, error);
    if (status != PARE_OK) {
        placed_model_release(&placed);
        return error_prepend(error, status, "cannot run '%s'", pass->path);
    }
    loader_options options = {.preprocess = pass->preprocess,
                              .lets_size_follow = true,
                              .batch_size = (size_t)(follows_images ? 1 : batch_size_of(pass)) *
                                            (size_t)rank_count(),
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
