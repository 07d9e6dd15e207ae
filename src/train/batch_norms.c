/* Restores and measures batch norms. */
#include "train/batch_norms.h"

#include "compiler/observer.h"
#include "graph/edit.h"
#include "graph/layer.h"

/* Each gives a whole plane to each channel, so this many settle the statistics. */
#define IMAGE_COUNT 256

static bool was_folded(const graph_node *node, const train_step_options *options) {
    if (layer_weights(node) == NULL) {
        return false;
    }
    const layer_view layer = layer_view_of(node);
    return layer.has_window && !layer.is_transposed && value_is_constant(layer.bias) &&
           value_sole_consumer(node->inputs[1]) != NULL &&
           value_sole_consumer(layer.bias) != NULL &&
           shape_product(&op_output(node)->shape, 2, 4) > 1 &&
           !step_options_freeze(options, node->inputs[1]);
}

/* Batch norm leaves a filter's length free, but that sets how fast the filter learns. Folding made
 * the lengths very uneven, so each becomes 1.
 *
 * A batch norm that was there when its inputs were pruned still knows the mean and deviation that
 * its readers expect. This one learns the damaged ones, which are off by about a whole deviation:
 * further than AdamW goes in a short run, at a rate that suits the far smaller weights. */
static void append_batch_norm(graph *network, graph_node *layer, name_map *rate_multiplied,
                              arena *memory) {
    static const char *const roles[] = {"scale", "shift", "mean", "variance"};
    const filter_layout filters = layer_filter_layout(layer);
    graph_value *output = layer->outputs[0];
    graph_value *inputs[5] = {
        graph_add_value(network, arena_format(&network->memory, "%s.raw", output->name))};
    for (size_t i = 0; i < ARRAY_COUNT(roles); i++) {
        const char *name = arena_format(&network->memory, "%s.norm.%s", layer->name, roles[i]);
        inputs[i + 1] = graph_add_constant(network, name, PARE_FLOAT32, SHAPE(filters.count),
                                           i == 1 ? op_input(layer, 2)->data : NULL);
    }
    graph_node *norm =
        graph_add_node(network, &op_batch_normalization,
                       arena_format(&network->memory, "%s.norm", layer->name), inputs, 5);
    if (norm == NULL) {
        return;
    }
    for (size_t i = 1; i <= 2; i++) {
        char *name = arena_text(memory, inputs[i]->name);
        if (name != NULL) {
            name_map_put(rate_multiplied, memory, name, name);
        }
    }
    node_replace_output(layer, inputs[0]);
    node_add_output(network, norm, output);
    layer->input_count = 2;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        float *weights = (float *)op_input(layer, 1)->data + filter * filters.size;
        double squares = 0;
        for (int64_t i = 0; i < filters.size; i++) {
            squares += (double)weights[i] * weights[i];
        }
        const float length = squares > 1e-60 ? (float)sqrt(squares) : 1;
        for (int64_t i = 0; i < filters.size; i++) {
            weights[i] /= length;
        }
        tensor_set(&inputs[1]->tensor, filter, length);
        tensor_set(&inputs[4]->tensor, filter, 1 - normalization_epsilon(norm));
    }
}

pare_status batch_norms_restore(model *subject, train_step_options *options, arena *memory,
                                size_t *count, pare_error *error) {
    graph *network = subject->graph;
    *count = 0;
    size_t last_layer = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        if (network->nodes[i]->op->is_normalization) {
            return PARE_OK;
        }
        last_layer = layer_weights(network->nodes[i]) != NULL ? i : last_layer;
    }
    for (size_t i = 0; i < last_layer; i++) {
        if (was_folded(network->nodes[i], options)) {
            append_batch_norm(network, network->nodes[i], &options->rate_multiplied, memory);
            ++*count;
        }
    }
    TRY(memory->failed ? error_out_of_memory(error) : graph_tidy(network, error));
    return model_infer(subject, 2, error);
}

