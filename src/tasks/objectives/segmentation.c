/* Trains a segmenter: a U-Net's head, and cross entropy over the pixels. That is taken before the
 * logits are enlarged, and each of their cells is taught the shares that the classes have of its
 * pixels. */
#include "base/cancel.h"
#include "data/subset.h"
#include "graph/edit.h"
#include "graph/gradient_ops.h"
#include "graph/rules.h"
#include "models/families/unet.h"
#include "ops/resize.h"
#include "runtime/image/answers.h"
#include "tasks/objectives/objective.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The masks that classes are counted in. */
#define BALANCE_IMAGE_LIMIT 500

/* Larger images are scaled down to this, unless a size is given. */
#define USUAL_SIDE_LIMIT 512

static bool puts_classes_last(const graph_node *node) {
    return node->op == &op_transpose && transpose_source_axis(node, 1) == 2 &&
           transpose_source_axis(node, 2) == 3 && transpose_source_axis(node, 3) == 1;
}

/* The tensor before any softmax and enlargement at the end of an inferred model, and whether its
 * classes are its last axis. */
static graph_value *segment_logits(const model *subject, bool *has_classes_last,
                                   bool *has_softmax) {
    graph_value *logits = subject->graph->outputs[0];
    *has_classes_last = score_map_has_classes_last(&logits->tensor.shape, &subject->preprocess);
    *has_softmax = false;
    for (const graph_node *node; (node = logits->producer) != NULL; logits = node->inputs[0]) {
        if (*has_classes_last && puts_classes_last(node)) {
            *has_classes_last = false;
        } else if (node->op != &op_softmax && node->op != &op_resize && node->op != &op_identity) {
            break;
        }
        *has_softmax |= node->op == &op_softmax;
    }
    return logits;
}

static pare_status replace_head(model *subject, size_t class_count, uint64_t seed,
                                pare_error *error) {
    bool is_last;
    bool has_softmax;
    graph_node *layer = segment_logits(subject, &is_last, &has_softmax)->producer;
    if (layer == NULL || layer->op != &op_conv || layer_weights(layer) == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "its scores do not come straight from a convolution");
    }
    layer_replace_filters(subject->graph, layer, (int)class_count, seed);
    for (graph_node *node = subject->graph->outputs[0]->producer; node != layer;
         node = node->inputs[0]->producer) {
        const graph_value *sizes = node->op == &op_resize ? node_input(node, 3) : NULL;
        if (value_is_constant(sizes) && shape_count(&sizes->tensor.shape) == 4) {
            int64_t dims[4];
            memcpy(dims, sizes->tensor.data, sizeof dims);
            dims[1] = (int64_t)class_count;
            node->inputs[3] =
                graph_add_constant(subject->graph, sizes->name, PARE_INT64, SHAPE(4), dims);
        }
    }
    TRY(graph_tidy(subject->graph, error));
    return model_infer(subject, 1, error);
}

static int whole_steps(double side) {
    return UNET_SIDE_STEP * (int)fmax(round(side / UNET_SIDE_STEP), 1);
}

/* The longer side is `size`, and the shorter is in proportion, as nearly as a U-Net allows. */
static head_options sides_for(int size, int width, int height) {
    const int shorter = width == height
                            ? size
                            : whole_steps((double)size * MIN(width, height) / MAX(width, height));
    return (head_options){.width = width >= height ? size : shorter,
                          .height = width >= height ? shorter : size};
}

static pare_status segment_attach_head(model *subject, const head_request *request, bool *is_new,
                                       pare_error *error) {
    const size_t count = dataset_class_count(request->data);
    if (count < 2) {
        return error_set(error, PARE_FAILED,
                         "the data has one class; a segmenter needs two, such as a background");
    }
    *is_new = !model_has_task(subject, TASK_SEGMENT);
    if (*is_new) {
        const int longer = MAX(request->typical_width, request->typical_height);
        head_options head = sides_for(
            request->size > 0 ? request->size : whole_steps(MIN(longer, USUAL_SIDE_LIMIT)),
            request->typical_width, request->typical_height);
        head.class_count = (int)count;
        head.seed = request->seed;
        TRY(unet_build(subject, &head, error));
    }
    return head_fit_classes(subject, &decoder_mask, request, replace_head, is_new, error);
}

