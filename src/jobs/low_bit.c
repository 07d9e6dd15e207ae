/* Makes a model low-bit, or says why it cannot be. */
#include "jobs/low_bit.h"

#include "base/log.h"
#include "graph/binarize.h"
#include "quant/low_bit.h"

/* Whether a low-bit model rounds its activations as the options ask. */
static bool has_activations(const low_bit_request *request, const graph *network,
                            const low_bit_options *options) {
    const int bits = options->activation_bits;
    bool has_levels = false;
    bool are_alike = true;
    for (size_t i = 0; i < network->node_count; i++) {
        if (network->nodes[i]->op == &op_levels) {
            const level_scale scale = level_scale_of(network->nodes[i]);
            has_levels = true;
            are_alike &= bits != FLOAT_BITS && scale.steps == (1 << bits) - 1 &&
                         (!request->activation_max.is_set || scale.top == options->activation_top);
        }
    }
    return has_levels ? are_alike : bits == FLOAT_BITS;
}

pare_status model_make_low_bit(const low_bit_request *request, model *subject, pare_error *error) {
    if (request->bits == NULL) {
        return PARE_OK;
    }
    low_bit_options options = {.activation_top =
                                   (float)VALUE_OR(request->activation_max, DEFAULT_ACTIVATION_MAX),
                               .scales_channels = !request->has_one_weight_scale,
                               .takes_first = request->takes_first,
                               .takes_last = request->takes_last,
                               .float_layers = request->float_layers.items,
                               .float_layer_count = request->float_layers.count};
    TRY(low_bit_parse(request->bits, &options.activation_bits, error));
    const bool was_low_bit = graph_is_low_bit(subject->graph);
    size_t count;
    TRY(low_bit_apply(subject, &options, &count, error));
    if (count == 0 && !was_low_bit) {
        return error_set(error, PARE_UNSUPPORTED,
                         "--bits finds no float layer between the first and the last to change; "
                         "see --binarize-ends and --keep-float");
    }
    if (count == 0 && !has_activations(request, subject->graph, &options)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is low-bit already, with other activations than --bits %s asks for; "
                         "leave that out, or start from the float model",
                         request->bits);
    }
    if (was_low_bit) {
        log_warning("the model is low-bit already, and keeps what it has; --bits changes %zu more "
                    "layers",
                    count);
    }
    return PARE_OK;
}

pare_status model_refuse_low_bit(const model *subject, const char *path, pare_error *error) {
    return graph_is_low_bit(subject->graph)
               ? error_set(error, PARE_UNSUPPORTED,
                           "'%s' is a low-bit model, which is neither pruned nor quantized again; "
                           "prune the float model, and then train it with --bits",
                           path)
               : PARE_OK;
}
