/* Gemm, MatMul, and MatMulInteger, which takes bytes and their two zero points. */
#include "ops/matrix.h"

#include "ops/op.h"
#include "ops/strides.h"

static double dot(const float *a, int64_t a_step, const float *b, int64_t b_step, int64_t depth) {
    double sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        sum += (double)a[k * a_step] * b[k * b_step];
    }
    return sum;
}

/* Sixteen sums side by side, which the compiler puts into vectors. */
float floats_dot(const float *a, const float *b, int64_t count) {
    float partial[16] = {0};
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
        for (int k = 0; k < 16; k++) {
            partial[k] += a[i + k] * b[i + k];
        }
    }
    float sum = 0;
    for (int k = 0; k < 4; k++) {
        sum += partial[k] + partial[k + 4] + (partial[k + 8] + partial[k + 12]);
    }
    for (; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static pare_status mismatch(const graph_node *node, pare_error *error) {
    return error_set(error, PARE_BAD_FILE, "the shapes %s and %s cannot be multiplied",
                     shape_text(&node->inputs[0]->tensor.shape).text,
                     shape_text(&node->inputs[1]->tensor.shape).text);
}

static int64_t gemm_depth(const graph_node *node) {
    return node->inputs[0]->tensor.shape.dims[gemm_attributes_of(node).transposes_a ? 0 : 1];
}

static pare_status gemm_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    const shape *a = &node->inputs[0]->tensor.shape;
    const shape *b = &node->inputs[1]->tensor.shape;
    const gemm_attributes gemm = gemm_attributes_of(node);
    if (a->rank != 2 || b->rank != 2 || gemm_depth(node) != b->dims[gemm.transposes_b]) {
        return mismatch(node, error);
    }
    shape dims = SHAPE(a->dims[gemm.transposes_a], b->dims[!gemm.transposes_b]);
    const tensor *bias = op_input(node, 2);
    shape joint = dims;
    if (bias != NULL) {
        TRY(shape_broadcast(&bias->shape, &dims, &joint, error));
    }
    if (!shape_equal(&joint, &dims)) {
        return error_set(error, PARE_BAD_FILE, "the bias is larger than the product");
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

static bool gemm_forward(const graph_node *node) {
    const float *a = node->inputs[0]->tensor.data;
    const float *b = node->inputs[1]->tensor.data;
    const tensor *bias = op_input(node, 2);
    float *output = op_output(node)->data;
    int64_t rows = op_output(node)->shape.dims[0];
    int64_t columns = op_output(node)->shape.dims[1];
    int64_t depth = gemm_depth(node);
    const gemm_attributes gemm = gemm_attributes_of(node);
    strides bias_layout = bias == NULL ? (strides){{0}} : strides_broadcast(&bias->shape, 2);

    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            double sum = gemm.alpha * dot(a + (gemm.transposes_a ? i : i * depth),
                                          gemm.transposes_a ? rows : 1,
                                          b + (gemm.transposes_b ? j * depth : j),
                                          gemm.transposes_b ? 1 : columns, depth);
            if (bias != NULL) {
                sum += gemm.beta *
                       tensor_get(bias, i * bias_layout.steps[0] + j * bias_layout.steps[1]);
            }
            output[i * columns + j] = (float)sum;
        }
    }
    return true;
}

static int64_t gemm_macs(const graph_node *node) {
    return shape_count(&op_output(node)->shape) * gemm_depth(node);
}

const op_def op_gemm = {
    .name = "Gemm",
    .input_count = {.min = 2, .max = 3},
    .infer = gemm_infer,
    .forward = gemm_forward,
    .count_macs = gemm_macs,
};

