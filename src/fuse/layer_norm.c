/* Finds a normalization backwards: through its scales and shifts, to the division by the deviation,
 * and from that to the means. */
#include "fuse/layer_norm.h"

#include "fuse/linear.h"
#include "fuse/matrices.h"
#include "ops/op.h"

/* The node that makes the value, if it is one of this operator. Accepts NULL. */
static const graph_node *hidden_maker(const graph_value *value, const op_def *op) {
    const graph_node *maker = value_producer(value);
    return maker != NULL && maker->op == op && !value->is_output ? maker : NULL;
}

static bool has_number(const graph_node *node, size_t input, float wanted) {
    float number;
    return node != NULL && shape_count(&op_input(node, input)->shape) == 1 &&
           uniform_constant(node->inputs[input], &number) && number == wanted;
}

/* x, of sqrt(x). */
static const graph_value *under_root(const graph_value *value) {
    const graph_node *root = hidden_maker(value, &op_sqrt);
    return root == NULL ? NULL : root->inputs[0];
}

/* x, of 1 / sqrt(x). */
static const graph_value *under_inverse_root(const graph_value *value) {
    const graph_node *reciprocal = hidden_maker(value, &op_reciprocal);
    const graph_node *quotient = hidden_maker(value, &op_div);
    const graph_node *power = hidden_maker(value, &op_pow);
    if (reciprocal != NULL) {
        return under_root(reciprocal->inputs[0]);
    }
    if (has_number(quotient, 0, 1)) {
        return under_root(quotient->inputs[1]);
    }
    return has_number(power, 1, -0.5F) ? power->inputs[0] : NULL;
}

/* x, of x^2. */
static const graph_value *under_square(const graph_value *value) {
    const graph_node *power = hidden_maker(value, &op_pow);
    const graph_node *twice = hidden_maker(value, &op_mul);
    if (power != NULL) {
        return op_input(power, 1)->data != NULL && shape_count(&op_input(power, 1)->shape) == 1 &&
                       tensor_get(op_input(power, 1), 0) == 2
                   ? power->inputs[0]
                   : NULL;
    }
    return twice != NULL && twice->inputs[0] == twice->inputs[1] ? twice->inputs[0] : NULL;
}

static const graph_node *mean_keeping_axes(const graph_value *value) {
    const graph_node *mean = hidden_maker(value, &op_reduce_mean);
    return mean != NULL && node_int(mean, "keepdims", 1) != 0
               ? mean
               : hidden_maker(value, &op_global_average_pool);
}

static unsigned mean_axes(const graph_node *mean) {
    return mean->op == &op_reduce_mean ? reduce_axes(mean)
                                       : (1U << op_output(mean)->shape.rank) - (1U << 2);
}

/* x, of x - its mean over these axes. */
static const graph_value *under_centering(const graph_value *value, unsigned axes) {
    const graph_node *difference = hidden_maker(value, &op_sub);
    const graph_node *mean = difference == NULL ? NULL : mean_keeping_axes(difference->inputs[1]);
    return mean != NULL && mean->inputs[0] == difference->inputs[0] && mean_axes(mean) == axes
               ? mean->inputs[0]
               : NULL;
}

static bool read_normalized_axes(unsigned axes, int rank, layer_norm_parts *out) {
    out->first_axis = axes == 0 ? 0 : __builtin_ctz(axes);
    out->end_axis = rank == 4 && axes == 1U << 1 ? 2 : rank;
    return axes != 0 && axes == (1U << out->end_axis) - (1U << out->first_axis);
}

/* For `dividend` over the root of `raised`, which must be the mean of its squares plus epsilon. */
static bool read_spelled_out(const graph_value *dividend, const graph_value *raised,
                             layer_norm_parts *out) {
    const graph_node *sum = hidden_maker(raised, &op_add);
    const size_t side = sum != NULL && op_input(sum, 0)->data != NULL;
    const graph_node *variance = sum == NULL ? NULL : mean_keeping_axes(sum->inputs[side]);
    const graph_value *squared = variance == NULL ? NULL : under_square(variance->inputs[0]);
    if (squared == NULL || shape_count(&op_input(sum, 1 - side)->shape) != 1 ||
        !uniform_constant(sum->inputs[1 - side], &out->epsilon) ||
        !shape_equal(&dividend->tensor.shape, &op_output(out->core)->shape)) {
        return false;
    }
    const unsigned axes = mean_axes(variance);
    out->input = under_centering(dividend, axes);
    out->centers = out->input != NULL && out->input == under_centering(squared, axes);
    out->input = out->centers ? out->input : dividend;
    return (out->centers || squared == dividend) &&
           read_normalized_axes(axes, dividend->tensor.shape.rank, out);
}

static bool add_affine_step(layer_norm_parts *parts, const tensor *numbers, bool multiplies) {
    if (numbers->data == NULL || parts->step_count == NORM_AFFINE_LIMIT) {
        return false;
    }
    parts->steps[parts->step_count].numbers = numbers;
    parts->steps[parts->step_count++].multiplies = multiplies;
    return true;
}

