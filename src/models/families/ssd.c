/* Builds detectors, and fits them to other sizes and classes. */
#include "models/families/ssd.h"

#include "graph/edit.h"
#include "ops/op.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAP_COUNT 6

/* The backbone ends after this stage, which keeps the size of the one before it. */
#define LAST_STAGE 4

/* Odds of some fifty to one for each class, so that training need not learn that first. */
#define BACKGROUND_BIAS 4

const char *const coco_class_names[COCO_CLASS_COUNT] = {
    "person",        "bicycle",      "car",
    "motorcycle",    "airplane",     "bus",
    "train",         "truck",        "boat",
    "traffic light", "fire hydrant", "stop sign",
    "parking meter", "bench",        "bird",
    "cat",           "dog",          "horse",
    "sheep",         "cow",          "elephant",
    "bear",          "zebra",        "giraffe",
    "backpack",      "umbrella",     "handbag",
    "tie",           "suitcase",     "frisbee",
    "skis",          "snowboard",    "sports ball",
    "kite",          "baseball bat", "baseball glove",
    "skateboard",    "surfboard",    "tennis racket",
    "bottle",        "wine glass",   "cup",
    "fork",          "knife",        "spoon",
    "bowl",          "banana",       "apple",
    "sandwich",      "orange",       "broccoli",
    "carrot",        "hot dog",      "pizza",
    "donut",         "cake",         "chair",
    "couch",         "potted plant", "bed",
    "dining table",  "toilet",       "tv",
    "laptop",        "mouse",        "remote",
    "keyboard",      "cell phone",   "microwave",
    "oven",          "toaster",      "sink",
    "refrigerator",  "book",         "clock",
    "vase",          "scissors",     "teddy bear",
    "hair drier",    "toothbrush"};

/* Lengths are pixels of SSD300. Each map but the first is made by a block of two convolutions. */
static const struct {
    int cells;
    int step;
    int side;
    int next_side;
    int shape_count;
    int inner_channels;
    int channels;
} standard_maps[MAP_COUNT] = {
    {38, 8, 21, 45, 4, 0, 0},        {19, 16, 45, 99, 6, 256, 512},
    {10, 32, 99, 153, 6, 256, 512},  {5, 64, 153, 207, 6, 128, 256},
    {3, 100, 207, 261, 4, 128, 256}, {1, 300, 261, 315, 4, 128, 256},
};

detector_spec ssd_standard_boxes(void) {
    detector_spec spec = {.map_count = MAP_COUNT,
                          .score_threshold = 0.05F,
                          .overlap_threshold = 0.5F,
                          .box_limit = 200};
    for (int i = 0; i < MAP_COUNT; i++) {
        const float step = (float)standard_maps[i].step / SSD_SIDE;
        spec.maps[i] = (detector_map){
            standard_maps[i].cells,
            standard_maps[i].cells,
            standard_maps[i].shape_count,
            step,
            step,
            (float)standard_maps[i].side / SSD_SIDE,
            sqrtf((float)(standard_maps[i].side * standard_maps[i].next_side)) / SSD_SIDE};
    }
    return spec;
}

/* The Reshape that puts one map's head into an output, or NULL where the graph is otherwise. */
static graph_node *head_reshape(const model *subject, size_t output, int map) {
    const graph *network = subject->graph;
    const graph_node *joint =
        output < network->output_count ? network->outputs[output]->producer : NULL;
    if (joint == NULL || joint->op != &op_concat ||
        joint->input_count != (size_t)subject->detector.map_count) {
        return NULL;
    }
    graph_node *flat = joint->inputs[map]->producer;
    const graph_node *layer =
        flat != NULL && flat->op == &op_reshape ? flat->inputs[0]->producer : NULL;
    return layer != NULL && layer->op == &op_conv && value_is_constant(layer->inputs[1]) ? flat
                                                                                         : NULL;
}

static pare_status require_heads(const model *subject, pare_error *error) {
    bool has_heads = subject->detector.map_count > 0;
    for (int i = 0; i < subject->detector.map_count; i++) {
        has_heads &= head_reshape(subject, 1, i) != NULL;
    }
    return has_heads ? PARE_OK
                     : error_set(error, PARE_UNSUPPORTED,
                                 "its scores do not come straight from convolutions; give the "
                                 "model that it was exported from");
}

