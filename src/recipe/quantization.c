/* The fields of a QuantizationModifier. What it says of where PyTorch puts observers does not carry
 * over: pare rounds just where the engine will. */
#include "base/log.h"
#include "recipe/modifier.h"

#include <string.h>

typedef struct rounding {
    bool is_symmetric;
    bool is_per_channel;
} rounding;

/* The arguments of PyTorch's observers. Most say how a range is found, which pare does in its own
 * way; but through these, a recipe asks for another number of bits. */
static void check_observer_arguments(field_reader *reader, const char *name, const json_t *given) {
    const json_t *least = json_object_get(given, "quant_min");
    const json_t *most = json_object_get(given, "quant_max");
    const double step_count = json_number_value(most) - json_number_value(least);
    if (least != NULL && most != NULL && step_count < UINT8_MAX - 1) {
        error_format(fields_fail(reader),
                     "'%s' asks for fewer than 8 bits, and recipes quantize only to INT8; for "
                     "fewer, see --bits",
                     name);
    }
}

static rounding read_rounding(field_reader *scheme, const char *name) {
    field_reader reader = {.fields = field_value(scheme, name, false)};
    field_number(&reader, "num_bits", 8, 8, 8);
    rounding result = {.is_symmetric = field_flag(&reader, "symmetric", false)};
    result.is_per_channel =
        field_choice(&reader, "strategy", 0, (const char *const[]){"tensor", "channel", NULL}) == 1;
    const json_t *arguments = field_value(&reader, "kwargs", false);
    check_observer_arguments(&reader, "kwargs", arguments);
    if (json_object_size(arguments) > 0) {
        log_warning("the recipe's 'kwargs' for %s are PyTorch's own, and have no effect", name);
    }
    fields_adopt(scheme, name, &reader);
    return result;
}

/* Returns whether activations are symmetric. */
static bool read_scheme(field_reader *outer, const char *name, json_t *scheme) {
    const char *preset = json_string_value(scheme);
    if (preset != NULL) {
        if (strcmp(preset, "default") != 0 && strcmp(preset, "deepsparse") != 0 &&
            strcmp(preset, "tensorrt") != 0) {
            error_format(fields_fail(outer),
                         "the scheme '%s' is not default, deepsparse or tensorrt", preset);
        }
        return strcmp(preset, "tensorrt") == 0;
    }
    field_reader reader = {.fields = json_is_null(scheme) ? NULL : scheme};
    const rounding inputs = read_rounding(&reader, "input_activations");
    const rounding weights = read_rounding(&reader, "weights");
    if (inputs.is_per_channel || read_rounding(&reader, "output_activations").is_per_channel) {
        error_format(fields_fail(&reader),
                     "activations have one range for each tensor, not for each channel");
    }
    if (json_is_object(json_at(scheme, "weights")) &&
        !(weights.is_symmetric && weights.is_per_channel)) {
        log_warning("weights are quantized symmetrically and for each channel, not as '%s' asks",
                    name);
    }
    const char *hardware = json_string_value(field_value(&reader, "target_hardware", false));
    fields_adopt(outer, name, &reader);
    return inputs.is_symmetric || (hardware != NULL && strcmp(hardware, "tensorrt") == 0);
}

bool scheme_is_float(const json_t *scheme) {
    return json_is_null(json_at(scheme, "input_activations")) &&
           json_is_null(json_at(scheme, "weights"));
}

static double read_freezing(field_reader *reader, const modifier *self, const char *name) {
    const double epoch = field_number(reader, name, -1, -1, EPOCH_LIMIT);
    if (epoch >= 0 && epoch < self->start) {
        error_format(fields_fail(reader), "'%s' comes before 'start_epoch'", name);
    }
    return epoch < 0 ? NEVER : epoch;
}

void modifier_read_quantization(field_reader *reader, modifier *self) {
    static const char *const without_effect[] = {
        "model_fuse_fn_name",        "model_fuse_fn_kwargs",
        "num_calibration_steps",     "reduce_range",
        "quantize_conv_activations", "quantize_linear_activations",
        "quantize_embeddings",       "quantize_embedding_activations",
        "exclude_batchnorm",         "custom_quantizable_module_types",
        "activation_qconfig_kwargs", "weight_qconfig_kwargs"};
    for (size_t i = 0; i < ARRAY_COUNT(without_effect); i++) {
        const json_t *value = field_value(reader, without_effect[i], false);
        check_observer_arguments(reader, without_effect[i], value);
        if (value != NULL) {
            log_warning(
                "the recipe's '%s' has no effect: pare quantizes where and as its engine does",
                without_effect[i]);
        }
    }
    self->statistics_end = read_freezing(reader, self, "freeze_bn_stats_epoch");
    self->ranges_end = read_freezing(reader, self, "disable_quantization_observer_epoch");
    field_number(reader, "activation_bits", 8, 8, 8);
    field_number(reader, "weight_bits", 8, 8, 8);
    self->is_symmetric = field_flag(reader, "tensorrt", false);
    self->is_symmetric |= read_scheme(reader, "scheme", field_value(reader, "scheme", false));

    self->selectors = field_value(reader, "submodules", false);
    self->is_lenient = !field_flag(reader, "strict", true);
    self->ignored = field_value(reader, "ignore", false);
    const json_t *excluded = field_value(reader, "exclude_module_types", false);
    if (excluded != NULL && self->ignored != NULL) {
        error_format(fields_fail(reader),
                     "give 'ignore' or the older 'exclude_module_types', not both");
    } else if (excluded != NULL) {
        self->ignored = excluded;
        self->is_lenient = true;
    }

    json_t *overrides = field_value(reader, "scheme_overrides", false);
    const char *name;
    json_t *scheme;
    json_object_foreach(overrides, name, scheme) {
        if (read_scheme(reader, name, scheme) != self->is_symmetric &&
            json_is_object(json_at(scheme, "input_activations"))) {
            log_warning(
                "all activations are symmetric or none, so '%s' follows the recipe's 'scheme'",
                name);
        }
    }
    if (overrides != NULL && !json_is_object(overrides)) {
        error_format(fields_fail(reader), "'scheme_overrides' must be a map");
    }
    self->schemes = overrides;
}
