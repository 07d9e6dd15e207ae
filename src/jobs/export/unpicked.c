/* Cuts a model off before it picks its boxes. */
#include "jobs/export/unpicked.h"

#include "graph/edit.h"
#include "ops/op.h"

pare_status unpicked_find(const model *source, const model *rewritten, judged_tensors *out,
                          pare_error *error) {
    graph *network = source->graph;
    *out = (judged_tensors){0};
    if (!detector_is_foreign(&source->detector) || !head_form_of(source->detector.head)->is_final) {
        return PARE_OK;
    }
    judged_tensors all;
    TRY(judged_tensors_find(network, rewritten->graph, &all, error));
    out->names = all.names;
    for (size_t i = 0; i < all.count; i++) {
        const tensor *content = &graph_find_value(network, all.names[i])->tensor;
        if (content->type == PARE_FLOAT32 && content->shape.rank > 1 &&
            content->shape.dims[0] == network->inputs[0]->tensor.shape.dims[0]) {
            out->names[out->count++] = all.names[i];
        }
    }
    return PARE_OK;
}

pare_status unpicked_clone(const model *subject, const judged_tensors *tensors, model *out,
                           pare_error *error) {
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, out, error));
    graph *network = out->graph;
    graph_value *joined = NULL;
    for (size_t i = 0; i < tensors->count; i++) {
        graph_value *part = graph_find_value(network, tensors->names[i]);
        if (part == NULL) {
            return error_set(error, PARE_FAILED, "the tensor '%s' was lost", tensors->names[i]);
        }
        part = graph_apply(network, &op_flatten, "unpicked.part", INPUTS(part));
        if (joined != NULL) {
            part = graph_apply(network, &op_concat, "unpicked", INPUTS(joined, part));
            node_set_int(network, value_producer(part), "axis", 1);
        }
        joined = part;
    }
    if (tensors->count == 0) {
        return PARE_OK;
    }
    while (network->output_count > 0) {
        network->outputs[--network->output_count]->is_output = false;
    }
    graph_add_output(network, joined);
    TRY(graph_check(network, error));
    return model_infer_typical(out, error);
}

pare_status unpicked_keep_in_float(graph *network, const judged_tensors *tensors, bool *is_half,
                                   pare_error *error) {
    bool *is_float = arena_allocate(&network->memory, network->node_count, sizeof *is_float);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < tensors->count; i++) {
        const graph_node *maker = value_producer(graph_find_value(network, tensors->names[i]));
        if (maker != NULL) {
            is_float[maker->index] = true;
        }
    }
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const graph_node *maker = value_producer(node->inputs[k]);
            is_float[i] |= maker != NULL && is_float[maker->index];
        }
        is_half[i] &= !is_float[i];
    }
    return PARE_OK;
}
