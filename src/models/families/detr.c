/* Builds transformers' DETR for images without padding, of any size. */
#include "models/families/configured.h"
#include "models/families/tokens.h"
#include "ops/op.h"

#include <math.h>

/* The longest wave of the positions is about this many times the shortest. */
#define POSITION_TEMPERATURE 10000.0

/* Numbers (1 .. n) / n as [n, 1, ...] of that rank, where n is the length of one axis of the map.
 */
static graph_value *coordinates(const layer_builder *builder, graph_value *map, int64_t axis,
                                shape column) {
    layer_builder inner = layer_scope(builder, "%s.", axis == 2 ? "y" : "x");
    graph *network = builder->network;
    graph_value *index =
        graph_add_constant(network, layer_name(&inner, "axis", ""), PARE_INT64, (shape){0}, &axis);
    graph_value *sizes = layer_apply(&inner, &op_shape, "shape", 1, INPUTS(map));
    graph_value *count = layer_apply(&inner, &op_gather, "count", 1, INPUTS(sizes, index));
    count = layer_apply(&inner, &op_cast, "length", 1, INPUTS(count));
    node_set_int(network, value_producer(count), "to", PARE_FLOAT32);
    graph_value *one = layer_number(&inner, "one", 1);
    graph_value *end = layer_add(&inner, "end", count, one);
    graph_value *steps = layer_apply(&inner, &op_range, "steps", 1, INPUTS(one, end, one));
    graph_value *shares = layer_apply(&inner, &op_div, "shares", 1, INPUTS(steps, count));
    return layer_apply(&inner, &op_reshape, "column", 1,
                       INPUTS(shares, layer_list(&inner, "column", column)));
}

/* [1, H W, D] for a map of [N, D, H, W]. The first half of the channels is for y, and the second
 * for x. Within a half of length L, with the coordinate t in (0, 1], channel i is
 *     sin(2 pi t / T^(2 floor(i / 2) / L)), or for an odd i the cosine.
 * A cosine is a sine with a phase, and each half has zero frequencies for the other coordinate, so
 * one Sin gives it all. */
static graph_value *sine_positions(const layer_builder *builder, graph_value *map) {
    layer_builder inner = layer_scope(builder, "position_embedding.");
    const int width = layer_channels(map);
    const int half = width / 2;
    graph_value *tables[3]; /* The frequencies for y and for x, and the phases. */
    for (int i = 0; i < 3; i++) {
        const char *name = layer_name(&inner, i < 2 ? "frequencies" : "phases", "");
        tables[i] = graph_add_constant(inner.network, name, PARE_FLOAT32, SHAPE(width), NULL);
        if (tables[i] == NULL || tables[i]->tensor.data == NULL) {
            return NULL;
        }
    }
    for (int channel = 0; channel < 2 * half; channel++) {
        const int i = channel % half;
        tensor_set(&tables[channel / half]->tensor, channel,
                   2 * M_PI / pow(POSITION_TEMPERATURE, (double)(i - i % 2) / half));
        tensor_set(&tables[2]->tensor, channel, i % 2 * M_PI_2);
    }
    graph_value *y = coordinates(&inner, map, 2, SHAPE(-1, 1, 1));
    graph_value *x = coordinates(&inner, map, 3, SHAPE(-1, 1));
    y = layer_apply(&inner, &op_mul, "y.angles", width, INPUTS(y, tables[0]));
    x = layer_apply(&inner, &op_mul, "x.angles", width, INPUTS(x, tables[1]));
    graph_value *angles = layer_add(&inner, "angles", y, layer_add(&inner, "shift", x, tables[2]));
    graph_value *waves = layer_apply(&inner, &op_sin, "waves", width, INPUTS(angles));
    return layer_apply(&inner, &op_reshape, "tokens", width,
                       INPUTS(waves, layer_list(&inner, "tokens", SHAPE(1, -1, width))));
}

/* Tokens, and what is added to them where they serve as queries or keys. */
typedef struct placed_tokens {
    graph_value *content;
    graph_value *positions;
} placed_tokens;

