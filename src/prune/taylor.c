/* Scores channels by a first-order Taylor expansion of the loss.
 *
 * Zeroing the weights w that read a channel changes the loss by about the sum of w dL/dw. The
 * gradients come from training steps at a rate of zero. */
#include "prune/taylor.h"

#include "base/cancel.h"
#include "base/log.h"
#include "graph/rules.h"
#include "ranks/ranks.h"
#include "train/trainable.h"
#include "train/trainer.h"

#include <string.h>

typedef struct expansion {
    channel_map *map;
    const graph *network;
    model copy;
    trainer trainer;
    name_map gradients; /* By the parameter's name. */
    size_t largest_count;
} expansion;

static pare_status keep_gradient(void *user, graph *step, graph_value *parameter,
                                 graph_value **gradient, pare_error *error) {
    expansion *job = user;
    if (!(*gradient)->is_output) {
        graph_add_output(step, *gradient);
    }
    job->largest_count = MAX(job->largest_count, (size_t)shape_count(&parameter->tensor.shape));
    return name_map_put(&job->gradients, &step->memory, parameter->name, *gradient)
               ? PARE_OK
               : error_out_of_memory(error);
}

static pare_status add_changes(const expansion *job, const graph_node *layer, float *gradient,
                               double *changes, pare_error *error) {
    const graph_value *weights = layer_weights(layer);
    const graph_value *source =
        weights == NULL ? NULL : name_map_get(&job->gradients, weights->name);
    if (source == NULL || layer_is_depthwise(layer) || weights->consumers[0] != layer) {
        return PARE_OK;
    }
    TRY(program_read(job->trainer.step_program, source, gradient, error));
    const filter_layout filters = layer_filter_layout(layer);
    const layer_inputs inputs = channel_map_inputs(job->map, layer);
    const int64_t taps = filters.size / (int64_t)inputs.width;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const size_t *channels =
            inputs.channels + (size_t)filter / inputs.filters_per_group * inputs.width;
        for (int64_t input = 0; input < (int64_t)inputs.width; input++) {
            const int64_t first = filter_element(filters, filter, input * taps);
            for (int64_t at = first; at < first + taps; at++) {
                changes[channels[input]] +=
                    ((const float *)weights->tensor.data)[at] * gradient[at];
            }
        }
    }
    return PARE_OK;
}

static pare_status score_batches(expansion *job, const labelled_batches *data, progress *bar,
                                 double *scores, pare_error *error) {
    channel_map *map = job->map;
    trainer *student = &job->trainer;
    double *changes = arena_allocate(&map->memory, map->channel_limit, sizeof *changes);
    float *gradient = arena_allocate(&map->memory, job->largest_count, sizeof *gradient);
    if (changes == NULL || gradient == NULL) {
        return error_out_of_memory(error);
    }
    memset(scores, 0, map->channel_limit * sizeof *scores);
    for (size_t i = 0; i < data->count; i++) {
        const batch *images;
        float loss;
        TRY(cancel_check(error));
        TRY(loader_get(data->source, 0, i, &images, error));
        const target_sources sources = {&student->options.step.loss, student->subject,
                                        .images = images};
        TRY(student->task->objective->fill_targets(&sources, student->targets, error));
        TRY(trainer_step(student, images->images, NULL, &(update_rates){0}, &loss, error));
        if (!isfinite(loss)) {
            return error_set(error, PARE_FAILED, "the loss is not finite on this data");
        }
        for (size_t k = 0; k < job->network->node_count; k++) {
            TRY(add_changes(job, job->network->nodes[k], gradient, changes, error));
        }
        for (size_t k = 0; k < map->channel_limit; k++) {
            scores[k] += changes[k] * changes[k] / (double)data->count;
            changes[k] = 0;
        }
        progress_update(bar, (int64_t)i + 1, NULL);
    }
    TRY(ranks_reduce(scores, map->channel_limit, SUM_DOUBLES, error));
    for (size_t k = 0; k < map->channel_limit; k++) {
        scores[k] = sqrt(scores[k] / rank_count());
    }
    return PARE_OK;
}

static pare_status start_trainer(expansion *job, const model *subject,
                                 const trainer_options *options, const preprocess_spec *spec,
                                 pare_error *error) {
    const task_def *task;
    TRY(task_of(subject, &task, error));
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &job->copy, error));
    job->copy.preprocess = *spec;
    TRY(model_make_trainable(&job->copy, 0, error));
    return trainer_init(&job->trainer, &job->copy, task, options, error);
}

pare_status taylor_score(channel_map *map, const model *subject, const labelled_batches *data,
                         int thread_count, double *scores, pare_error *error) {
    expansion job = {.map = map, .network = subject->graph};
    const train_hooks hooks = {.user = &job, .gradient_ready = keep_gradient};
    const trainer_options options = {.device = "cpu",
                                     .thread_count = thread_count,
                                     .step = {.batch_size = data->batch_size,
                                              .freezes_statistics = true,
                                              .hooks = &hooks,
                                              .hook_count = 1}};
    pare_status status = start_trainer(&job, subject, &options, &data->preprocess, error);
    if (status == PARE_OK) {
        progress bar;
        progress_start(&bar, "measuring gradients", 0, (int64_t)data->count);
        status = score_batches(&job, data, &bar, scores, error);
        progress_finish(&bar);
    }
    trainer_release(&job.trainer);
    model_release(&job.copy);
    return status;
}
