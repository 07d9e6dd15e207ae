/* What editing needs to know of each operator. The trainer, the pruner and the quantizer ask these
 * rules; they never switch on an operator. */
#ifndef PARE_GRAPH_RULES_H
#define PARE_GRAPH_RULES_H

#include "graph/channels.h"
#include "graph/filter_layout.h"
#include "ops/op.h"

typedef struct gradient_builder gradient_builder;

typedef enum quant_rule {
    QUANT_FLOAT,      /* Stays in float. */
    QUANT_WEIGHTED,   /* Input 0 and the output get ranges; input 1 is a weight, input 2 a bias. */
    QUANT_OWN_RANGE,  /* Runs in integers if every input does, with a range of its own. */
    QUANT_KEEP_RANGE, /* Only moves or picks values, so the output shares the input's range. */
    QUANT_CLAMP,      /* Its work is done by the saturation of the quantizer after it. */
} quant_rule;

/* What becomes of a positive factor on one channel of an input. */
typedef enum scale_rule {
    SCALE_STOPS,      /* The operator computes something else then. */
    SCALE_PASSES,     /* The output's channel has it too, if it is on all the tensors that go in. */
    SCALE_MULTIPLIES, /* The output's channel has it too, whatever the other input has. */
} scale_rule;

typedef struct op_rules {
    const op_def *op;

    /* Appends the nodes that give the inputs' gradients from the output's; computes nothing.
     * NULL when the operator cannot be trained through. */
    pare_status (*append_gradient)(gradient_builder *builder, const graph_node *node,
                                   pare_error *error);

    /* One bit for each input that training changes when it is a constant. Bias inputs count only
     * after a layer, and if they hold several numbers: what is added to the image itself is
     * preprocessing, and a lone number is part of a formula. */
    unsigned parameter_inputs;
    unsigned bias_inputs;

    /* States which channels of an inferred node go together. NULL keeps all its channels. */
    void (*link_channels)(channel_links *links, const graph_node *node);

    quant_rule quant_rule;
    scale_rule scale_rule;

    /* For a layer, whose input 1 holds filters: the axis of that input which counts them, or -1 if
     * none does. */
    int (*filter_axis)(const graph_node *node);
} op_rules;

/* Never NULL: an operator without rules has none of these abilities. */
const op_rules *rules_of(const graph_node *node);

/* Whether its outputs hold only elements of its first input, moved about or picked. */
bool node_only_moves(const graph_node *node);

/* Whether each of a convolution's filters reads one channel of several. */
bool layer_is_depthwise(const graph_node *node);

/* The layer's bias, for it alone to change; added if it has none. NULL when out of memory. */
float *layer_own_bias(graph *network, graph_node *layer);

/* The constant filters of a convolution or dense layer; NULL for any other node. */
graph_value *layer_weights(const graph_node *node);

/* Fails if a weight, bias or statistic is NaN or infinite, as after a training that diverged. */
pare_status graph_check_parameters(const graph *network, pare_error *error);

/* For any axis of any shape. */
filter_layout filter_layout_along(const shape *dims, int axis);

/* For a node that has layer_weights. */
filter_layout layer_filter_layout(const graph_node *node);

#endif