static bool read_standardization(const graph_node *node, layer_norm_parts *out) {
    out->core = node;
    if (node->op == &op_layer_normalization) {
        out->input = node->inputs[0];
        out->end_axis = op_output(node)->shape.rank;
        out->first_axis = op_axis(node, -1, out->end_axis);
        out->centers = true;
        out->epsilon = normalization_epsilon(node);
        return node->output_count == 1 &&
               (op_input(node, 2) == NULL || add_affine_step(out, op_input(node, 2), false)) &&
               add_affine_step(out, op_input(node, 1), true);
    }
    if (node->op == &op_div) {
        return read_spelled_out(node->inputs[0], under_root(node->inputs[1]), out);
    }
    return node->op == &op_mul &&
           (read_spelled_out(node->inputs[0], under_inverse_root(node->inputs[1]), out) ||
            read_spelled_out(node->inputs[1], under_inverse_root(node->inputs[0]), out));
}

static bool has_row_constants(const layer_norm_parts *parts) {
    const int rank = parts->input->tensor.shape.rank;
    bool fits = true;
    for (size_t i = 0; i < parts->step_count; i++) {
        const strides along = strides_broadcast(&parts->steps[i].numbers->shape, rank);
        for (int axis = 0; axis < rank; axis++) {
            fits &= along.steps[axis] == 0 || (axis >= parts->first_axis && axis < parts->end_axis);
        }
    }
    return fits;
}

bool layer_norm_ending_at(const graph_node *last, layer_norm_parts *out) {
    out->step_count = 0;
    for (const graph_node *node = last; node != NULL && op_output(node)->type == PARE_FLOAT32;) {
        if (read_standardization(node, out)) {
            return has_row_constants(out);
        }
        if (node->op != &op_mul && node->op != &op_add) {
            return false;
        }
        const size_t side = op_input(node, 0)->data != NULL;
        if (!shape_equal(&op_input(node, side)->shape, &op_output(node)->shape) ||
            !add_affine_step(out, op_input(node, 1 - side), node->op == &op_mul)) {
            return false;
        }
        node = private_producer(node->inputs[side]);
    }
    return false;
}

void layer_norm_affine(const layer_norm_parts *parts, float *scales, float *biases) {
    shape row = parts->input->tensor.shape;
    for (int axis = 0; axis < row.rank; axis++) {
        row.dims[axis] = axis >= parts->first_axis && axis < parts->end_axis ? row.dims[axis] : 1;
    }
    const int64_t length = shape_count(&row);
    for (int64_t i = 0; i < length; i++) {
        scales[i] = 1;
        biases[i] = 0;
    }
    for (size_t step = parts->step_count; step-- > 0;) {
        const tensor *numbers = parts->steps[step].numbers;
        const strides along = strides_broadcast(&numbers->shape, row.rank);
        const bool is_whole_row = shape_count(&numbers->shape) == length;
        for (int64_t i = 0; i < length; i++) {
            const float number =
                ((const float *)numbers->data)[is_whole_row ? i : strides_offset(&along, &row, i)];
            scales[i] *= parts->steps[step].multiplies ? number : 1;
            biases[i] = parts->steps[step].multiplies ? biases[i] * number : biases[i] + number;
        }
    }
}

/* Whether a linear layer would add the residual itself. */
static bool is_linear_sum(const graph_node *sum) {
    operand inputs[MATCH_TENSOR_ROOM] = {0};
    const graph_value *outputs[MATCH_TENSOR_ROOM + 1] = {sum->outputs[0]};
    return match_linear(&(graph_match){.last = sum,
                                       .chain = chain_ending_at(sum),
                                       .inputs = inputs,
                                       .input_count = MATCH_TENSOR_ROOM,
                                       .outputs = outputs,
                                       .output_count = 1});
}

/* Of several normalizations of one sum, only the first may make it. */
static bool takes_in_sum(const layer_norm_parts *parts) {
    const graph_value *input = parts->input;
    const graph_node *sum = hidden_maker(input, &op_add);
    size_t first = 0;
    while (input->consumers[first]->op->reads_only_shapes) {
        first++;
    }
    return sum != NULL && is_plain_sum(sum) && input->tensor.data == NULL &&
           input->consumers[first] == parts->core && !is_linear_sum(sum);
}

bool match_layer_norm(graph_match *found) {
    layer_norm_parts parts;
    if (!chain_only_rounds(&found->chain) || !layer_norm_ending_at(found->chain.core, &parts)) {
        return false;
    }
    found->inputs[0] = operand_behind(parts.input);
    if (takes_in_sum(&parts)) {
        for (size_t i = 0; i < 2; i++) {
            found->inputs[i] = operand_behind(parts.input->producer->inputs[i]);
        }
        found->outputs[found->output_count++] = parts.input;
    }
    return true;
}