typedef struct measurement {
    observer observe;
    loader *batches;
    size_t batch_size;
    size_t image_size;
    graph_node **norms;
    double **moments; /* For each norm and channel, the sums of images' means and mean squares. */
} measurement;

/* One image at a time, as every tensor that is observed is held at once. */
static pare_status read_image(void *user, size_t index, const float **values, size_t *count,
                              pare_error *error) {
    const measurement *job = user;
    const batch *images;
    TRY(loader_get(job->batches, 0, index / job->batch_size, &images, error));
    *values = images->images + index % job->batch_size * job->image_size;
    *count = 1;
    return PARE_OK;
}

static void add_moments(void *argument, size_t index, int worker) {
    (void)worker;
    const measurement *job = argument;
    const pare_tensor *tap = observer_tap(&job->observe, index);
    const size_t pixels = tap->element_count / (size_t)tap->dims[1];
    const float *values = tap->data;
    for (int64_t channel = 0; channel < tap->dims[1]; channel++, values += pixels) {
        double sum = 0;
        double squares = 0;
        for (size_t i = 0; i < pixels; i++) {
            sum += values[i];
            squares += (double)values[i] * values[i];
        }
        job->moments[index][2 * channel] += sum / (double)pixels;
        job->moments[index][2 * channel + 1] += squares / (double)pixels;
    }
}

static void set_statistics(const graph_node *norm, const double *moments, double image_count) {
    for (int64_t channel = 0; channel < shape_count(&op_input(norm, 1)->shape); channel++) {
        const channel_affine affine = batch_normalization_affine(norm, channel);
        const double mean = moments[2 * channel] / image_count;
        const double variance = fmax(moments[2 * channel + 1] / image_count - mean * mean, 0);
        const double numbers[] = {affine.factor * sqrt(variance + normalization_epsilon(norm)),
                                  affine.offset + affine.factor * mean, mean, variance};
        for (size_t i = 0; i < ARRAY_COUNT(numbers); i++) {
            tensor_set(op_input(norm, i + 1), channel, numbers[i]);
        }
    }
}

pare_status batch_norms_measure(model *subject, const name_map *chosen, loader *batches,
                                int batch_size, int thread_count, pare_error *error) {
    measurement job = {.batches = batches, .batch_size = (size_t)batch_size};
    arena memory = {0};
    pare_status status = PARE_OK;
    TRY_OR_DONE(model_infer(subject, 1, error));
    const graph *network = subject->graph;
    const char **taps = arena_allocate(&memory, network->node_count, sizeof *taps);
    job.norms = arena_allocate(&memory, network->node_count, sizeof(graph_node *));
    job.moments = arena_allocate(&memory, network->node_count, sizeof *job.moments);
    size_t count = 0;
    for (size_t i = 0; i < network->node_count && !memory.failed; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_batch_normalization &&
            (chosen == NULL || name_map_get(chosen, node->name) != NULL)) {
            job.norms[count] = node;
            job.moments[count] =
                arena_allocate(&memory, 2 * (size_t)op_output(node)->shape.dims[1], sizeof(double));
            taps[count++] = node->inputs[0]->name;
        }
    }
    if (memory.failed) {
        status = error_out_of_memory(error);
        goto done;
    }
    const size_t image_count =
        MIN(loader_image_count(batches), loader_batch_count(batches) * job.batch_size);
    const sample_source source = {.batch_shape = network->inputs[0]->tensor.shape,
                                  .batch_count = MIN(image_count, IMAGE_COUNT),
                                  .read = read_image,
                                  .user = &job};
    job.image_size = (size_t)shape_count(&source.batch_shape);
    TRY_OR_DONE(observer_init(&job.observe, subject, taps, count, &source, thread_count, error));
    TRY_OR_DONE(observer_pass(&job.observe, "measuring batch norm", add_moments, &job, error));
    for (size_t i = 0; i < count; i++) {
        set_statistics(job.norms[i], job.moments[i], (double)job.observe.item_count);
    }
done:
    observer_release(&job.observe);
    arena_release(&memory);
    return status;
}
