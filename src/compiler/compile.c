/* Simplifies and lowers a model's graph, and tunes the engine. */
#include "compiler/compile.h"

#include "compiler/branches.h"
#include "compiler/hoist.h"
#include "compiler/lower.h"
#include "compiler/projections.h"
#include "compiler/upsampling.h"
#include "graph/edit.h"
#include "passes/simplify.h"
#include "runtime/feed.h"

#include <stdlib.h>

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
    TRY(graph_tidy(network, error));
    TRY(options->keeps_graph ? model_infer_typical(subject, error) : pass_simplify(subject, error));
    TRY(lower_low_bit(network, error));
    TRY(lower_integer_products(network, error));
    TRY(branches_merge(network, error));
    TRY(lower_affine_nodes(network, error));
    TRY(options->keeps_layers ? PARE_OK : projections_join(network, error));
    TRY(upsampling_postpone(network, error));

    /* Before a Concat's quantizer goes to its parts, and again once curves of bytes show. */
    TRY(hoist_above_moves(network, error));
    TRY(lower_quantization(network, error));
    return hoist_above_moves(network, error);
}

pare_status compile_model(const model *source, const compile_options *options, pare_engine **out,
                          pare_error *error) {
    *out = NULL;
    pare_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return error_out_of_memory(error);
    }
    engine->allows_bfloat16 = options->allows_bfloat16;
    pare_status status = PARE_OK;
    TRY_OR_DONE(model_clone(source, CLONE_COPY_CONSTANTS, &engine->model, error));
    engine->model.preprocess = feed_preprocess(&engine->model);
    TRY_OR_DONE(lower(&engine->model, options, error));
    if (options->tune) {
        TRY_OR_DONE(engine_tune(engine, &options->tuning, error));
    }
    *out = engine;
    engine = NULL;
done:
    pare_engine_free(engine);
    return status;
}