static void set_stride_and_padding(graph *network, graph_node *layer, int stride, int pad) {
    node_set_ints(network, layer, "strides", (int64_t[]){stride, stride}, 2);
    node_set_ints(network, layer, "pads", (int64_t[]){pad, pad, pad, pad}, 4);
}

/* At 300 pixels the last two blocks shrink their maps by not padding. That suits no other size. */
static void fit_last_blocks(model *subject, bool is_standard) {
    for (int i = MAP_COUNT - 2; i < MAP_COUNT && subject->detector.map_count == MAP_COUNT; i++) {
        graph_node *node = head_reshape(subject, 1, i)->inputs[0]->producer->inputs[0]->producer;
        while (node != NULL && node->op != &op_conv) {
            node = node->input_count > 0 ? node->inputs[0]->producer : NULL;
        }
        if (node != NULL) {
            set_stride_and_padding(subject->graph, node, is_standard ? 1 : 2, !is_standard);
        }
    }
}

static const int64_t *map_dims(const model *subject, int map) {
    return head_reshape(subject, 1, map)->inputs[0]->tensor.shape.dims;
}

pare_status ssd_resize(model *subject, int width, int height, pare_error *error) {
    TRY(require_heads(subject, error));
    model_set_image_size(subject, width, height);
    fit_last_blocks(subject, false);
    TRY(model_infer(subject, 1, error));
    const detector_spec standard = ssd_standard_boxes();
    const bool is_standard = width == SSD_SIDE && height == SSD_SIDE &&
                             subject->detector.map_count == MAP_COUNT &&
                             map_dims(subject, 0)[2] == standard.maps[0].rows;
    fit_last_blocks(subject, is_standard);
    TRY(model_infer(subject, 1, error));
    for (int i = 0; i < subject->detector.map_count; i++) {
        detector_map *map = &subject->detector.maps[i];
        map->rows = (int)map_dims(subject, i)[2];
        map->columns = (int)map_dims(subject, i)[3];
        map->row_step = is_standard ? standard.maps[i].row_step : 1 / (float)map->rows;
        map->column_step = is_standard ? standard.maps[i].column_step : 1 / (float)map->columns;
    }
    return PARE_OK;
}

static graph_value *rows_of(graph *network, const char *name, int row_count) {
    return graph_add_constant(network, name, PARE_INT64, SHAPE(3), (int64_t[]){0, row_count, -1});
}

static void favour_background(const graph_node *layer, int shape_count) {
    const graph_value *bias = layer == NULL ? NULL : node_input(layer, 2);
    for (int i = 0; i < shape_count && bias != NULL && bias->tensor.data != NULL; i++) {
        tensor_set(&bias->tensor, i, BACKGROUND_BIAS);
    }
}

pare_status ssd_replace_classes(model *subject, int class_count, uint64_t seed, pare_error *error) {
    TRY(require_heads(subject, error));
    graph *network = subject->graph;
    graph_value *rows = rows_of(network, "conf.shape", 1 + class_count);
    for (int i = 0; i < subject->detector.map_count; i++) {
        const int shape_count = subject->detector.maps[i].shape_count;
        graph_node *flat = head_reshape(subject, 1, i);
        layer_replace_filters(network, flat->inputs[0]->producer, (1 + class_count) * shape_count,
                              seed);
        favour_background(flat->inputs[0]->producer, shape_count);
        node_set_input(network, flat, 1, rows);
    }
    return graph_tidy(network, error);
}

static void remove_strides(graph *network, const graph_value *from, const graph_value *to) {
    for (size_t i = from->producer->index + 1; i <= to->producer->index; i++) {
        if (node_attribute(network->nodes[i], "strides") != NULL) {
            node_set_ints(network, network->nodes[i], "strides", (int64_t[]){1, 1}, 2);
        }
    }
}

static graph_value *extra_block(layer_builder *builder, graph_value *x, int inner_channels,
                                int channels) {
    x = layer_batch_norm(builder, "1", layer_conv(builder, "0", x, inner_channels, 1, 1));
    x = layer_relu(builder, "2", x);
    x = layer_batch_norm(builder, "4", layer_conv(builder, "3", x, channels, 3, 2));
    return layer_relu(builder, "5", x);
}

