/* Convolution and its two gradients, on oneDNN's primitives.
 *
 * Where a primitive wants an operand in another layout or type than ours, it is staged in the
 * scratch. That one mechanism packs the weights, rounds them to bf16, and widens bf16 activations
 * on a CPU for which oneDNN has no bf16 convolution.
 *
 * In bf16, oneDNN takes bf16 activations and weights with a float32 bias, and gives weight
 * gradients in float32. */
#include "train/backends/onednn/device.h"
#include "train/backends/onednn/shim.h"

#include <stdlib.h>
#include <string.h>

#define OPERAND_LIMIT 4

typedef struct operand_def {
    operand_role role;
    int argument;
} operand_def;

/* For each pass: what stands at the source, the weights and the destination, and which of the
 * three it writes. */
static const struct conv_pass {
    operand_def operands[OPERAND_LIMIT - 1];
    int written;
} passes[KERNEL_COUNT] = {
    [KERNEL_CONV] =
        {{{ROLE_X, DNNL_ARG_SRC}, {ROLE_WEIGHTS, DNNL_ARG_WEIGHTS}, {ROLE_Y, DNNL_ARG_DST}}, 2},
    [KERNEL_CONV_INPUT_GRADIENT] = {{{ROLE_DX, DNNL_ARG_DIFF_SRC},
                                     {ROLE_WEIGHTS, DNNL_ARG_WEIGHTS},
                                     {ROLE_DY, DNNL_ARG_DIFF_DST}},
                                    0},
    [KERNEL_CONV_WEIGHT_GRADIENT] = {{{ROLE_X, DNNL_ARG_SRC},
                                      {ROLE_DWEIGHTS, DNNL_ARG_DIFF_WEIGHTS},
                                      {ROLE_DY, DNNL_ARG_DIFF_DST}},
                                     1},
};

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
    conv_operand operands[OPERAND_LIMIT + 1];
    int operand_count;
    size_t scratch_bytes;
} conv_state;

static shim_tensor describe_images(const device_tensor *images) {
    const int64_t *dims = images->shape.dims;
    return (shim_tensor){.rank = 4,
                         .dims = {dims[0], dims[1], dims[2], dims[3]},
                         .type = images->format.type == PARE_BFLOAT16 ? dnnl_bf16 : dnnl_f32,
                         .tag = dnnl_nhwc};
}

static shim_tensor describe_filters(const device *self, const device_tensor *filters) {
    const int64_t *dims = filters->shape.dims;
    const int64_t groups = filters->format.group_count;
    const int64_t block = filter_block(self, filters);
    if (groups == 1) {
        return (shim_tensor){.rank = 4,
                             .dims = {dims[0], dims[1], dims[2], dims[3]},
                             .type = dnnl_f32,
                             .tag = block == 16 ? dnnl_OIhw16i16o
                                                : (block == 8 ? dnnl_OIhw8i8o : dnnl_oihw)};
    }
    return (shim_tensor){.rank = 5,
                         .dims = {groups, dims[0] / groups, dims[1], dims[2], dims[3]},
                         .type = dnnl_f32,
                         .tag = block == 16 ? dnnl_gOIhw16i16o
                                            : (block == 8 ? dnnl_gOIhw8i8o : dnnl_goihw)};
}

/* The convolution as our tensors hold it. */
static shim_conv describe_call(const device *self, const kernel_call *call) {
    const operand_def *operands = passes[call->kind].operands;
    const window_axis *y = &call->window.y;
    const window_axis *x = &call->window.x;
    shim_conv conv = {
        .kind = call->kind,
        .source = describe_images(&call->operands[operands[0].role]),
        .weights = describe_filters(self, &call->operands[operands[1].role]),
        .destination = describe_images(&call->operands[operands[2].role]),
        .strides = {y->stride, x->stride},
        .gaps = {y->dilation - 1, x->dilation - 1},
        .pads_begin = {y->pad_begin, x->pad_begin},
        .pads_end = {y->pad_end, x->pad_end},
    };
    if (call->operands[ROLE_BIAS].buffer != NULL) {
        conv.bias = (shim_tensor){1, {conv.destination.dims[1]}, dnnl_f32, dnnl_x};
    }
    return conv;
}

static const char *method_of(const_dnnl_primitive_desc_t description) {
    const char *method = "";
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&method);
    return method;
}

