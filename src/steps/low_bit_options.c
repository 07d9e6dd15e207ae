/* Reads and applies the low-bit options. */
#include "steps/low_bit_options.h"

#include "base/log.h"
#include "graph/binarize.h"
#include "ops/levels.h"
#include "quant/low_bit.h"

pare_status step_check_bits(const step_call *call, pare_error *error) {
    int bits;
    if (!step_given(call, "bits")) {
        return step_refuse_unused(call, LOW_BIT_DETAILS, "--bits", error);
    }
    TRY(low_bit_parse(step_text(call, "bits"), &bits, error));
    return bits == FLOAT_BITS
               ? step_refuse_unused(call, NAMES("activation-max"), "low-bit activations", error)
               : PARE_OK;
}

/* Whether a low-bit model rounds its activations as the options ask. */
static bool has_activations(const step_call *call, const graph *network,
                            const low_bit_options *options) {
    const int bits = options->activation_bits;
    bool has_levels = false;
    bool are_alike = true;
    for (size_t i = 0; i < network->node_count; i++) {
        if (network->nodes[i]->op == &op_levels) {
            const level_scale scale = level_scale_of(network->nodes[i]);
            has_levels = true;
            are_alike &=
                bits != FLOAT_BITS && scale.steps == (1 << bits) - 1 &&
                (!step_given(call, "activation-max") || scale.top == options->activation_top);
        }
    }
    return has_levels ? are_alike : bits == FLOAT_BITS;
}

pare_status step_apply_bits(const step_call *call, model *subject, pare_error *error) {
    TRY(step_check_bits(call, error));
    if (!step_given(call, "bits")) {
        return PARE_OK;
    }
    const int ends = step_choice(call, "binarize-ends");
    low_bit_options options = {.activation_top = (float)step_number(call, "activation-max"),
                               .scales_channels = step_choice(call, "weight-scale") == 0,
                               .takes_first = (ends & 1) != 0,
                               .takes_last = (ends & 2) != 0};
    options.float_layer_count = step_list(call, "keep-float", &options.float_layers);
    TRY(low_bit_parse(step_text(call, "bits"), &options.activation_bits, error));
    const bool was_low_bit = graph_is_low_bit(subject->graph);
    size_t count;
    TRY(low_bit_apply(subject, &options, &count, error));
    if (count == 0 && !was_low_bit) {
        return error_set(error, PARE_UNSUPPORTED,
                         "--bits finds no float layer between the first and the last to change; "
                         "see --binarize-ends and --keep-float");
    }
    if (count == 0 && !has_activations(call, subject->graph, &options)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is low-bit already, with other activations than --bits %s asks for; "
                         "leave that out, or start from the float model",
                         step_text(call, "bits"));
    }
    if (was_low_bit) {
        log_warning("the model is low-bit already, and keeps what it has; --bits changes %zu more "
                    "layers",
                    count);
    }
    return PARE_OK;
}

pare_status step_refuse_low_bit(const step_call *call, const model *subject, pare_error *error) {
    return graph_is_low_bit(subject->graph)
               ? error_set(error, PARE_UNSUPPORTED,
                           "'%s' is a low-bit model, which is neither pruned nor quantized again; "
                           "prune the float model, and then train it with --bits",
                           step_text(call, "model"))
               : PARE_OK;
}