static pare_status segment_resize(model *subject, int size, pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    if (size != MAX(spec->width, spec->height)) {
        const head_options sides = sides_for(size, spec->width, spec->height);
        model_set_image_size(subject, sides.width, sides.height);
    }
    const pare_status status = model_infer(subject, 1, error);
    return status == PARE_OK || size % UNET_SIDE_STEP == 0
               ? status
               : error_prepend(error, status, "it is no multiple of %d", UNET_SIDE_STEP);
}

static pare_status segment_append_loss(model *subject, const loss_options *options,
                                       graph_value **loss, pare_error *error) {
    size_t class_count;
    TRY(decoder_count_classes(&decoder_mask, subject, &class_count, error));
    graph *network = subject->graph;
    bool is_last;
    bool has_softmax;
    graph_value *logits = segment_logits(subject, &is_last, &has_softmax);
    shape dims = logits->tensor.shape;
    if (is_last) {
        dims = SHAPE(dims.dims[0], dims.dims[3], dims.dims[1], dims.dims[2]);
        logits = graph_apply(network, &op_transpose, "logits", INPUTS(logits));
        node_set_ints(network, value_producer(logits), "perm", (int64_t[]){0, 3, 1, 2}, 4);
    }
    *loss = NULL;
    for (int is_taught = 0; is_taught <= (options->teacher_weight > 0); is_taught++) {
        graph_value *targets = graph_add_input(network, "targets", PARE_FLOAT32, dims);
        loss_add_term(
            network, options, is_taught,
            graph_apply(network, &op_dense_cross_entropy, "loss", INPUTS(logits, targets)), loss);
    }
    return graph_check(network, error);
}

/* Returns the weight that it added. */
static double add_mask(const image *mask, const float *weights, const score_map *cells,
                       float *targets) {
    double total = 0;
    for (int y = 0; y < mask->height; y++) {
        float *line = targets + (size_t)(y * cells->height / mask->height) * (size_t)cells->width;
        for (int x = 0; x < mask->width; x++) {
            const uint8_t label = mask->pixels[(size_t)y * (size_t)mask->width + (size_t)x];
            if (label < cells->class_count) {
                const float weight = weights == NULL ? 1 : weights[label];
                line[label * cells->class_stride + (size_t)(x * cells->width / mask->width)] +=
                    weight;
                total += weight;
            }
        }
    }
    return total;
}

static void smooth_and_scale(const score_map *cells, float smoothing, float factor,
                             float *targets) {
    const size_t end = cells->class_stride * (size_t)cells->class_count;
    for (size_t cell = 0; cell < cells->class_stride; cell++) {
        float spread = 0;
        for (size_t i = cell; i < end && smoothing > 0; i += cells->class_stride) {
            spread += targets[i] * smoothing / (float)cells->class_count;
        }
        for (size_t i = cell; i < end; i += cells->class_stride) {
            targets[i] = (targets[i] * (1 - smoothing) + spread) * factor;
        }
    }
}

static pare_status imitate(const target_sources *from, const score_map *cells,
                           const tensor *targets, pare_error *error) {
    const tensor *output = &from->teacher_outputs->tensors[0];
    score_map map;
    TRY(score_map_of(output, &from->teacher->preprocess, &map, error));
    bool is_last;
    bool has_softmax;
    segment_logits(from->teacher, &is_last, &has_softmax);
    const float mass = 1 / (float)(from->images->count * cells->class_stride);
    for (size_t row = 0; row < from->images->count; row++) {
        const float *scores = score_map_row(&map, output, row);
        float *wanted = (float *)score_map_row(cells, targets, row);
        for (int cell = 0; cell < cells->width * cells->height; cell++) {
            const int line = cell / cells->width;
            const cell_pair x = cell_pair_at(
                ((float)(cell % cells->width) + 0.5F) / (float)cells->width, map.width);
            const cell_pair y =
                cell_pair_at(((float)line + 0.5F) / (float)cells->height, map.height);
            float values[MASK_IGNORED];
            for (int k = 0; k < map.class_count; k++) {
                values[k] = score_map_blend(&map, scores, k, x, y);
                values[k] = has_softmax ? logf(MAX(values[k], FLT_MIN)) : values[k];
            }
            softmax_with_temperature(values, map.class_count, from->options->temperature, values);
            for (int k = 0; k < map.class_count; k++) {
                wanted[(size_t)k * cells->class_stride + (size_t)cell] = values[k] * mass;
            }
        }
    }
    return PARE_OK;
}