/* Higher is faster: plain loops, then im2col with a matrix product, then a direct kernel. */
static int method_rank(const_dnnl_primitive_desc_t description) {
    const char *method = method_of(description);
    if (strncmp(method, "ref", 3) == 0) {
        return 1;
    }
    return strstr(method, "gemm:") != NULL && strstr(method, "brg") == NULL ? 2 : 3;
}

/* The choice follows from shapes and the CPU, never from a timing, so that runs repeat exactly. */
static pare_status choose_primitive(const device *self, const shim_conv *own, kernel_call *call,
                                    conv_state *state, pare_error *error) {
    const struct {
        dnnl_data_type_t type;
        dnnl_format_tag_t tag;
    } choices[] = {
        {own->source.type, dnnl_nhwc},
        {own->source.type, dnnl_format_tag_any},
        {dnnl_f32, dnnl_nhwc},
        {dnnl_f32, dnnl_format_tag_any},
    };
    int best_rank = 0;
    dnnl_status_t status = dnnl_success;
    for (size_t i = 0; i < ARRAY_COUNT(choices) && best_rank < 3; i++) {
        bool is_widened = choices[i].type != own->source.type;
        if (is_widened && best_rank > 1 && !call->is_emulated) {
            break;
        }
        shim_conv conv = *own;
        conv.source.type = conv.destination.type = choices[i].type;
        conv.source.tag = conv.destination.tag = choices[i].tag;
        conv.weights.type = call->kind == KERNEL_CONV_WEIGHT_GRADIENT ? dnnl_f32 : choices[i].type;
        conv.weights.tag = dnnl_format_tag_any;
        dnnl_primitive_desc_t description;
        status = shim_conv_describe(self->engine, &conv, &description);
        if (status != dnnl_success) {
            continue;
        }
        if (method_rank(description) > best_rank) {
            dnnl_primitive_desc_t loser = state->description;
            best_rank = method_rank(description);
            state->description = description;
            call->is_emulated = is_widened;
            description = loser;
        }
        if (description != NULL) {
            dnnl_primitive_desc_destroy(description);
        }
    }
    return best_rank > 0 ? PARE_OK : dnnl_check(status, "plan this convolution", error);
}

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

pare_status conv_prepare(device *self, kernel_call *call, pare_error *error) {
    conv_state *state = calloc(1, sizeof *state);
    call->state = state;
    if (state == NULL) {
        return error_out_of_memory(error);
    }
    const shim_conv own = describe_call(self, call);
    TRY(choose_primitive(self, &own, call, state, error));
    call->method = method_of(state->description);
    TRY(dnnl_check(dnnl_primitive_create(&state->primitive, state->description),
                   "create this convolution", error));

    const struct conv_pass *pass = &passes[call->kind];
    const shim_tensor *arrays[] = {&own.source, &own.weights, &own.destination};
    for (int i = 0; i < OPERAND_LIMIT - 1; i++) {
        conv_operand operand = {.argument = pass->operands[i].argument,
                                .is_written = i == pass->written};
        TRY(add_operand(self, state, operand, arrays[i],
                        operand_memory(call, pass->operands[i].role), error));
    }
    if (own.bias.rank > 0) {
        TRY(add_operand(self, state, (conv_operand){.argument = DNNL_ARG_BIAS}, &own.bias,
                        operand_memory(call, ROLE_BIAS), error));
    }
    if (dnnl_memory_desc_get_size(wanted_layout(state, DNNL_ARG_SCRATCHPAD)) > 0) {
        conv_operand *scratchpad = &state->operands[state->operand_count++];
        scratchpad->argument = DNNL_ARG_SCRATCHPAD;
        TRY(stage_operand(self, state, scratchpad, error));
    }
    return device_reserve_scratch(self, state->scratch_bytes, error);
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

pare_status conv_run(device *self, const kernel_call *call, pare_error *error) {
    const conv_state *state = call->state;
    dnnl_exec_arg_t arguments[OPERAND_LIMIT + 1];
    for (int i = 0; i < state->operand_count; i++) {
        const conv_operand *operand = &state->operands[i];
        arguments[i] = (dnnl_exec_arg_t){operand->argument, operand->own};
        if (operand->staged != NULL) {
            arguments[i].memory = operand->staged;
            TRY(dnnl_check(dnnl_memory_set_data_handle(operand->staged,
                                                       self->scratch + operand->staged_offset),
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
