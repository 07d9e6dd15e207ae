/* The decoder stops at half the input's size, where a layer costs a quarter, and the logits are
 * interpolated from there. */
#include "models/families/unet.h"

#include "graph/edit.h"
#include "ops/op.h"

#include <stdio.h>

#define USUAL_SIDE 256

/* At half the input's size; each deeper stage has twice as many, up to the limit. */
#define FIRST_CHANNELS 32
#define CHANNEL_LIMIT 128

static graph_value *unit(layer_builder *builder, int number, graph_value *x, int channels,
                         int kernel) {
    char names[3][16];
    snprintf(names[0], sizeof names[0], "conv%d", number);
    snprintf(names[1], sizeof names[1], "bn%d", number);
    snprintf(names[2], sizeof names[2], "act%d", number);
    x = layer_batch_norm(builder, names[1], layer_conv(builder, names[0], x, channels, kernel, 1));
    return layer_relu(builder, names[2], x);
}

pare_status unet_build(model *classifier, const head_options *options, pare_error *error) {
    backbone base;
    TRY(backbone_open(classifier, TASK_SEGMENT, &base, error));
    char scope[32];
    layer_builder builder = backbone_builder(classifier, options);
    builder.scope = scope;
    graph_value *x = NULL;
    for (int stage = base.deepest; stage >= 1; stage--) {
        const int channels = MIN(FIRST_CHANNELS << (stage - 1), CHANNEL_LIMIT);
        graph_value *skip = base.stages[stage];
        snprintf(scope, sizeof scope, "decoder.%d.", stage);
        if (skip != NULL && layer_channels(skip) > channels) {
            skip = unit(&builder, 0, skip, channels, 1);
        }
        if (stage == base.deepest) {
            x = skip;
            continue;
        }
        x = layer_enlarge(&builder, "enlarge", x, 2, "nearest");
        x = skip == NULL ? x : layer_concat(&builder, "join", x, skip);
        x = unit(&builder, 2, unit(&builder, 1, x, channels, 3), channels, 3);
    }
    builder.scope = "";
    x = layer_conv(&builder, "segmenter", x, options->class_count, 1, 1);
    x = layer_enlarge(&builder, "class_logits", layer_add_bias(&builder, "segmenter", x), 2,
                      "linear");
    if (classifier->preprocess.is_channels_last) {
        x = graph_apply(classifier->graph, &op_transpose, "pixel_logits", INPUTS(x));
        node_set_ints(classifier->graph, value_producer(x), "perm", (int64_t[]){0, 2, 3, 1}, 4);
    }
    graph_add_output(classifier->graph, x);
    TRY(graph_tidy(classifier->graph, error));
    model_set_image_size(classifier, options->width > 0 ? options->width : USUAL_SIDE,
                         options->height > 0 ? options->height : USUAL_SIDE);
    const pare_status status = model_infer(classifier, 1, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "a segmenter's sides must be multiples of %d",
                               1 << base.deepest);
}
