/* Shares the zeros out among the layers, and prunes each. */
#include "prune/sparsify.h"

#include "base/log.h"
#include "graph/names.h"
#include "graph/rules.h"
#include "passes/parameters.h"
#include "prune/correction.h"

#include <math.h>
#include <stdatomic.h>

typedef struct sparsifier {
    const sparsify_options *options;
    arena memory;
    input_statistics *layers;
    mask_target *targets;
    size_t count;
    double sparsity; /* Of these layers. */

    atomic_size_t next_layer;
    atomic_int status;
    pare_error error;
} sparsifier;

bool layer_takes_zeros(const graph_node *node) {
    const graph_value *weights = layer_weights(node);
    if (weights == NULL || weights->consumers[0] != node ||
        shape_count(&weights->tensor.shape) == 0) {
        return false;
    }
    const mask_target target = mask_target_of(weights, NULL);
    return target.filters.size / target.taps >= 4;
}

static pare_status list_layers(sparsifier *job, const graph *network, pare_error *error) {
    const sparsify_options *options = job->options;
    job->layers = arena_allocate(&job->memory, network->node_count, sizeof *job->layers);
    job->targets = arena_allocate(&job->memory, network->node_count, sizeof *job->targets);
    double all = 0;
    double taken = 0;
    for (size_t i = 0; i < network->node_count && !job->memory.failed; i++) {
        const graph_node *node = network->nodes[i];
        if (layer_weights(node) == NULL ||
            layer_matches(node, options->excluded, options->excluded_count)) {
            continue;
        }
        const size_t size = (size_t)node_measure(node).weights;
        all += (double)size;
        if (layer_takes_zeros(node)) {
            taken += (double)size;
            job->layers[job->count].layer = node;
            job->targets[job->count++] =
                mask_target_of(node->inputs[1], arena_allocate(&job->memory, size, sizeof(float)));
        }
    }
    if (job->memory.failed) {
        return error_out_of_memory(error);
    }
    if (job->count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it has no layer with float weights to prune; prune before quantizing");
    }
    job->sparsity = options->sparsity * (options->is_global ? all / taken : 1);
    if (job->sparsity >= 1) {
        return error_set(error, PARE_FAILED,
                         "only %.3f of its weights can be pruned, as the first layer and depthwise "
                         "ones stay dense; lower --sparsity",
                         taken / all - 0.0005);
    }
    return PARE_OK;
}

static double pruned_share(const mask_target *target) {
    double count = 0;
    for (int64_t i = 0; i < mask_target_size(target); i++) {
        count += target->pruned[i];
    }
    return count / (double)mask_target_size(target);
}

/* Each thread takes the next layer, from the last on, as the late ones take longest. */
static void prune_task(void *argument, size_t index, int worker) {
    (void)index;
    (void)worker;
    sparsifier *job = argument;
    const size_t layer = job->count - 1 - job->next_layer++;
    const mask_target *target = &job->targets[layer];
    if (!job->layers[layer].is_measured) {
        mask_apply(target, op_input(job->layers[layer].layer, 1)->data);
        return;
    }
    pare_error cause;
    const double sparsity = job->options->is_global ? pruned_share(target) : job->sparsity;
    const pare_status status =
        correction_prune(&job->layers[layer], job->options->pattern, sparsity, &cause);
    if (status != PARE_OK &&
        atomic_compare_exchange_strong(&job->status, &(int){PARE_OK}, (int)status)) {
        job->error = cause;
    }
}

static pare_status score_on_data(sparsifier *job, const model *subject, pare_error *error) {
    TRY(layers_sample_inputs(job->layers, job->count, SAMPLE_WINDOWS, subject, job->options->data,
                             job->options->thread_count, &job->memory, error));
    for (size_t i = 0; i < job->count; i++) {
        float *scores = arena_allocate(&job->memory, (size_t)mask_target_size(&job->targets[i]),
                                       sizeof *scores);
        if (scores == NULL) {
            return error_out_of_memory(error);
        }
        correction_score(&job->layers[i], scores);
        job->targets[i].scores = scores;
    }
    log_note("correcting the weights of %zu layers", job->count);
    return PARE_OK;
}

static bool is_emptied(const sparsifier *job, size_t index) {
    return mask_empties_layer(&job->targets[index], op_input(job->layers[index].layer, 1)->data);
}

static void swap_layers(sparsifier *job, size_t a, size_t b) {
    const input_statistics layer = job->layers[a];
    const mask_target target = job->targets[a];
    job->layers[a] = job->layers[b];
    job->targets[a] = job->targets[b];
    job->layers[b] = layer;
    job->targets[b] = target;
}

/* The first `together` layers are ranked as one. A layer of small weights would lose them all that
 * way, and cut the network in two; so it moves behind those, to be ranked by itself. */
static pare_status choose_masks(sparsifier *job, pare_error *error) {
    const mask_pattern pattern = job->options->pattern;
    size_t together = job->options->is_global ? job->count : 0;
    for (size_t ranked = SIZE_MAX; together > 0 && together < ranked;) {
        ranked = together;
        TRY(masks_choose(job->targets, together, pattern, job->sparsity, false, error));
        for (size_t i = together; i-- > 0;) {
            if (is_emptied(job, i)) {
                swap_layers(job, i, --together);
            }
        }
    }
    for (size_t i = together; i < job->count; i++) {
        TRY(masks_choose(&job->targets[i], 1, pattern, job->sparsity, false, error));
        if (is_emptied(job, i)) {
            return error_set(error, PARE_FAILED,
                             "'%s' would lose all its weights; exclude it, or lower --sparsity",
                             job->layers[i].layer->name);
        }
    }
    return PARE_OK;
}

static pare_status prune_layers(sparsifier *job, model *subject, pare_error *error) {
    const sparsify_options *options = job->options;
    TRY(pass_expose_parameters(subject, error));
    TRY(layers_check_patterns(subject->graph, options->excluded, options->excluded_count, error));
    TRY(list_layers(job, subject->graph, error));
    if (options->data != NULL) {
        TRY(score_on_data(job, subject, error));
    }
    TRY(choose_masks(job, error));
    thread_pool *pool;
    TRY(thread_pool_create(options->thread_count, &pool, error));
    parallel_for(pool, job->count, prune_task, job);
    thread_pool_free(pool);
    return job->status == PARE_OK
               ? PARE_OK
               : error_set(error, (pare_status)job->status, "%s", job->error.message);
}

pare_status sparsify(model *subject, const sparsify_options *options, pare_error *error) {
    sparsifier job = {.options = options};
    pare_status status = prune_layers(&job, subject, error);
    arena_release(&job.memory);
    return status;
}
