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
    SCALE_IS_SET, /* It stops, but the output's channel has any that inputs 1 and 2 are given. */
} scale_rule;

/* Whether the output can be negative. */
typedef enum sign_rule {
    SIGN_ANY,
    SIGN_KEPT,        /* Only if one of the tensors that go in is. */
    SIGN_NONNEGATIVE, /* Never. */
} sign_rule;

/* Whether the outputs hold the inputs' values, unchanged. */
typedef enum move_rule {
    MOVE_NONE,  /* It computes new ones. */
    MOVE_PICKS, /* Those of the first input, rearranged, repeated or chosen from. */
    MOVE_PADS,  /* Those of the first input, and zeros. */
    MOVE_JOINS, /* Those of every input, side by side. */
} move_rule;

#define NO_AXIS (-1)

/* Index i of an axis of an input becomes index offset + i of this axis of the first output. */
typedef struct axis_route {
    int axis; /* NO_AXIS where none corresponds. */
    int64_t offset;
} axis_route;

typedef struct op_rules {
    const op_def *op;

    /* Appends the nodes that give the inputs' gradients from the output's; computes nothing.
     * NULL when the operator cannot be trained through. */
    void (*append_gradient)(gradient_builder *builder, const graph_node *node);

    /* What it appends, for a function that several operators share. */
    const op_def *gradient_op;

    /* Where the rules depend on a node's settings, the operator has several rows, and the first
     * that applies counts. NULL applies always. The node need not be inferred. */
    bool (*applies)(const graph_node *node);

    /* One bit for each input that training changes when it is a constant. Bias inputs count only
     * after a layer, and if they hold several numbers: what is added to the image itself is
     * preprocessing, and a lone number is part of a formula. */
    unsigned parameter_inputs;
    unsigned bias_inputs;

    /* States which channels of an inferred node go together. NULL keeps all its channels. */
    void (*link_channels)(channel_links *links, const graph_node *node);

    /* NULL where an axis stays in its place, or for a view. node_route_axis handles those. */
    axis_route (*route_axis)(const graph_node *node, size_t input, int axis);

    quant_rule quant_rule;
    scale_rule scale_rule;
    sign_rule sign_rule;
    move_rule move_rule;

    /* The rest is for a layer, whose input 1 holds filters. graph/layer.h reads it into a view. */

    /* The axis of that input which counts the filters, or NO_AXIS. NULL for other operators. */
    int (*filter_axis)(const graph_node *node);
    bool has_window;          /* It slides over [N, C, H, W]. Others multiply the last axis. */
    bool is_transposed;       /* Its window lies on the output. */
    const op_def *integer_op; /* The same product of bytes, or NULL. */
} op_rules;

/* Never NULL: an operator without rules has none of these abilities. */
const op_rules *rules_of(const graph_node *node);

/* Whether its outputs hold only elements of its first input, moved about or picked. */
static inline bool node_only_moves(const graph_node *node) {
    return rules_of(node)->move_rule == MOVE_PICKS;
}

/* The outputs hold the values of so many first inputs, and at most zeros besides; or 0. */
size_t node_moved_input_count(const graph_node *node);

/* For an inferred node. Accepts NO_AXIS. */
axis_route node_route_axis(const graph_node *node, size_t input, int axis);

/* Fails if a weight, bias or statistic is NaN or infinite, as after a training that diverged. */
pare_status graph_check_parameters(const graph *network, pare_error *error);

/* The constant filters of a convolution or dense layer; NULL for any other node. */
graph_value *layer_weights(const graph_node *node);

/* Whether each of a convolution's filters reads one channel of several. */
bool layer_is_depthwise(const graph_node *node);

/* For any axis of any shape. */
filter_layout filter_layout_along(const shape *dims, int axis);

/* For a node that has layer_weights. */
filter_layout layer_filter_layout(const graph_node *node);

#endif