pare_status matrix_product_read(const graph_node *node, matrix_product *product,
                                pare_error *error) {
    const shape *a = &node->inputs[0]->tensor.shape;
    const shape *b = &node->inputs[1]->tensor.shape;
    if (a->rank == 0 || b->rank == 0 || a->dims[a->rank - 1] != b->dims[MAX(b->rank - 2, 0)]) {
        return mismatch(node, error);
    }
    *product = (matrix_product){.a_stack = *a,
                                .b_stack = *b,
                                .rows = a->rank == 1 ? 1 : a->dims[a->rank - 2],
                                .depth = a->dims[a->rank - 1],
                                .columns = b->rank == 1 ? 1 : b->dims[b->rank - 1]};
    product->a_stack.rank = MAX(a->rank - 2, 0);
    product->b_stack.rank = MAX(b->rank - 2, 0);
    return shape_broadcast(&product->a_stack, &product->b_stack, &product->stack, error);
}

int64_t matrix_start(const matrix_product *product, int input, int64_t place) {
    strides layout =
        strides_broadcast(input == 0 ? &product->a_stack : &product->b_stack, product->stack.rank);
    return strides_offset(&layout, &product->stack, place) * product->depth *
           (input == 0 ? product->rows : product->columns);
}

static pare_status matmul_infer(const graph_node *node, pare_error *error) {
    bool is_integer = node->op == &op_matmul_integer;
    TRY(is_integer ? op_require_byte_product(node, node->inputs[1]->tensor.shape.rank - 1, error)
                   : op_require_floats(node, error));
    matrix_product product;
    TRY(matrix_product_read(node, &product, error));
    shape dims = product.stack;
    if (node->inputs[0]->tensor.shape.rank > 1) {
        dims.dims[dims.rank++] = product.rows;
    }
    if (node->inputs[1]->tensor.shape.rank > 1) {
        dims.dims[dims.rank++] = product.columns;
    }
    return op_set_output(node, is_integer ? PARE_INT32 : PARE_FLOAT32, dims);
}

/* Row `row` of the first input, from that element on, times the column of the second. */
static double multiply_row(const graph_node *node, const matrix_product *product, int64_t row,
                           int64_t column) {
    const tensor *a = &node->inputs[0]->tensor;
    const tensor *b = &node->inputs[1]->tensor;
    if (node->op == &op_matmul) {
        return dot((float *)a->data + row, 1, (float *)b->data + column, product->columns,
                   product->depth);
    }
    int64_t a_zero = op_zero_point(node, 2, 0);
    int64_t b_zero = op_zero_point(node, 3, column % product->columns);
    int64_t sum = 0;
    for (int64_t k = 0; k < product->depth; k++) {
        sum += (tensor_get_byte(a, row + k) - a_zero) *
               (tensor_get_byte(b, column + k * product->columns) - b_zero);
    }
    return (double)sum;
}

static bool matmul_forward(const graph_node *node) {
    matrix_product product;
    if (matrix_product_read(node, &product, NULL) != PARE_OK) {
        return false;
    }
    int64_t index = 0;
    for (int64_t matrix = 0; matrix < shape_count(&product.stack); matrix++) {
        int64_t a = matrix_start(&product, 0, matrix);
        int64_t b = matrix_start(&product, 1, matrix);
        for (int64_t i = 0; i < product.rows; i++) {
            for (int64_t j = 0; j < product.columns; j++) {
                tensor_set(op_output(node), index++,
                           multiply_row(node, &product, a + i * product.depth, b + j));
            }
        }
    }
    return true;
}

static int64_t matmul_macs(const graph_node *node) {
    return shape_count(&op_output(node)->shape) * shape_row_length(&node->inputs[0]->tensor.shape);
}

const op_def op_matmul = {
    .name = "MatMul",
    .input_count = {.min = 2, .max = 2},
    .infer = matmul_infer,
    .forward = matmul_forward,
    .count_macs = matmul_macs,
};

const op_def op_matmul_integer = {
    .name = "MatMulInteger",
    .input_count = {.min = 2, .max = 4},
    .infer = matmul_infer,
    .forward = matmul_forward,
    .count_macs = matmul_macs,
};
