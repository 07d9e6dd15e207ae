/* TensorRT's calibration cache: a header, then a line for each tensor with the bits of its scale.
 */
#include "quant/cache.h"

#include "base/file.h"
#include "formats/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* TensorRT takes a cache only from the kind of calibrator that is asking, which this usually is. */
#define HEADER "TRT-7000-EntropyCalibration2"

pare_status tensorrt_cache_write(const char *path, const quant_profile *profile,
                                 pare_error *error) {
    static const quant_scheme symmetric = {.has_symmetric_activations = true};
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    fprintf(file.stream, HEADER "\n" TENSORRT_CACHE_MARK "%s.%s: 3f800000\n", profile->network.text,
            profile->preprocessing.text);
    for (size_t i = 0; i < profile->tensor_count; i++) {
        const tensor_profile *record = &profile->tensors[i];
        if (!record->has_range) {
            continue;
        }
        if (strpbrk(record->name, "\r\n") != NULL) {
            atomic_file_abandon(&file);
            return error_set(error, PARE_UNSUPPORTED,
                             "a TensorRT cache cannot hold the line break in the name '%s'",
                             record->name);
        }
        const float scale = scheme_grid(&symmetric, record->range).scale;
        uint32_t bits;
        memcpy(&bits, &scale, sizeof bits);
        fprintf(file.stream, "%s: %" PRIx32 "\n", record->name, bits);
    }
    return atomic_file_commit(&file, error);
}

static pare_status parse_line(char *line, const graph *network, quant_profile *profile,
                              pare_error *error) {
    char *colon = strrchr(line, ':');
    const char *digits = colon == NULL ? "" : text_trim(colon + 1);
    const size_t length = strspn(digits, "0123456789abcdefABCDEF");
    const uint32_t bits = (uint32_t)strtoul(digits, NULL, 16);
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    if (colon == NULL || length == 0 || length > 2 * sizeof bits || digits[length] != '\0' ||
        !(scale >= 0) || !isfinite(scale * 2 * INT8_MAX)) {
        return error_set(error, PARE_BAD_FILE, "'%.80s' is not a tensor's name and its scale",
                         line);
    }
    *colon = '\0';
    const graph_value *value = graph_find_value(network, line);
    if (value != NULL && profile_of(profile, value)->is_observed) {
        profile_of(profile, value)->has_range = true;
        profile_of(profile, value)->range = (value_range){-scale * INT8_MAX, scale * INT8_MAX};
    }
    return PARE_OK;
}

static bool is_never_negative(const graph_node *node, const bool *known) {
    float low;
    float high;
    const op_rules *rules = rules_of(node);
    if (rules->quant_rule == QUANT_CLAMP) {
        return clamp_bounds(node, &low, &high) && low >= 0;
    }
    bool keeps_sign = rules->sign_rule == SIGN_KEPT;
    for (size_t i = 0; keeps_sign && i < node_data_input_count(node); i++) {
        keeps_sign = known[node->inputs[i]->index];
    }
    return keeps_sign || rules->sign_rule == SIGN_NONNEGATIVE;
}

/* The cache holds magnitudes alone, which would waste half the levels after a ReLU. */
static pare_status drop_negative_halves(const graph *network, quant_profile *profile,
                                        pare_error *error) {
    bool *known = calloc(network->value_count, sizeof *known);
    if (known == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_value *result = network->nodes[i]->outputs[0];
        known[result->index] = is_never_negative(network->nodes[i], known);
        if (known[result->index]) {
            profile_of(profile, result)->range.low = 0;
        }
    }
    free(known);
    return PARE_OK;
}

pare_status tensorrt_cache_parse(char *text, const graph *network, quant_profile *profile,
                                 pare_error *error) {
    char *rest = text;
    strsep(&rest, "\n");
    for (size_t number = 2; rest != NULL; number++) {
        char *line = text_trim(strsep(&rest, "\n"));
        fingerprint made_for[2];
        if (sscanf(line, TENSORRT_CACHE_MARK "%32[0-9a-f].%32[0-9a-f]", made_for[0].text,
                   made_for[1].text) == 2) {
            TRY(calibration_cache_check_source(profile, made_for[0].text, made_for[1].text, error));
        }
        const pare_status status =
            line[0] == '\0' ? PARE_OK : parse_line(line, network, profile, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "line %zu", number);
        }
    }
    return drop_negative_halves(network, profile, error);
}
