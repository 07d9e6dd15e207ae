/* Finds the free axes by inferring the graph at other sizes. */
#include "compiler/free_axes.h"

#include "ops/infer.h"

static bool has_dynamic_input(const graph *network) {
    bool is_dynamic = false;
    for (size_t i = 0; i < network->input_count; i++) {
        const shape *declared = &network->inputs[i]->declared;
        for (int axis = 0; axis < declared->rank; axis++) {
            is_dynamic |= declared->dims[axis] == DIM_DYNAMIC;
        }
    }
    return is_dynamic;
}

/* Of the first `axis_count` axes of each input, doubles the dynamic ones or halves them again. */
static void resize_inputs(graph *network, int axis_count, bool doubles) {
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        for (int axis = 0; axis < MIN(input->declared.rank, axis_count); axis++) {
            if (input->declared.dims[axis] == DIM_DYNAMIC) {
                int64_t *size = &input->tensor.shape.dims[axis];
                *size = doubles ? 2 * *size : *size / 2;
            }
        }
    }
}

/* Fills `shapes` by value index. PARE_UNSUPPORTED stands for any refusal of these sizes. */
static pare_status infer_doubled(graph *network, int axis_count, shape *shapes) {
    resize_inputs(network, axis_count, true);
    const pare_status status = graph_infer(network, NULL);
    for (size_t i = 0; i < network->value_count && status == PARE_OK; i++) {
        shapes[i] = network->values[i]->tensor.shape;
    }
    resize_inputs(network, axis_count, false);
    return status == PARE_OK || status == PARE_OUT_OF_MEMORY ? status : PARE_UNSUPPORTED;
}

static pare_status compare_with_doubled(graph *network, arena *scratch, pare_error *error) {
    shape *doubled = arena_allocate(scratch, network->value_count, sizeof *doubled);
    if (doubled == NULL) {
        return error_out_of_memory(error);
    }

    /* Many a graph declares any size of image, and takes one. */
    pare_status status = infer_doubled(network, RANK_LIMIT, doubled);
    status = status == PARE_UNSUPPORTED ? infer_doubled(network, 1, doubled) : status;
    if (status == PARE_OUT_OF_MEMORY) {
        return error_out_of_memory(error);
    }
    TRY(graph_infer(network, error));
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        for (int axis = 0; axis < doubled[i].rank; axis++) {
            const bool differs = doubled[i].dims[axis] != value->tensor.shape.dims[axis];
            value->varying_axes |= (unsigned)differs << axis;
        }
    }
    return PARE_OK;
}

pare_status free_axes_mark(graph *network, pare_error *error) {
    if (!has_dynamic_input(network)) {
        return PARE_OK;
    }
    arena scratch = {0};
    const pare_status status = compare_with_doubled(network, &scratch, error);
    arena_release(&scratch);
    return status;
}