static const float *weights_in_batch(const batch *images, float weights[MASK_IGNORED]) {
    size_t counts[MASK_IGNORED + 1] = {0};
    size_t total = 1;
    for (size_t row = 0; row < images->count; row++) {
        const image *mask = &images->truths[row].mask;
        for (size_t i = 0, count = image_bytes(mask); i < count; i++) {
            counts[mask->pixels[i]]++;
        }
        total += image_bytes(mask);
    }
    for (size_t i = 0; i < MASK_IGNORED; i++) {
        weights[i] = 1 - (float)counts[i] / (float)(total - counts[MASK_IGNORED]);
    }
    return weights;
}

static pare_status segment_fill_targets(const target_sources *from, const tensor *targets,
                                        pare_error *error) {
    const batch *images = from->images;
    score_map cells;
    TRY(score_map_of(targets, &(preprocess_spec){0}, &cells, error));
    memset(targets->data, 0, tensor_bytes(targets));
    const float *weights = from->options->balances_batches
                               ? weights_in_batch(images, (float[MASK_IGNORED]){0})
                               : from->options->class_weights;
    double total = 0;
    for (size_t row = 0; row < images->count && from->options->teacher_weight < 1; row++) {
        total += add_mask(&images->truths[row].mask, weights, &cells,
                          (float *)score_map_row(&cells, targets, row));
    }
    for (size_t row = 0; row < images->count && total > 0; row++) {
        smooth_and_scale(&cells, (float)from->options->label_smoothing, (float)(1 / total),
                         (float *)score_map_row(&cells, targets, row));
    }
    return from->teacher == NULL ? PARE_OK : imitate(from, &cells, &targets[1], error);
}

/* As for ENet (Paszke and others, 2016): from 1.4 for a class that is everywhere, to 50. */
static pare_status segment_balance_classes(dataset *data, float *weights, double *ratio,
                                           pare_error *error) {
    size_t indices[BALANCE_IMAGE_LIMIT];
    const size_t count = MIN(dataset_count(data), BALANCE_IMAGE_LIMIT);
    TRY(dataset_spread(data, count, indices, error));
    double pixels[MASK_IGNORED + 1] = {0};
    double total = 1;
    sample item = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        bool is_broken;
        status = dataset_read(data, indices[i], &item, &is_broken, error);
        for (size_t k = 0; status == PARE_OK && !is_broken && k < image_bytes(&item.mask); k++) {
            pixels[item.mask.pixels[k]]++;
            total += item.mask.pixels[k] != MASK_IGNORED;
        }
        if (status == PARE_OK) {
            status = cancel_check(error);
        }
    }
    sample_release(&item);
    double most = 1;
    double least = total;
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        weights[i] = (float)(1 / log(1.02 + pixels[i] / total));
        most = fmax(most, pixels[i]);
        least = pixels[i] > 0 ? fmin(least, pixels[i]) : least;
    }
    *ratio = most / least;
    return status;
}

const objective_def objective_segmentation = {
    .defaults = {.batch_size = 8, .min_crop_area = 0.4, .color_jitter = 0.2, .least_steps = 750},
    .attach_head = segment_attach_head,
    .resize = segment_resize,
    .append_loss = segment_append_loss,
    .fill_targets = segment_fill_targets,
    .balance_classes = segment_balance_classes,
};
