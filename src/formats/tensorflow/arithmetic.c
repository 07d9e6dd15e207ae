/* TensorFlow's operators that compute the same in any layout. */
#include "formats/tensorflow/conversion.h"

static pare_status convert_alike(conversion *job, pare_error *error) {
    emit(job, job->op, job->inputs, job->input_count);
    return graph_check(job->network, error);
}

static pare_status convert_relu6(conversion *job, pare_error *error) {
    emit(job, &op_clip,
         INPUTS(job->inputs[0], emit_number(job, PARE_FLOAT32, 0),
                emit_number(job, PARE_FLOAT32, 6)));
    return graph_check(job->network, error);
}

static pare_status convert_leaky_relu(conversion *job, pare_error *error) {
    emit(job, &op_leaky_relu, job->inputs, 1);
    node_set_float(job->network, emitted(job), "alpha", setting_number(job, "alpha", 0.2F));
    return graph_check(job->network, error);
}

static pare_status convert_reciprocal_root(conversion *job, pare_error *error) {
    emit(job, &op_reciprocal, INPUTS(emit(job, &op_sqrt, job->inputs, 1)));
    return graph_check(job->network, error);
}

static pare_status convert_complementary_erf(conversion *job, pare_error *error) {
    graph_value *one = emit_number(job, PARE_FLOAT32, 1);
    emit(job, &op_sub, INPUTS(one, emit(job, &op_erf, job->inputs, 1)));
    return graph_check(job->network, error);
}

static pare_status convert_square(conversion *job, pare_error *error) {
    graph_value *base = job->op == NULL ? job->inputs[0] : emit(job, job->op, job->inputs, 2);
    emit(job, &op_mul, INPUTS(base, base));
    return graph_check(job->network, error);
}

/* ONNX's integer division rounds toward zero, so the remainder is taken off first. */
static pare_status convert_floor_division(conversion *job, pare_error *error) {
    if (type_is_float(job->inputs[0]->tensor.type)) {
        emit(job, &op_floor, INPUTS(emit(job, &op_div, job->inputs, 2)));
    } else {
        graph_value *whole =
            emit(job, &op_sub, INPUTS(job->inputs[0], emit(job, &op_mod, job->inputs, 2)));
        emit(job, &op_div, INPUTS(whole, job->inputs[1]));
    }
    return graph_check(job->network, error);
}

static pare_status convert_cast(conversion *job, pare_error *error) {
    pare_type type;
    TRY(frozen_type(setting_of(job->node, "DstT")->type, &type, error));
    emit(job, &op_cast, job->inputs, 1);
    node_set_int(job->network, emitted(job), "to", computed_type(type));
    return PARE_OK;
}

static graph_value *matrix_input(conversion *job, size_t index, const char *flag,
                                 const char *batch_flag) {
    shape order = {.rank = job->inputs[index]->tensor.shape.rank};
    if (order.rank < 2 ||
        (setting_integer(job, flag, 0) == 0 && setting_integer(job, batch_flag, 0) == 0)) {
        return job->inputs[index];
    }
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = axis < order.rank - 2 ? axis : 2 * order.rank - 3 - axis;
    }
    return emit_transpose(job, job->inputs[index], order);
}

static pare_status convert_matrix_product(conversion *job, pare_error *error) {
    graph_value *left = matrix_input(job, 0, "transpose_a", "adj_x");
    emit(job, &op_matmul, INPUTS(left, matrix_input(job, 1, "transpose_b", "adj_y")));
    return graph_check(job->network, error);
}

static pare_status convert_reduction(conversion *job, pare_error *error) {
    shape axes;
    TRY(op_read_shape(&job->inputs[1]->tensor, &axes, error));
    job->outputs[0] = job->inputs[0];
    if (axes.rank > 0) {
        emit(job, job->op, INPUTS(job->inputs[0], emit_list(job, axes)));
        node_set_int(job->network, emitted(job), "keepdims", setting_integer(job, "keep_dims", 0));
    }
    return PARE_OK;
}

