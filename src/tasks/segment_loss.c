/* Cross entropy over the pixels. It is taken before the logits are enlarged, and each of their
 * cells is taught the shares that the classes have of its pixels. */
#include "base/cancel.h"
#include "data/subset.h"
#include "graph/gradient_ops.h"
#include "tasks/segment.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The masks that classes are counted in. */
#define BALANCE_IMAGE_LIMIT 500

pare_status segment_append_loss(model *subject, const loss_options *options, graph_value **loss,
                                pare_error *error) {
    size_t class_count;
    TRY(task_count_classes(subject, &class_count, error));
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
        task_add_loss(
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

pare_status segment_fill_targets(const target_sources *from, const tensor *targets,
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
pare_status segment_balance_classes(dataset *data, float *weights, double *ratio,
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
