/* Simplifies and lowers a model's graph, and tunes the engine. */
#include "compiler/compile.h"

#include "graph/edit.h"
#include "graph/rules.h"
#include "passes/simplify.h"
#include "runtime/fusion.h"

#include <stdlib.h>

/* An operator that only moves or picks values, between conversions that undo each other, can work
 * on the integers themselves. */
static void lower_to_integers(graph_node *node) {
    if (rules_of(node)->quant_rule != QUANT_KEEP_RANGE) {
        return;
    }
    graph_node *after = value_sole_consumer(node->outputs[0]);
    operand input = operand_behind(node->inputs[0]);
    operand output;
    if (after != NULL && after->op == &op_quantize_linear && input.is_quantized &&
        operand_of_conversion(after, &output) && output.scale == input.scale &&
        output.zero_point == input.zero_point &&
        output.value->tensor.type == input.value->tensor.type) {
        node->inputs[0] = node->inputs[0]->producer->inputs[0];
        node_replace_output(node, after->outputs[0]);
        after->is_removed = true;
    }
}

static pare_status lower(model *subject, const compile_options *options, pare_error *error) {
    graph *network = subject->graph;

    for (size_t i = 0; i < options->tap_count; i++) {
        graph_value *tap = graph_find_value(network, options->taps[i]);
        if (tap == NULL) {
            return error_set(error, PARE_INVALID_ARGUMENT, "the model has no tensor '%s'",
                             options->taps[i]);
        }
        graph_add_output(network, tap);
    }
    TRY(pass_simplify(subject, error));
    for (size_t i = 0; i < network->node_count; i++) {
        lower_to_integers(network->nodes[i]);
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}

pare_status compile_model(const model *source, const compile_options *options, pare_engine **out,
                          pare_error *error) {
    *out = NULL;
    pare_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return error_out_of_memory(error);
    }
    pare_status status = model_clone(source, CLONE_COPY_CONSTANTS, &engine->model, error);
    if (status == PARE_OK) {
        status = lower(&engine->model, options, error);
    }
    if (status == PARE_OK && options->tune) {
        status = engine_tune(engine, &options->tuning, error);
    }
    if (status != PARE_OK) {
        pare_engine_free(engine);
        return status;
    }
    *out = engine;
    return PARE_OK;
}
