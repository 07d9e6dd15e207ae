/* Finds a classifier's stages from its graph alone. */
#include "models/families/backbone.h"

#include "base/random.h"
#include "graph/edit.h"
#include "ops/op.h"

#include <math.h>

/* The power of two by which these features are smaller than the image, or -1. */
static int stage_of(const graph_value *features, const preprocess_spec *spec) {
    const shape *dims = &features->tensor.shape;
    if (dims->rank != 4 || features->tensor.type != PARE_FLOAT32 || dims->dims[2] < 2 ||
        dims->dims[3] < 2 || features->producer->op == &op_pad) {
        return -1;
    }
    const long down = lround(log2(spec->height / (double)dims->dims[2]));
    const long across = lround(log2(spec->width / (double)dims->dims[3]));
    return down == across && down < BACKBONE_STAGE_LIMIT ? (int)down : -1;
}

static size_t last_reader(const graph_value *value, size_t so_far) {
    return value->consumer_count == 0 || value->tensor.data != NULL
               ? so_far
               : MAX(so_far, value->consumers[value->consumer_count - 1]->index);
}

pare_status backbone_open(model *classifier, const char *task, backbone *out, pare_error *error) {
    graph *network = classifier->graph;
    TRY(model_infer(classifier, 1, error));
    *out = (backbone){.deepest = -1};
    size_t needed_until = last_reader(network->inputs[0], 0);
    bool has_layer = false;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        graph_value *features = node->outputs[0];
        has_layer |= node->op == &op_conv;
        const int stage = has_layer && needed_until <= i && node->output_count == 1
                              ? stage_of(features, &classifier->preprocess)
                              : -1;
        if (stage >= 0) {
            features->declared.dims[1] = features->tensor.shape.dims[1];
            out->stages[stage] = features;
            out->deepest = MAX(out->deepest, stage);
        }
        for (size_t k = 0; k < node->output_count; k++) {
            needed_until = last_reader(node->outputs[k], needed_until);
        }
    }
    if (out->deepest < 1) {
        return error_set(error, PARE_UNSUPPORTED, "it has no stages of convolutions on which to %s",
                         task);
    }
    for (; network->output_count > 0; network->output_count--) {
        network->outputs[network->output_count - 1]->is_output = false;
    }
    classifier->task = task;
    classifier->class_count = 0;
    classifier->preprocess.rule = RESIZE_STRETCH;
    classifier->preprocess.filter = FILTER_BILINEAR;
    classifier->preprocess.crop_fraction = 1;
    return PARE_OK;
}

layer_builder backbone_builder(const model *subject, const head_options *options) {
    return (layer_builder){.network = subject->graph,
                           .seed = options->seed,
                           .leaves_zeros = options->is_blank,
                           .is_for_head = true,
                           .scope = ""};
}

void model_set_image_size(model *subject, int width, int height) {
    graph_value *input = subject->graph->inputs[0];
    subject->preprocess.width = width;
    subject->preprocess.height = height;
    int64_t *sides = input->declared.dims + (subject->preprocess.is_channels_last ? 1 : 2);
    sides[0] = sides[0] == DIM_DYNAMIC ? DIM_DYNAMIC : height;
    sides[1] = sides[1] == DIM_DYNAMIC ? DIM_DYNAMIC : width;
    input->usual.rank = 0;
}

void layer_replace_filters(graph *network, graph_node *layer, int filter_count, uint64_t seed) {
    for (size_t i = 1; i < layer->input_count; i++) {
        graph_value *value = node_own_constant(network, layer, i);
        if (value == NULL) {
            return;
        }
        shape dims = value->tensor.shape;
        dims.dims[0] = filter_count;
        graph_set_constant(network, value, PARE_FLOAT32, dims, NULL);
        if (i == 1 && !network->memory.failed) {
            const double bound = layer_glorot_bound(&dims);
            random_stream random = random_open(seed, value->name, 0, 0);
            for (int64_t k = 0; k < shape_count(&dims); k++) {
                tensor_set(&value->tensor, k, random_uniform(&random, -bound, bound));
            }
        }
    }
}
