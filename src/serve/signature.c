/* Whether rows are independent is tried out, as many operators can work across the batch. */
#include "serve/signature.h"

#include "base/random.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/context.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TRIAL_ROWS 2

/* Of an output's largest value. Another batch size may take another method, which rounds otherwise.
 */
#define ROW_TOLERANCE 1e-4

const char *datatype_name(pare_type type) {
    static const char *const names[] = {
        [PARE_FLOAT32] = "FP32",  [PARE_UINT8] = "UINT8",  [PARE_INT8] = "INT8",
        [PARE_UINT16] = "UINT16", [PARE_INT16] = "INT16",  [PARE_INT32] = "INT32",
        [PARE_INT64] = "INT64",   [PARE_BOOL] = "BOOL",    [PARE_FLOAT16] = "FP16",
        [PARE_FLOAT64] = "FP64",  [PARE_BFLOAT16] = "BF16"};
    return names[type];
}

static bool may_have_batch_axis(graph_value *const *values, size_t count) {
    bool may = count > 0;
    for (size_t i = 0; i < count; i++) {
        may &= values[i]->declared.rank > 0 && values[i]->declared.dims[0] == DIM_DYNAMIC &&
               (values[i]->varying_axes & 1) == 0;
    }
    return may;
}

pare_status signature_create_context(const signature *self, const pare_engine *engine, int rows,
                                     int thread_count, pare_context **out, pare_error *error) {
    const graph *network = self->declared.graph;
    shape *shapes = calloc(network->input_count + 1, sizeof *shapes);
    if (shapes == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->input_count; i++) {
        shapes[i] = network->inputs[i]->tensor.shape;
        shapes[i].dims[0] = rows > 0 ? rows : shapes[i].dims[0];
    }
    const context_options options = {.thread_count = thread_count, .input_shapes = shapes};
    const pare_status status = context_create(engine, &options, out, error);
    free(shapes);
    return status;
}

static bool outputs_grow_by_rows(const pare_context *alone, const pare_context *together) {
    bool grows = true;
    for (size_t i = 0; pare_context_output(alone, i) != NULL; i++) {
        shape expected = tensor_of_public(pare_context_output(alone, i)).shape;
        const shape actual = tensor_of_public(pare_context_output(together, i)).shape;
        grows &= expected.dims[0] == 1;
        expected.dims[0] = TRIAL_ROWS;
        grows &= shape_equal(&expected, &actual);
    }
    return grows;
}

/* The first row is alike in both contexts; the others span a wider range. */
static void fill_inputs(const pare_context *context) {
    for (size_t i = 0; pare_context_input(context, i) != NULL; i++) {
        const tensor input = tensor_of_public(pare_context_input(context, i));
        const int64_t row_count = shape_product(&input.shape, 1, input.shape.rank);
        random_stream stream = random_open(0, "rows", i, 0);
        for (int64_t k = 0; k < shape_count(&input.shape); k++) {
            const double spread = k < row_count ? 1 : 50;
            tensor_set(&input, k,
                       type_is_float(input.type)     ? random_normal(&stream) * spread
                       : type_bytes(input.type) == 1 ? random_uniform(&stream, 0, 2 * spread)
                                                     : (double)random_below(&stream, 2));
        }
    }
}

static bool first_rows_agree(const pare_context *alone, const pare_context *together) {
    bool agree = true;
    for (size_t i = 0; pare_context_output(alone, i) != NULL; i++) {
        const tensor expected = tensor_of_public(pare_context_output(alone, i));
        const tensor actual = tensor_of_public(pare_context_output(together, i));
        double largest = 0;
        double difference = 0;
        for (int64_t k = 0; k < shape_count(&expected.shape); k++) {
            agree &= isfinite(tensor_get(&expected, k)) && isfinite(tensor_get(&actual, k));
            largest = fmax(largest, fabs(tensor_get(&expected, k)));
            difference = fmax(difference, fabs(tensor_get(&expected, k) - tensor_get(&actual, k)));
        }
        agree &= difference <= ROW_TOLERANCE * largest;
    }
    return agree;
}

/* Dynamic quantization does, and by so little that a trial may miss it. */
static bool takes_ranges_from_batch(const graph *network) {
    bool takes = false;
    for (size_t i = 0; i < network->node_count; i++) {
        takes |= network->nodes[i]->op == &op_dynamic_quantize_linear;
    }
    return takes;
}

static pare_status try_rows(const pare_engine *engine, signature *self, pare_error *error) {
    pare_context *alone = NULL;
    pare_context *together = NULL;
    pare_status status = signature_create_context(self, engine, 1, 1, &alone, error);
    if (status == PARE_OK) {
        status = signature_create_context(self, engine, TRIAL_ROWS, 1, &together, error);
    }
    self->has_batch_axis = status == PARE_OK && outputs_grow_by_rows(alone, together);

    /* Exporters write suppression out for so many images as they traced. */
    if (self->has_batch_axis && !self->declared.graph->has_tail &&
        !takes_ranges_from_batch(self->declared.graph)) {
        fill_inputs(alone);
        fill_inputs(together);
        self->has_independent_rows = pare_context_run(alone, NULL) == PARE_OK &&
                                     pare_context_run(together, NULL) == PARE_OK &&
                                     first_rows_agree(alone, together);
    }
    pare_context_free(alone);
    pare_context_free(together);
    return status;
}

pare_status signature_of(const pare_engine *engine, signature *out, pare_error *error) {
    *out = (signature){0};
    TRY(model_clone(engine_model(engine), CLONE_SHARE_CONSTANTS, &out->declared, error));
    TRY(model_declare_outputs(&out->declared, error));
    const graph *network = out->declared.graph;
    return may_have_batch_axis(network->inputs, network->input_count) &&
                   may_have_batch_axis(network->outputs, network->output_count)
               ? try_rows(engine, out, error)
               : PARE_OK;
}

void signature_release(signature *self) {
    model_release(&self->declared);
}
