/* Convolution and its two gradients, on oneDNN's primitives.
 *
 * Where a primitive wants an operand in another layout or type than ours, it is staged in the
 * scratch. That one mechanism packs the weights, rounds them to bf16, and widens bf16 activations
 * on a CPU for which oneDNN has no bf16 convolution. */
#include "device/onednn/conv_choice.h"

#include <stdlib.h>

/* With the bias and the scratchpad. */
#define OPERAND_LIMIT (CONV_TENSOR_COUNT + 2)

typedef struct conv_operand {
    int argument;
    bool is_written;
    dnnl_memory_t own;    /* NULL for the scratchpad. */
    dnnl_memory_t staged; /* NULL when the primitive takes `own`. */
    size_t staged_offset;
    dnnl_primitive_t reorder;
} conv_operand;

typedef struct conv_state {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    conv_operand operands[OPERAND_LIMIT];
    int operand_count;
    size_t scratch_bytes;
} conv_state;

static shim_layout wanted_layout(const conv_state *state, int argument) {
    return dnnl_primitive_desc_query_md(state->description, dnnl_query_exec_arg_md, argument);
}

static pare_status stage_operand(const device *self, conv_state *state, conv_operand *operand,
                                 pare_error *error) {
    shim_layout wanted = wanted_layout(state, operand->argument);
    operand->staged_offset = state->scratch_bytes;

    /* oneDNN aligns the parts of a scratchpad to pages. */
    state->scratch_bytes += (size_t)round_up((int64_t)dnnl_memory_desc_get_size(wanted), 4096);
    return dnnl_check(dnnl_memory_create(&operand->staged, wanted, self->engine, DNNL_MEMORY_NONE),
                      "describe a tensor", error);
}

static pare_status add_operand(const device *self, conv_state *state, conv_operand definition,
                               const shim_tensor *array, void *memory, pare_error *error) {
    conv_operand *operand = &state->operands[state->operand_count++];
    *operand = definition;
    shim_layout own;
    TRY(dnnl_check(shim_memory_create(self->engine, array, &operand->own), "describe a tensor",
                   error));
    TRY(dnnl_check(dnnl_memory_set_data_handle(operand->own, memory), "place a tensor", error));
    TRY(dnnl_check(dnnl_memory_get_memory_desc(operand->own, &own), "describe a tensor", error));
    shim_layout wanted = wanted_layout(state, operand->argument);
    if (dnnl_memory_desc_equal(own, wanted)) {
        return PARE_OK;
    }

    TRY(stage_operand(self, state, operand, error));
    dnnl_primitive_desc_t description;
    TRY(dnnl_check(dnnl_reorder_primitive_desc_create(
                       &description, operand->is_written ? wanted : own, self->engine,
                       operand->is_written ? own : wanted, self->engine, NULL),
                   "plan a reorder", error));
    dnnl_status_t status = dnnl_primitive_create(&operand->reorder, description);
    dnnl_primitive_desc_destroy(description);
    return dnnl_check(status, "create a reorder", error);
}

static pare_status prepare(device *self, kernel_call *call, pare_error *error) {
    conv_state *state = calloc(1, sizeof *state);
    call->state = state;
    if (state == NULL) {
        return error_out_of_memory(error);
    }
    conv_choice choice;
    TRY(conv_choose(self, call, &choice, error));
    state->description = choice.description;
    call->is_emulated = choice.is_widened;
    TRY(dnnl_check(dnnl_primitive_create(&state->primitive, state->description),
                   "create this convolution", error));

    const conv_params *conv = call->params;
    const conv_pass *pass = choice.pass;
    const shim_conv own = choice.own;
    const shim_tensor *arrays[] = {&own.source, &own.weights, &own.destination};
    for (int i = 0; i < CONV_TENSOR_COUNT; i++) {
        conv_operand operand = {.argument = pass->arguments[i], .is_written = i == pass->written};
        TRY(add_operand(self, state, operand, arrays[i], tensor_memory(choice.tensors[i]), error));
    }
    if (own.bias.rank > 0) {
        TRY(add_operand(self, state, (conv_operand){.argument = DNNL_ARG_BIAS}, &own.bias,
                        tensor_memory(&conv->bias), error));
    }
    if (dnnl_memory_desc_get_size(wanted_layout(state, DNNL_ARG_SCRATCHPAD)) > 0) {
        conv_operand *scratchpad = &state->operands[state->operand_count++];
        scratchpad->argument = DNNL_ARG_SCRATCHPAD;
        TRY(stage_operand(self, state, scratchpad, error));
    }
    call->scratch_bytes = state->scratch_bytes;
    return PARE_OK;
}

void conv_prepare(device *self, kernel_call *call) {
    self->status = prepare(self, call, &self->failure);
}

static pare_status run_reorders(const device *self, const conv_state *state, bool is_written,
                                pare_error *error) {
    for (int i = 0; i < state->operand_count; i++) {
        const conv_operand *operand = &state->operands[i];
        if (operand->reorder != NULL && operand->is_written == is_written) {
            const dnnl_exec_arg_t arguments[] = {
                {is_written ? DNNL_ARG_TO : DNNL_ARG_FROM, operand->own},
                {is_written ? DNNL_ARG_FROM : DNNL_ARG_TO, operand->staged},
            };
            TRY(dnnl_check(dnnl_primitive_execute(operand->reorder, self->stream, 2, arguments),
                           "reorder a tensor", error));
        }
    }
    return PARE_OK;
}

static pare_status run(device *self, const kernel_call *call, pare_error *error) {
    const conv_state *state = call->state;
    dnnl_exec_arg_t arguments[OPERAND_LIMIT];
    for (int i = 0; i < state->operand_count; i++) {
        const conv_operand *operand = &state->operands[i];
        arguments[i] = (dnnl_exec_arg_t){operand->argument, operand->own};
        if (operand->staged != NULL) {
            arguments[i].memory = operand->staged;
            TRY(dnnl_check(dnnl_memory_set_data_handle(operand->staged, (char *)call->scratch +
                                                                            operand->staged_offset),
                           "place a tensor", error));
        }
    }
    TRY(run_reorders(self, state, false, error));
    TRY(dnnl_check(
        dnnl_primitive_execute(state->primitive, self->stream, state->operand_count, arguments),
        "run a convolution", error));
    TRY(run_reorders(self, state, true, error));
    return dnnl_check(dnnl_stream_wait(self->stream), "finish a convolution", error);
}

void conv_run(device *self, const kernel_call *call) {
    self->status = run(self, call, &self->failure);
}

/* oneDNN's destructors accept NULL. */
void conv_release(void *memory) {
    conv_state *state = memory;
    for (int i = 0; i < state->operand_count; i++) {
        dnnl_primitive_destroy(state->operands[i].reorder);
        dnnl_memory_destroy(state->operands[i].staged);
        dnnl_memory_destroy(state->operands[i].own);
    }
    dnnl_primitive_destroy(state->primitive);
    dnnl_primitive_desc_destroy(state->description);
    free(state);
}