/* Keras flattens by the product of a shape. */
static pare_status convert_product(conversion *job, pare_error *error) {
    const shape *dims = &job->inputs[0]->tensor.shape;
    if (dims->rank != 1 || dims->dims[0] > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "only the product of a shape is supported");
    }
    graph_value *product = job->outputs[0] = emit_number(job, job->inputs[0]->tensor.type, 1);
    for (int64_t i = 0; i < dims->dims[0]; i++) {
        product = emit(job, &op_mul, INPUTS(emit_element(job, job->inputs[0], 0, i), product));
    }
    if (setting_integer(job, "keep_dims", 0) != 0) {
        emit(job, &op_reshape, INPUTS(product, emit_list(job, SHAPE(1))));
    }
    return PARE_OK;
}

static pare_status convert_argmax(conversion *job, pare_error *error) {
    int64_t axis;
    TRY(conversion_read(job, 1, 1, &axis, error));
    emit(job, &op_argmax, job->inputs, 1);
    node_set_int(job->network, emitted(job), "axis", axis);
    node_set_int(job->network, emitted(job), "keepdims", 0);
    return PARE_OK;
}

const conversion_rule arithmetic_conversions[] = {
    {"Abs", 1, convert_alike, &op_abs},
    {"Add", 2, convert_alike, &op_add},
    {"AddN", 1, convert_alike, &op_sum},
    {"AddV2", 2, convert_alike, &op_add},
    {"ArgMax", 2, convert_argmax, NULL},
    {"BatchMatMul", 2, convert_matrix_product, NULL},
    {"BatchMatMulV2", 2, convert_matrix_product, NULL},
    {"BroadcastTo", 2, convert_alike, &op_expand},
    {"Cast", 1, convert_cast, NULL},
    {"Ceil", 1, convert_alike, &op_ceil},
    {"ClipByValue", 3, convert_alike, &op_clip},
    {"Elu", 1, convert_alike, &op_elu},
    {"Equal", 2, convert_alike, &op_equal},
    {"Erf", 1, convert_alike, &op_erf},
    {"Erfc", 1, convert_complementary_erf, NULL},
    {"Exp", 1, convert_alike, &op_exp},
    {"Floor", 1, convert_alike, &op_floor},
    {"FloorDiv", 2, convert_floor_division, NULL},
    {"FloorMod", 2, convert_alike, &op_mod},
    {"Greater", 2, convert_alike, &op_greater},
    {"LeakyRelu", 1, convert_leaky_relu, NULL},
    {"Less", 2, convert_alike, &op_less},
    {"Log", 1, convert_alike, &op_log},
    {"LogSoftmax", 1, convert_alike, &op_log_softmax},
    {"LogicalNot", 1, convert_alike, &op_not},
    {"MatMul", 2, convert_matrix_product, NULL},
    {"Max", 2, convert_reduction, &op_reduce_max},
    {"Maximum", 2, convert_alike, &op_max},
    {"Mean", 2, convert_reduction, &op_reduce_mean},
    {"Minimum", 2, convert_alike, &op_min},
    {"Mul", 2, convert_alike, &op_mul},
    {"Neg", 1, convert_alike, &op_neg},
    {"Pow", 2, convert_alike, &op_pow},
    {"Prod", 2, convert_product, NULL},
    {"Range", 3, convert_alike, &op_range},
    {"RealDiv", 2, convert_alike, &op_div},
    {"Reciprocal", 1, convert_alike, &op_reciprocal},
    {"Relu", 1, convert_alike, &op_relu},
    {"Relu6", 1, convert_relu6, NULL},
    {"Reshape", 2, convert_alike, &op_reshape},
    {"Round", 1, convert_alike, &op_round},
    {"Rsqrt", 1, convert_reciprocal_root, NULL},
    {"SelectV2", 3, convert_alike, &op_where},
    {"Shape", 1, convert_alike, &op_shape},
    {"Sigmoid", 1, convert_alike, &op_sigmoid},
    {"Sign", 1, convert_alike, &op_sign},
    {"Softmax", 1, convert_alike, &op_softmax},
    {"Softplus", 1, convert_alike, &op_softplus},
    {"Sqrt", 1, convert_alike, &op_sqrt},
    {"Square", 1, convert_square, NULL},
    {"SquaredDifference", 2, convert_square, &op_sub},
    {"Sub", 2, convert_alike, &op_sub},
    {"Sum", 2, convert_reduction, &op_reduce_sum},
    {"Tanh", 1, convert_alike, &op_tanh},
    {"Tile", 2, convert_alike, &op_tile},
    {0},
};
