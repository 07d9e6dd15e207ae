/* Kernel calls for nodes that work element by element. */
#include "device/lower.h"

/* The format that a value has already. */
static device_format format_at_hand(listing *self, const graph_value *value) {
    return listing_home(self, value, format_of(self, value)).format;
}

/* Any activation, the rounding of one, or the gradient of either. */
bool lower_map(listing *self, const graph_node *node, kernel_kind kind) {
    const bool rounds = kind == KERNEL_FAKE_QUANTIZE;
    map_params map = {.activation = node->op == &op_activation_gradient
                                        ? activation_of_gradient(node)
                                        : activation_of(node)};
    if (!rounds && map.activation.kind == ACTIVATION_NONE) {
        return false;
    }
    const device_format format = format_at_hand(self, node->inputs[0]);
    map.x = listing_read(self, node->inputs[0], format);
    map.range = read_plain(self, rounds ? node->inputs[1] : NULL);
    map.dy = listing_read(self, node_input(node, rounds ? 2 : 1), format);
    map.output = listing_write(self, node->outputs[0], format);
    ALLOW_IN_PLACE(map.output, map.dy, map.x);
    APPEND_CALL(self, kind, map);
    return true;
}

bool lower_observe(listing *self, const graph_node *node, kernel_kind kind) {
    observe_params observe = {.is_symmetric = node_int(node, "is_symmetric", 0) != 0};
    observe.range = listing_home(self, node->inputs[0], FORMAT_PLAIN);
    observe.x = listing_read(self, node->inputs[1], format_at_hand(self, node->inputs[1]));
    APPEND_CALL(self, kind, observe);
    return true;
}

bool lower_multiply(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *y = node->outputs[0];
    const shape *dims = &y->tensor.shape;
    const size_t side = shape_equal(&op_input(node, 0)->shape, dims) ? 0 : 1;
    const graph_value *x = node->inputs[side];
    const graph_value *factors = node->inputs[1 - side];
    const bool is_gate =
        is_image(self, y) &&
        shape_equal(&factors->tensor.shape, &SHAPE(dims->dims[0], dims->dims[1], 1, 1));
    if (dims->rank < 2 || shape_count(dims) == 0 || !shape_equal(&x->tensor.shape, dims) ||
        !(is_gate || shape_equal(&factors->tensor.shape, dims))) {
        return false;
    }
    multiply_params product = {.x = listing_read(self, x, format_of(self, y))};
    product.factors = listing_read(self, factors, format_of(self, y));
    product.y = listing_write(self, y, format_of(self, y));
    ALLOW_IN_PLACE(product.y, product.x, product.factors);
    APPEND_CALL(self, kind, product);
    return true;
}

bool lower_dropout_mask(listing *self, const graph_node *node, kernel_kind kind) {
    dropout_params dropout = {.random =
                                  random_begin((uint64_t)node_int(node, "seed", 0), node->name),
                              .ratio = node_float(node, "ratio", 0)};
    dropout.rates = read_plain(self, node->inputs[0]);
    dropout.mask = write_plain(self, node->outputs[0]);
    APPEND_CALL(self, kind, dropout);
    return true;
}

bool lower_moving_average(listing *self, const graph_node *node, kernel_kind kind) {
    moving_average_params moving = {.keep = node_float(node, "keep", 1),
                                    .take = node_float(node, "take", 0)};
    moving.average = listing_home(self, node->inputs[0], FORMAT_PLAIN);
    moving.x = read_plain(self, node->inputs[1]);
    APPEND_CALL(self, kind, moving);
    return true;
}

/* The optimizer's state takes the format of the weights, so that an update reorders nothing. */
bool lower_update(listing *self, const graph_node *node, kernel_kind kind) {
    const size_t gradient_input = node->output_count; /* It follows the inputs that change. */
    const graph_value *pruned = node_input(node, gradient_input + 2);
    update_params update = {.rate_factor = node_float(node, "rate_factor", 1),
                            .is_regularized = node_int(node, "is_regularized", 0) != 0};
    update.weights = listing_home(self, node->inputs[0], FORMAT_PLAIN);
    const device_format format = update.weights.format;
    update.momentum = listing_home(self, node->inputs[1], format);
    if (kind == KERNEL_ADAMW) {
        update.squares = listing_home(self, node->inputs[2], format);
    }
    update.gradient = listing_read(self, node->inputs[gradient_input], format);
    update.rates = read_plain(self, node->inputs[gradient_input + 1]);
    if (pruned != NULL) {
        update.pruned = listing_home(self, pruned, format);
    }
    APPEND_CALL(self, kind, update);
    return true;
}