/* A head's channel is `row * shapes + shape`, so a Reshape with no transposition sorts it. */
static void add_heads(layer_builder *builder, const char *prefix, const char *output_name,
                      const detector_spec *spec, graph_value *const *maps, int row_count,
                      bool has_background) {
    graph *network = builder->network;
    char name[48];
    snprintf(name, sizeof name, "%s.shape", prefix);
    graph_value *rows = rows_of(network, name, row_count);
    graph_value *parts[MAP_COUNT];
    for (int i = 0; i < spec->map_count; i++) {
        const int shape_count = spec->maps[i].shape_count;
        snprintf(name, sizeof name, "%s.%d", prefix, i);
        graph_value *x = layer_add_bias(builder, name,
                                        layer_conv(builder, name, maps[i], row_count * shape_count,
                                                   spec->anchor_count > 0 ? 1 : 3, 1));
        favour_background(value_producer(x), has_background ? shape_count : 0);
        snprintf(name, sizeof name, "%s.%d.flat", prefix, i);
        parts[i] = graph_apply(network, &op_reshape, name, INPUTS(x, rows));
    }
    graph_value *output =
        graph_apply(network, &op_concat, output_name, parts, (size_t)spec->map_count);
    node_set_int(network, value_producer(output), "axis", 2);
    graph_add_output(network, output);
}

pare_status ssd_add_heads(model *subject, const head_options *options, graph_value *const *maps,
                          pare_error *error) {
    layer_builder builder = backbone_builder(subject, options);
    add_heads(&builder, "loc", "offsets", &subject->detector, maps, 4, false);
    add_heads(&builder, "conf", "class_logits", &subject->detector, maps, 1 + options->class_count,
              true);
    return graph_tidy(subject->graph, error);
}

pare_status ssd_build(model *classifier, const head_options *options, pare_error *error) {
    backbone base;
    TRY(backbone_open(classifier, TASK_DETECT, &base, error));
    graph_value *maps[MAP_COUNT] = {base.stages[base.deepest]};
    if (base.stages[LAST_STAGE] != NULL && base.stages[LAST_STAGE - 1] != NULL) {
        maps[0] = base.stages[LAST_STAGE];
        remove_strides(classifier->graph, base.stages[LAST_STAGE - 1], maps[0]);
    }
    char scope[32];
    layer_builder builder = backbone_builder(classifier, options);
    builder.scope = scope;

    /* A narrow backbone gets blocks in proportion. */
    const int sixteenths = CLAMP(layer_channels(maps[0]) / 16, 1, 16);
    for (int i = 1; i < MAP_COUNT; i++) {
        const int channels = i == MAP_COUNT - 1 && options->last_channels > 0
                                 ? options->last_channels
                                 : standard_maps[i].channels * sixteenths / 16;
        snprintf(scope, sizeof scope, "additional_blocks.%d.", i - 1);
        maps[i] = extra_block(&builder, maps[i - 1],
                              standard_maps[i].inner_channels * sixteenths / 16, channels);
    }
    classifier->detector = ssd_standard_boxes();
    TRY(ssd_add_heads(classifier, options, maps, error));
    return ssd_resize(classifier, options->width > 0 ? options->width : SSD_SIDE,
                      options->height > 0 ? options->height : SSD_SIDE, error);
}

pare_status ssd_rename_backbone(tensor_file *file, pare_error *error) {
    static const char wrapper[] = "feature_extractor.feature_extractor.";
    static const char *const modules[] = {"conv1",  "bn1",    "relu",  "maxpool",
                                          "layer1", "layer2", "layer3"};
    for (size_t i = 0; i < file->tensor_count; i++) {
        named_tensor *item = &file->tensors[i];
        const char *start = strstr(item->name, wrapper);
        const char *rest = start == NULL ? "" : start + strlen(wrapper);
        const size_t number = (size_t)(rest[0] - '0');
        if (number < ARRAY_COUNT(modules) && rest[1] == '.') {
            item->name = arena_format(&file->memory, "%.*s%s%s", (int)(start - item->name),
                                      item->name, modules[number], rest + 1);
            if (item->name == NULL ||
                !name_map_put(&file->tensor_names, &file->memory, item->name, &item->value)) {
                return error_out_of_memory(error);
            }
        }
    }
    return PARE_OK;
}