/* Gives norm(x + attention), in the modules `name` and `name`_layer_norm. */
static graph_value *attend(layer_builder *builder, const char *name, placed_tokens x,
                           placed_tokens source, int head_count) {
    layer_builder inner = layer_scope(builder, "%s.", name);
    const int width = layer_channels(x.content);
    graph_value *asking = layer_add(&inner, "placed", x.content, x.positions);
    graph_value *asked = source.content == x.content
                             ? asking
                             : layer_add(&inner, "placed_source", source.content, source.positions);
    attention_inputs inputs;
    inputs.queries = tokens_dense(&inner, "q_proj", asking, width, true);
    inputs.keys = tokens_dense(&inner, "k_proj", asked, width, true);
    inputs.values = tokens_dense(&inner, "v_proj", source.content, width, true);
    graph_value *change = tokens_attend(builder, name, inputs, head_count);
    change = tokens_dense(&inner, "out_proj", change, width, true);
    layer_builder norm = layer_scope(builder, "%s_", name);
    return tokens_norm(&norm, "layer_norm", layer_add(&inner, "add", x.content, change));
}

/* The encoder; or with `image`, the decoder. */
static graph_value *stack(const layer_builder *builder, const detr_design *net, placed_tokens x,
                          const placed_tokens *image) {
    const detr_stack *sizes = image == NULL ? &net->encoder : &net->decoder;
    for (int i = 0; i < sizes->layer_count; i++) {
        layer_builder inner =
            layer_scope(builder, "%s.layers.%d.", image == NULL ? "encoder" : "decoder", i);
        x.content = attend(&inner, "self_attn", x, x, sizes->head_count);
        if (image != NULL) {
            x.content = attend(&inner, "encoder_attn", x, *image, sizes->head_count);
        }
        graph_value *change = tokens_dense(&inner, "fc1", x.content, sizes->hidden_width, true);
        change = layer_activate(&inner, "activation", change, net->activation);
        change = tokens_dense(&inner, "fc2", change, net->width, true);
        x.content =
            tokens_norm(&inner, "final_layer_norm", layer_add(&inner, "add", x.content, change));
    }
    return x.content;
}

static graph_value *decode(layer_builder *body, const detr_design *net, const placed_tokens *image,
                           graph_value *input) {
    placed_tokens queries = {.positions = layer_stored(body, "query_position_embeddings.weight",
                                                       SHAPE(net->query_count, net->width))};
    if (queries.positions == NULL) {
        return NULL;
    }
    layer_builder inner = layer_scope(body, "queries.");
    graph_value *zeros =
        graph_add_constant(body->network, layer_name(&inner, "zeros", ""), PARE_FLOAT32,
                           SHAPE(1, net->query_count, net->width), NULL);
    queries.content = tokens_for_each_image(&inner, "expand", zeros, input);
    return tokens_norm(body, "decoder.layernorm", stack(body, net, queries, image));
}

static graph_value *predict_boxes(const layer_builder *builder, graph_value *x) {
    layer_builder inner = layer_scope(builder, "bbox_predictor.layers.");
    const int width = layer_channels(x);
    x = layer_relu(&inner, "0.relu", tokens_dense(&inner, "0", x, width, true));
    x = layer_relu(&inner, "1.relu", tokens_dense(&inner, "1", x, width, true));
    x = tokens_dense(&inner, "2", x, 4, true);
    return layer_apply(&inner, &op_sigmoid, "2.sigmoid", 4, INPUTS(x));
}

void detr_build(layer_builder *builder, const configured_network *design, graph_value *input,
                int class_count) {
    const detr_design *net = &design->detr;
    layer_builder body = layer_scope(builder, "%s", design->body_scope);
    layer_builder trunk = layer_scope(&body, "backbone.conv_encoder.model.");
    graph_value *map = net->has_timm_backbone
                           ? resnet_features(&trunk, &net->timm_backbone, input)
                           : staged_resnet_features(&trunk, &net->backbone, input);
    map = layer_add_bias(&body, "input_projection",
                         layer_conv(&body, "input_projection", map, net->width, 1, 1));

    placed_tokens image = {.positions = sine_positions(&body, map)};
    image.content = tokens_of_map(&body, map);
    image.content = stack(&body, net, image, NULL);
    graph_value *objects = decode(&body, net, &image, input);

    /* The last score is for no object. */
    layer_output(builder, "logits",
                 tokens_dense(builder, "class_labels_classifier", objects, class_count + 1, true));
    layer_output(builder, "pred_boxes", predict_boxes(builder, objects));
}
